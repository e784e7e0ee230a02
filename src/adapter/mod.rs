//! An adapter: its ports and their events, its agents, and the engines that carry their MADs.
//!
//! An [`Agent`] lasts from its registration to its deregistration. A `Session` lasts from one
//! power-up to the next power-down, and has a `QueuePair` for each port's QP0 and QP1. An agent is
//! *attached* to one of those while it can send.

mod agent;
mod callbacks;
mod capture;
mod list;
mod listeners;
mod members;
mod port;
mod power;
mod queue_pair;
mod refusal;
mod session;
mod status;
mod transmit;

pub use agent::{Agent, Unsent};
pub use list::Adapters;
pub use refusal::RegisterError;

use crate::ibal::PortAttributes;
use crate::inbox::{Admitted, Captures, Recipient};
use crate::kernel::{driver::System, lock::SpinLock, log::debug, pool::NoMemory};
use crate::kernel::{registry::Registry, shared::Shared};
use crate::state::send::{Outgoing, SendError, Source};
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use session::Session;
use status::AdapterStatus;
use winmad_abi::adapters::{AdapterExtension, AdapterInfo, AdapterState};
use winmad_abi::register::{Registration, RmppMode};

pub struct Adapter {
    system: System,
    message_bytes: u32,
    /// The version of IBAL that may stand in for the usual one, or 0.
    other_ibal_version: u16,
    is_asleep: AtomicBool,
    status: Shared<AdapterStatus>,
    captures: Shared<Captures>,
    agents: Shared<Registry<Agent>>,
    session: SpinLock<Option<Shared<Session>>>,
    /// Whether an agent failed to come back at the last power-up. No engine knows its claim.
    has_lost_agents: AtomicBool,
}

impl Adapter {
    fn new(
        system: System,
        message_bytes: u32,
        other_ibal_version: u16,
        status: Shared<AdapterStatus>,
        captures: Shared<Captures>,
    ) -> Result<Shared<Self>, NoMemory> {
        Shared::new(Self {
            system,
            message_bytes,
            other_ibal_version,
            is_asleep: AtomicBool::new(false),
            status,
            captures,
            agents: Registry::new()?,
            session: SpinLock::new(None),
            has_lost_agents: AtomicBool::new(false),
        })
    }

    /// Makes an agent of the current process, which gets no MADs until it is registered.
    pub fn new_agent(
        &self,
        registration: &Registration,
        mode: RmppMode,
        recipient: Recipient,
    ) -> Result<Shared<Agent>, NoMemory> {
        let (status, captures) = (self.status.clone(), self.captures.clone());
        Agent::new(registration, mode, recipient, status, captures)
    }

    /// Claims the agent's methods and opens its service. After a failure, deregister it.
    pub fn register(&self, agent: &Shared<Agent>) -> Result<(), RegisterError> {
        // It is listed first, so that a power-down either finds it or has already shut it out.
        agent.enlist(Registry::join(&self.agents, agent.clone())?);
        let session = self.active_session()?;
        if self.has_lost_agents.load(SeqCst) {
            for other in self.agents.iter() {
                other.check_claim(agent)?;
            }
        }
        Agent::attach(agent, &session)
    }

    /// Ends the agent's sends, and returns once its writes have ended. It never waits for the adapter.
    pub fn deregister(&self, agent: &Agent) {
        agent.dismiss();
    }

    /// Sends a message. After a success, the agent reports its outcome.
    pub fn send(
        &self,
        agent: &Shared<Agent>,
        send: &Outgoing,
        source: &impl Source,
        admitted: Admitted,
    ) -> Result<(), Unsent> {
        let prepared = agent.framing(send).and_then(|framing| {
            if self.status.is_removed() {
                return Err(SendError::AdapterRemoved);
            }
            Ok(framing)
        });
        let framing = match prepared {
            Ok(framing) => framing,
            Err(error) => return Err(Unsent(error, admitted.outcome)),
        };
        // An agent that did not come back with its adapter gets another try.
        if !agent.is_attached()
            && let Err(error) = self.attach(agent)
        {
            debug(&error);
        }
        agent.send(send, framing, source, admitted)
    }

    #[cold]
    fn attach(&self, agent: &Shared<Agent>) -> Result<(), RegisterError> {
        Agent::attach(agent, &*self.active_session()?)
    }

    /// The session, once its power-up has brought the agents back.
    fn active_session(&self) -> Result<Shared<Session>, RegisterError> {
        // The state is read last, since an earlier one could be that of the session before.
        let session = self.session();
        match self.status.info().state {
            AdapterState::ACTIVE => session.ok_or(members::GOING_DOWN),
            state => Err(RegisterError::AdapterNotActive(state)),
        }
    }

    fn session(&self) -> Option<Shared<Session>> {
        self.session.lock().clone()
    }

    /// Does the work that has come due. It runs at dispatch level.
    pub fn timer_expired(&self) {
        if let Some(session) = self.session() {
            session.timer_expired();
        }
    }

    /// Shows `report` the adapter and, if it is active, its ports. That runs under a spin lock.
    pub fn describe(
        &self,
        report: impl FnOnce(AdapterInfo, &mut dyn ExactSizeIterator<Item = PortAttributes<'_>>),
    ) {
        // The firmware is asked, since IBAL can report a change late and never reports IsSM.
        let fresh = self.session().and_then(|session| session.query());
        self.status.with_ports(|info, ports| match &fresh {
            _ if info.state != AdapterState::ACTIVE => report(info, &mut core::iter::empty()),
            Some(fresh) => report(info, &mut fresh.ports()),
            None => report(info, &mut ports.iter().map(port::Port::attributes)),
        });
    }

    /// What follows the adapter's description in a report.
    pub fn extension(&self) -> AdapterExtension {
        self.status.extension()
    }

    pub fn mark_removed(&self) {
        self.status.mark_removed();
    }

    pub fn announce_removal(&self) {
        self.status.announce_removal();
    }
}
