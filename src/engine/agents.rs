//! An agent's life in the engine.
//!
//! It joins, claims its methods, and is closed. Once IBAL has returned its last packet it is
//! retired, which lets its service be destroyed. It leaves when that service is past calling.

use super::claims::Claim;
use super::table::{Id, OWNER, Ring};
use super::{Engine, Event, Host, Report};
use crate::kernel::pool::NoMemory;
use crate::state::quota::Account;
use winmad_abi::agents::EngineInfo;
use winmad_abi::record::Status;

/// What the engine needs to know of a new agent.
pub struct Applicant<H: Host> {
    pub handle: H::Agent,
    pub claim: Claim,
    /// Its mode, and the counts to go on from.
    pub info: EngineInfo,
    pub account: Account,
    /// Agents with one number share one turn at the gate.
    pub turn: u32,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Open,
    /// Its sends and transfers are being ended.
    Closing,
    /// It waits for its last packets.
    Closed,
    Retired,
}

pub(super) struct Agent<H: Host> {
    pub handle: H::Agent,
    pub claim: Claim,
    pub info: EngineInfo,
    pub account: Account,
    pub lane: Id,
    pub phase: Phase,
    /// Its filed sends, but for those that closing has dealt with.
    pub sends: Ring<OWNER>,
    pub transfers: Ring<OWNER>,
    /// Once it is closing, all its sends are filed.
    pub filed_sends: u32,
    /// The high half of its latest request's TID, for the responses that user RMPP matches to none.
    pub high_half: u32,
}

/// One step in closing an agent.
pub enum Closing<H: Host> {
    Step(Option<Event<H>>),
    Done(EngineInfo),
}

impl<H: Host> Engine<H> {
    pub fn join(&mut self, applicant: Applicant<H>) -> Result<Id, NoMemory> {
        self.agents.reserve()?;
        let lane = self.gate.join_lane(applicant.turn.into())?;
        self.agents.insert(Agent {
            handle: applicant.handle,
            claim: applicant.claim,
            info: applicant.info,
            account: applicant.account,
            lane,
            phase: Phase::Open,
            sends: Ring::default(),
            transfers: Ring::default(),
            filed_sends: 0,
            high_half: 0,
        })
    }

    pub fn info(&self, id: Id) -> Option<EngineInfo> {
        Some(self.agents.get(id)?.info)
    }

    /// Ends one of an agent's sends or transfers. The caller repeats it until it is done.
    ///
    /// A single packet that has not yet passed the gate still goes out, unless the gate is shut or stuck.
    pub fn close(&mut self, id: Id, cause: Status) -> Closing<H> {
        self.agents.unindex(id);
        let is_open = self
            .agents
            .get(id)
            .is_some_and(|agent| agent.phase == Phase::Open);
        if is_open && !self.file_recent() {
            return Closing::Step(None);
        }
        let Some(agent) = self.agents.get_mut(id) else {
            return Closing::Done(EngineInfo::default());
        };
        if is_open {
            agent.phase = Phase::Closing;
        }
        let (transfer, send) = (agent.transfers.first(), agent.sends.first());
        if transfer != Id::NONE {
            self.forget_transfer(transfer);
            return Closing::Step(None);
        }
        if send != Id::NONE {
            self.sends.unlink(&mut agent.sends, send);
            let outcome = self.abandon(send);
            let report = outcome.map(|outcome| Report::Ended(outcome, Some(cause)));
            return Closing::Step(report.and_then(|report| self.event(id, report)));
        }
        let info = agent.info;
        if agent.phase == Phase::Closing {
            agent.phase = Phase::Closed;
            self.retire_if_unused(id);
        }
        Closing::Done(info)
    }

    /// A closed agent whose service can now be destroyed.
    pub fn take_retired(&mut self) -> Option<H::Agent> {
        let id = self.retired.first();
        self.agents.unlink(&mut self.retired, id);
        Some(self.agents.get(id)?.handle.clone())
    }

    /// Retires a closed agent that still has packets in IBAL, and returns it.
    pub fn take_straggler(&mut self) -> Option<H::Agent> {
        let id = self.stragglers.first();
        self.agents.unlink(&mut self.stragglers, id);
        let agent = self.agents.get_mut(id)?;
        agent.phase = Phase::Retired;
        Some(agent.handle.clone())
    }

    /// Frees the id of a retired agent, whose service will call no more. Returns the engine's handle on it.
    pub fn leave(&mut self, id: Id) -> Option<H::Agent> {
        let agent = self.agents.get(id)?;
        let (handle, lane) = (agent.handle.clone(), agent.lane);
        self.gate.leave_lane(lane);
        self.agents.remove(id);
        if self.agents.can_shrink() {
            self.start_idling();
        }
        Some(handle)
    }

    /// Retires a closed agent, unless it has packets or a thread is still inside a call to its service.
    #[cold]
    pub(super) fn retire_if_unused(&mut self, id: Id) {
        if self
            .agents
            .get(id)
            .is_none_or(|agent| agent.phase != Phase::Closed)
        {
            return;
        }
        self.agents.unlink(&mut self.stragglers, id);
        match self.agents.get_mut(id) {
            Some(agent) if agent.filed_sends == 0 && self.gate.transmitter != id => {
                agent.phase = Phase::Retired;
                self.agents.push_back(&mut self.retired, id);
                self.has_news = true;
            }
            _ => self.agents.push_back(&mut self.stragglers, id),
        }
    }

    #[inline(always)]
    pub(super) fn event(&self, agent: Id, report: Report<H>) -> Option<Event<H>> {
        let agent = self.agents.get(agent)?.handle.clone();
        Some(Event { agent, report })
    }

    pub(super) fn count(&mut self, agent: Id, counter: fn(&mut EngineInfo) -> &mut u64) {
        if let Some(agent) = self.agents.get_mut(agent) {
            *counter(&mut agent.info) += 1;
        }
    }
}
