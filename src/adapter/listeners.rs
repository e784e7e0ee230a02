//! The services that own a queue pair's methods in IBAL, on behalf of its agents.
//!
//! A service's methods are fixed. So a registration opens a listener for those of its methods that
//! have none, and a listener goes when no agent needs any of its methods.

use super::RegisterError;
use super::members::GOING_DOWN;
use super::{callbacks::Handler, queue_pair::QueuePair};
use crate::engine::{Claim, Family, Id, MAX_CLAIMS, Packet};
use crate::ibal::{Listener, Ownership, ServiceError};
use crate::kernel::{log::debug, pool::VecExt, revocable::Revocable, shared::Shared};
use alloc::vec::Vec;
use winmad_abi::record::Address;

/// Its lock also keeps the claims of two registrations apart.
#[derive(Default)]
pub struct Listeners(Vec<Entry>);

struct Entry {
    family: Family,
    methods: u128,
    _listener: Listener,
}

impl QueuePair {
    /// Gives an agent its methods. After a failure, close the agent and release the claim.
    pub(super) fn claim(this: &Shared<Self>, id: Id, claim: &Claim) -> Result<(), RegisterError> {
        let mut listeners = this.listeners.lock();
        this.take_claim(id, claim)?;
        listeners.cover(this, claim.family, claim.methods)?;
        // If a kernel client holds these, only the agent's segmented responses fail.
        if let Err(error) = listeners.cover(this, claim.family, claim.ack_methods()) {
            debug(&error);
        }
        Ok(())
    }

    fn take_claim(&self, id: Id, claim: &Claim) -> Result<(), RegisterError> {
        let engine = &mut *self.lock();
        // A power-down takes the other agents' claims away, only to give them back.
        if engine.is_shut() {
            return Err(GOING_DOWN);
        }
        let (mut count, mut lowest) = (0, None);
        for (member, other) in engine.claims(claim.family) {
            count += 1;
            if let Some(method) = claim.contested_method(other)
                && lowest.is_none_or(|(lowest, _)| method < lowest)
            {
                lowest = Some((method, member.agent.process()));
            }
        }
        if let Some((method, holder)) = lowest {
            return Err(RegisterError::MethodHeld { method, holder });
        }
        if count >= MAX_CLAIMS {
            return Err(RegisterError::TooManyAgents(MAX_CLAIMS as u32));
        }
        engine.claim(id);
        Ok(())
    }

    /// Whether a local SMInfo request, which no agent has claimed, would reach another client of IBAL.
    /// The only way to ask IBAL is to claim the method.
    #[cold]
    pub(super) fn has_foreign_manager(this: &Shared<Self>, head: &Packet, to: &Address) -> bool {
        if !this.lock().needs_foreign_manager(head, to) {
            return false;
        }
        let family = Family::new(head.common.class, head.common.class_version);
        let mut listeners = this.listeners.lock();
        let before = listeners.0.len();
        let claimed = listeners.cover(this, family, 1 << (head.common.method % 128));
        listeners.0.truncate(before);
        matches!(
            claimed,
            Err(RegisterError::Service(ServiceError::ClaimRefused))
        )
    }

    /// Destroys the listeners that only a closed agent's claim needed.
    pub(super) fn release_claim(&self, claim: &Claim) {
        let mut listeners = self.listeners.lock();
        let mut needed = 0;
        for (_, other) in self.lock().claims(claim.family) {
            needed |= other.methods | other.ack_methods();
        }
        let is_unused = |entry: &Entry| entry.family == claim.family && entry.methods & needed == 0;
        while listeners.0.take_first(is_unused).is_some() {}
    }
}

impl Listeners {
    /// Opens a listener for those of the methods that have none.
    fn cover(
        &mut self,
        queue_pair: &Shared<QueuePair>,
        family: Family,
        mut methods: u128,
    ) -> Result<(), RegisterError> {
        for entry in self.0.iter().filter(|entry| entry.family == family) {
            methods &= !entry.methods;
        }
        if methods == 0 {
            return Ok(());
        }
        let ca = Revocable::access_owned(&queue_pair.around.ca).ok_or(GOING_DOWN)?;
        let ownership = Ownership {
            class: family.class,
            version: family.version,
            methods,
        };
        let handler = Handler {
            queue_pair: queue_pair.clone(),
            id: Id::NONE,
            agent: None,
        };
        let _listener = Listener::open(ca, queue_pair.special, ownership, handler)?;
        Ok(self.0.try_push(Entry {
            family,
            methods,
            _listener,
        })?)
    }
}
