//! The latest sends, which are not yet filed.
//!
//! A *filed* send is in its agent's ring and among the deadlines. Only closing and timeouts need
//! those, and most sends end before either comes. So a send is filed once 64 newer ones have
//! started, or when an agent closes or any deadline comes.

use super::agents::Phase;
use super::table::Id;
use super::{Engine, Host, Micros, NEVER};

const SLOTS: u64 = 64;
const FILED_IN_A_STEP: u32 = 16;

pub(super) struct Recent {
    /// The sends take these in turn, and clear them as they are filed or freed.
    slots: [Id; SLOTS as usize],
    started: u64,
    /// The sends that started before this number are all filed or freed.
    filed: u64,
}

/// What a send keeps until it is filed.
#[derive(Clone, Copy)]
pub(super) struct Unfiled {
    slot: u8,
    pub deadline: Micros,
}

impl Recent {
    pub const EMPTY: Self = Self {
        slots: [Id::NONE; _],
        started: 0,
        filed: 0,
    };

    /// What the next send starts with.
    #[inline]
    pub fn next(&self) -> Unfiled {
        Unfiled {
            slot: self.started as u8,
            deadline: NEVER,
        }
    }

    #[inline]
    pub fn forget(&mut self, send: Unfiled) {
        *self.slot(send.slot.into()) = Id::NONE;
    }

    #[inline]
    fn slot(&mut self, number: u64) -> &mut Id {
        &mut self.slots[(number % SLOTS) as usize]
    }
}

impl<H: Host> Engine<H> {
    /// Gives a new send its slot.
    #[inline(always)]
    pub(super) fn add_recent(&mut self, id: Id) {
        let recent = &mut self.recent;
        let displaced = core::mem::replace(recent.slot(recent.started), id);
        recent.started += 1;
        if displaced != Id::NONE {
            self.file(displaced);
        }
    }

    /// Files a few sends, oldest first, and returns whether that was all of them.
    pub(super) fn file_recent(&mut self) -> bool {
        let Recent { started, filed, .. } = self.recent;
        let mut count = 0;
        for number in filed.max(started.saturating_sub(SLOTS))..started {
            if count == FILED_IN_A_STEP {
                self.recent.filed = number;
                return false;
            }
            let id = core::mem::take(self.recent.slot(number));
            if id != Id::NONE {
                self.file(id);
                count += 1;
            }
        }
        self.recent.filed = started;
        true
    }

    #[cold]
    fn file(&mut self, id: Id) {
        if let Some(send) = self.sends.get_mut(id)
            && let Some(Unfiled { deadline, .. }) = send.unfiled.take()
            && let Some(agent) = self.agents.get_mut(send.agent)
        {
            agent.filed_sends += 1;
            self.sends.push_back(&mut agent.sends, id);
            if deadline != NEVER {
                self.send_deadlines.set(&mut self.sends, id, deadline);
            }
        }
    }

    /// Takes a freed send from its agent, which may have been waiting for just that.
    pub(super) fn unfile(&mut self, id: Id, agent_id: Id) {
        if let Some(agent) = self.agents.get_mut(agent_id) {
            agent.filed_sends -= 1;
            self.sends.unlink(&mut agent.sends, id);
            if agent.phase == Phase::Closed {
                self.retire_if_unused(agent_id);
            }
        }
    }
}
