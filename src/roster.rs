//! The agents of one adapter: who holds which method, and whether a port has a subnet manager.

use crate::adapter::Adapter;
use crate::agent::Agent;
use crate::ibal::{PortWatch, Service, ServiceError};
use crate::kernel::pool::{NoMemory, VecExt};
use crate::kernel::{revocable::Revocable, shared::Shared};
use alloc::vec::Vec;
use winmad_abi::mad::class;
use winmad_abi::register::{Refusal, Registration, Verdict};
use winmad_abi::{NtStatus, log, record::Status};

/// IBAL gives method 0 to the latest claimant, and 127 to nobody.
const EXCLUSIVE_METHODS: u128 = u128::MAX >> 1 & !1;
/// Nothing else would clear IsSM, and a stale one misleads the subnet's real managers.
const ATTEMPTS_TO_CLEAR_IS_SM: usize = 3;

/// Why a registration failed.
#[derive(Clone, Copy)]
pub struct Refused {
    pub refusal: Refusal,
    pub detail: u32,
    pub holder: u32,
}

impl Refused {
    pub fn new(refusal: Refusal, detail: u32) -> Self {
        Self {
            refusal,
            detail,
            holder: 0,
        }
    }

    pub fn status(self) -> NtStatus {
        match self.refusal {
            Refusal::NO_MEMORY => NtStatus::NO_MEMORY,
            Refusal::BAD_QP => NtStatus::BAD_NETWORK_PATH,
            Refusal::NO_SUCH_ADAPTER | Refusal::ADAPTER_NOT_ACTIVE => NtStatus::NO_SUCH_DEVICE,
            Refusal::NO_SUCH_PORT => NtStatus::INVALID_PORT_HANDLE,
            Refusal::TOO_MANY_AGENTS => NtStatus::QUOTA_EXCEEDED,
            Refusal::HANDLE_CLOSED => NtStatus::FILE_CLOSED,
            _ => NtStatus::UNSUCCESSFUL,
        }
    }

    pub fn verdict(self) -> Verdict {
        Verdict {
            id: 0,
            status: self.status(),
            refusal: self.refusal,
            detail: self.detail,
            holder: self.holder,
        }
    }
}

impl From<Refusal> for Refused {
    fn from(refusal: Refusal) -> Self {
        Self::new(refusal, 0)
    }
}

impl From<NoMemory> for Refused {
    fn from(_: NoMemory) -> Self {
        Refusal::NO_MEMORY.into()
    }
}

/// Only the holder of its lock opens or closes the agents' services.
#[derive(Default)]
pub struct Roster {
    agents: Vec<Shared<Agent>>,
    pub watch: Option<PortWatch<Adapter>>,
}

impl Roster {
    /// After a failure, the caller removes the agent.
    pub fn add(&mut self, agent: &Shared<Agent>) -> Result<(), Refused> {
        let clash = |other: &Shared<Agent>| {
            Some((
                contested_method(&other.registration, &agent.registration)?,
                other.process,
            ))
        };
        if let Some((method, holder)) = self
            .agents
            .iter()
            .filter_map(clash)
            .min_by_key(|&(method, _)| method)
        {
            return Err(Refused {
                refusal: Refusal::METHOD_HELD,
                detail: method,
                holder: holder.0,
            });
        }
        self.agents.try_push(agent.clone())?;
        start(agent)
    }

    /// Returns once the agent's writes and callbacks have ended.
    pub fn remove(&mut self, agent: &Agent) {
        self.agents.take_first(|member| member.is(agent));
        self.stop(agent);
    }

    pub fn suspend_all(&self) {
        // Clients hear first, since on a dead adapter each stop can take 100 s.
        for agent in &self.agents {
            agent.service.shut();
            agent
                .client
                .inbox
                .fail_sends(agent.id, Status::ADAPTER_GONE);
        }
        for agent in &self.agents {
            self.stop(agent);
        }
    }

    pub fn resume_all(&self, adapter: &Adapter) {
        for refused in self.agents.iter().filter_map(|agent| start(agent).err()) {
            adapter
                .driver
                .system
                .log(log::AGENT_LOST, refused.refusal.0);
        }
    }

    /// Another try for an agent that did not come back with its adapter. The caller looks at its service.
    pub fn revive(&self, agent: &Agent) {
        if let Some(agent) = self
            .agents
            .iter()
            .find(|member| member.is(agent) && !member.service.is_open())
        {
            let _ = start(agent);
        }
    }

    fn stop(&self, agent: &Agent) {
        let Some(service) = agent.service.take() else {
            return;
        };
        drop(service);
        let port = agent.registration.port;
        let manages_port = |other: &Agent| {
            is_subnet_manager(&other.registration) && other.registration.port == port
        };
        if manages_port(agent)
            && !self
                .agents
                .iter()
                .any(|other| manages_port(other) && other.service.is_open())
            && let Some(ca) = agent.adapter.ca.borrow()
        {
            (0..ATTEMPTS_TO_CLEAR_IS_SM).any(|_| ca.set_is_sm(port, false).is_ok());
        }
    }
}

fn start(agent: &Shared<Agent>) -> Result<(), Refused> {
    let (adapter, registration) = (&agent.adapter, &agent.registration);
    let inactive = || Refused::new(Refusal::ADAPTER_NOT_ACTIVE, adapter.info().state.0);
    let ca = Revocable::lease(&adapter.ca).ok_or_else(inactive)?;
    let port_guid = adapter
        .with_port(registration.port, |port| port.info.guid)
        .ok_or(Refusal::NO_SUCH_PORT)?;
    let service =
        Service::open(ca, port_guid, registration, agent.clone()).map_err(|error| match error {
            ServiceError::NoMemory => Refusal::NO_MEMORY.into(),
            ServiceError::ClaimRefused => Refusal::METHOD_HELD_IN_KERNEL.into(),
            ServiceError::Other(error) => Refused::new(Refusal::IBAL_FAILED, error.0),
        })?;
    if is_subnet_manager(registration) {
        let ca = adapter.ca.borrow().ok_or_else(inactive)?;
        ca.set_is_sm(registration.port, true)
            .map_err(|error| Refused::new(Refusal::IS_SM_FAILED, error.0))?;
    }
    agent.service.fill(service);
    Ok(())
}

/// OpenSM for Windows has no other way to set IsSM.
fn is_subnet_manager(registration: &Registration) -> bool {
    registration.qpn == 0
        && registration.class == class::SUBNET_DIRECTED
        && !registration.methods.is_empty()
}

/// The lowest method for which IBAL would refuse one of the two. Its refusal names nobody.
fn contested_method(a: &Registration, b: &Registration) -> Option<u32> {
    let same_class = a.class == b.class
        || class::is_subnet_management(a.class) && class::is_subnet_management(b.class);
    let contested = a.methods.mask() & b.methods.mask() & EXCLUSIVE_METHODS;
    (same_class && (a.port, a.qpn, a.version) == (b.port, b.qpn, b.version) && contested != 0)
        .then(|| contested.trailing_zeros())
}
