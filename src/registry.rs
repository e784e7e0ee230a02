//! A set of objects that can be walked at any level while it changes.

use crate::kernel::lock::SpinLock;
use crate::kernel::pool::{NoMemory, VecExt};
use crate::kernel::shared::Shared;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

pub struct Registry<T> {
    members: SpinLock<Members<T>>,
    occupied: AtomicBool,
}

struct Members<T> {
    /// In order of their keys, which is the order of insertion.
    keyed: Vec<(u64, Shared<T>)>,
    next_key: u64,
}

impl<T> Registry<T> {
    pub const fn new() -> Self {
        Self {
            members: SpinLock::new(Members {
                keyed: Vec::new(),
                next_key: 0,
            }),
            occupied: AtomicBool::new(false),
        }
    }

    /// It takes no lock.
    pub fn is_empty(&self) -> bool {
        !self.occupied.load(Relaxed)
    }

    /// Does nothing for a member.
    pub fn insert(&self, object: &Shared<T>) -> Result<(), NoMemory> {
        let mut members = self.members.lock();
        if !members.keyed.iter().any(|(_, member)| member.is(object)) {
            let key = members.next_key;
            members.keyed.try_push((key, object.clone()))?;
            members.next_key += 1;
            self.occupied.store(true, Relaxed);
        }
        Ok(())
    }

    pub fn remove(&self, object: &T) {
        let mut members = self.members.lock();
        members.keyed.take_first(|(_, member)| member.is(object));
        self.occupied.store(!members.keyed.is_empty(), Relaxed);
    }

    /// Yields once each member that stays throughout. No lock is held between steps.
    pub fn iter(&self) -> impl Iterator<Item = Shared<T>> {
        let mut from = 0;
        core::iter::from_fn(move || {
            let keyed = &self.members.lock().keyed;
            let (key, member) = keyed.get(keyed.partition_point(|(key, _)| *key < from))?;
            from = key + 1;
            Some(member.clone())
        })
    }
}
