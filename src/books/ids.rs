//! A handle's agent ids.

use crate::kernel::pool::{NoMemory, VecExt};
use alloc::vec::Vec;

/// OpenSM indexes a table of 32 with an id.
const LAST_SMALL_ID: u32 = 31;

/// Ids start at 1, and are small while a small one is free. They rotate, so that a stale id is
/// unlikely to name a new agent.
pub struct Ids<T> {
    slots: Vec<Option<T>>,
    live: u32,
    latest_small: u32,
    latest_large: u32,
}

impl<T> Default for Ids<T> {
    fn default() -> Self {
        Self {
            slots: Vec::new(),
            live: 0,
            latest_small: 0,
            latest_large: LAST_SMALL_ID,
        }
    }
}

impl<T> Ids<T> {
    pub fn live(&self) -> u32 {
        self.live
    }

    pub fn insert(&mut self, value: T) -> Result<u32, NoMemory> {
        let end = self.slots.len() as u32;
        let small = (self.latest_small + 1..=LAST_SMALL_ID).chain(1..=self.latest_small);
        let large = (self.latest_large + 1..=end).chain(LAST_SMALL_ID + 1..=self.latest_large);
        let id = small
            .chain(large)
            .find(|&id| self.get(id).is_none())
            .unwrap_or(end + 1);
        match self.slot(id) {
            Some(slot) => *slot = Some(value),
            // Ids are first used in order, so this one is the next.
            None => self.slots.try_push(Some(value))?,
        }
        *if id <= LAST_SMALL_ID {
            &mut self.latest_small
        } else {
            &mut self.latest_large
        } = id;
        self.live += 1;
        Ok(id)
    }

    pub fn remove(&mut self, id: u32) -> Option<T> {
        let value = self.slot(id)?.take()?;
        self.live -= 1;
        Some(value)
    }

    pub fn get(&self, id: u32) -> Option<&T> {
        self.slots.get(id.checked_sub(1)? as usize)?.as_ref()
    }

    pub fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        self.slot(id)?.as_mut()
    }

    /// The entries whose id is above `id`, in order.
    pub fn after(&self, id: u32) -> impl Iterator<Item = &T> {
        self.slots.iter().skip(id as usize).flatten()
    }

    fn slot(&mut self, id: u32) -> Option<&mut Option<T>> {
        self.slots.get_mut(id.checked_sub(1)? as usize)
    }
}
