//! Agents joining and leaving a queue pair, and its last steps at a power-down.

use super::{Agent, RegisterError};
use super::{callbacks::Handler, queue_pair::QueuePair};
use crate::engine::{Applicant, Closing, Id, Micros};
use crate::ibal::{Loan, Service};
use crate::kernel::revocable::{OwnedGuard, Revocable};
use crate::kernel::{clock, log::debug, shared::Shared};
use winmad_abi::{adapters::AdapterState, agents::EngineInfo, record::Status};

/// Nothing else would clear IsSM, and a stale one misleads the subnet's real managers.
const ATTEMPTS_TO_CLEAR_IS_SM: usize = 3;

/// An agent, and the service by which all its packets leave. It outlasts the agent's deregistration
/// until IBAL has returned them.
pub struct Member {
    pub agent: Shared<Agent>,
    pub service: Shared<Revocable<Service>>,
}

/// An agent's place on a queue pair. Its service is not destroyed while this lives.
pub struct Attachment {
    pub queue_pair: Shared<QueuePair>,
    pub id: Id,
    pub service: OwnedGuard<Service>,
}

/// For a queue pair whose gate has been shut since the adapter was seen to be active.
pub const GOING_DOWN: RegisterError = RegisterError::AdapterNotActive(AdapterState::STOPPED);

impl QueuePair {
    /// Opens a service for an agent, whose counts go on from `info`.
    pub(super) fn join(
        this: &Shared<Self>,
        agent: &Shared<Agent>,
        info: EngineInfo,
    ) -> Result<Attachment, RegisterError> {
        let ca = Revocable::access_owned(&this.around.ca).ok_or(GOING_DOWN)?;
        let member = Shared::new(Member {
            agent: agent.clone(),
            service: Shared::new(Revocable::empty())?,
        })?;
        let mut engine = this.lock();
        if engine.is_shut() {
            return Err(GOING_DOWN);
        }
        let id = engine.join(Applicant {
            handle: member.clone(),
            claim: agent.claim(),
            info,
            account: agent.recipient().account(),
            turn: agent.recipient().handle(),
        })?;
        drop(engine);
        let handler = Handler {
            queue_pair: this.clone(),
            id,
            agent: Some(agent.clone()),
        };
        let service = Service::open(ca, this.special, handler)?;
        member.service.fill(service);
        Ok(Attachment {
            service: Revocable::access_owned(&member.service).ok_or(GOING_DOWN)?,
            queue_pair: this.clone(),
            id,
        })
    }

    /// Ends an agent's sends and transfers, and returns its counts. Its service goes now if IBAL has
    /// none of its packets, and otherwise when the last comes back.
    pub(super) fn close(this: &Shared<Self>, id: Id, cause: Status) -> EngineInfo {
        let mut engine = this.enter();
        let info = loop {
            match engine.close(id, cause) {
                Closing::Step(event) => engine.unlocked(|| this.tell(event)),
                Closing::Done(info) => break info,
            }
        };
        let retired = engine.take_retired();
        Self::run(this, engine);
        if let Some(member) = retired {
            drop(member.service.take());
        }
        info
    }

    pub(super) fn destroy_retired(&self) {
        while let Some(member) = { self.lock().take_retired() } {
            drop(member.service.take());
        }
    }

    pub(super) fn add_manager(&self) -> Result<(), RegisterError> {
        let mut managers = self.managers.lock();
        let ca = self.around.ca.access().ok_or(GOING_DOWN)?;
        ca.set_is_sm(self.port, true).map_err(RegisterError::IsSm)?;
        *managers += 1;
        Ok(())
    }

    /// During a power-down this is left for later, so that no program's records wait for the firmware.
    pub(super) fn remove_manager(&self) {
        let mut managers = self.managers.lock();
        if self.lock().is_shut() {
            return;
        }
        *managers -= 1;
        if *managers == 0 {
            self.clear_is_sm();
        }
    }

    fn clear_is_sm(&self) {
        let Some(ca) = self.around.ca.access() else {
            return;
        };
        for _ in 0..ATTEMPTS_TO_CLEAR_IS_SM {
            match ca.set_is_sm(self.port, false) {
                Ok(()) => return,
                Err(error) => debug(&error),
            }
        }
    }
}

/// The steps of a power-down, in their order. The agents are detached after the first.
impl QueuePair {
    pub(super) fn shut(this: &Shared<Self>) {
        let mut engine = this.enter();
        engine.shut();
        Self::run(this, engine);
    }

    /// Destroys the listeners, and clears IsSM.
    pub(super) fn stop_listening(&self) {
        drop(core::mem::take(&mut *self.listeners.lock()));
        let mut managers = self.managers.lock();
        if core::mem::take(&mut *managers) > 0 {
            self.clear_is_sm();
        }
    }

    pub(super) fn wait_for_packets(&self, deadline: Micros) {
        let left = deadline.saturating_sub(clock::uptime_us());
        self.drained.wait(Some(left));
    }

    /// Destroys every service. Returns the number that were not yet retired, or 0 if IBAL has no packet.
    pub(super) fn destroy_services(&self) -> u32 {
        let engine = self.lock();
        engine.for_each_inside(Loan::invalidate_route);
        // An agent can also have closed with packets that are still behind the gate.
        let is_stuck = engine.lent() > 0;
        drop(engine);
        let mut stragglers = 0;
        while let Some(member) = { self.lock().take_straggler() } {
            drop(member.service.take());
            stragglers += u32::from(is_stuck);
        }
        self.destroy_retired();
        stragglers
    }
}
