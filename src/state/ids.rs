//! A handle's agent ids.

use crate::kernel::pool::{NoMemory, VecExt};
use alloc::vec::Vec;

/// OpenSM indexes a table of 32 with an id.
const LAST_SMALL_ID: u32 = 31;
/// The ids of one page, and of one word of its map.
const PAGE: u32 = u64::BITS;

/// Ids start at 1, and are small while a small one is free. They rotate, so that a stale id is
/// unlikely to name a new agent. No call looks at more than one word for each page.
pub struct Ids<T> {
    pages: Vec<Page<T>>,
    /// The highest id that has been given out.
    end: u32,
    live: u32,
    latest_small: u32,
    latest_large: u32,
}

struct Page<T> {
    /// A bit for each slot that is in use.
    used: u64,
    slots: Vec<Option<T>>,
}

impl<T> Default for Ids<T> {
    fn default() -> Self {
        Self {
            pages: Vec::new(),
            end: LAST_SMALL_ID,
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
        let free = |first, last| self.find(first, last, |used| !used);
        let id = free(self.latest_small + 1, LAST_SMALL_ID)
            .or_else(|| free(1, self.latest_small))
            .or_else(|| free(self.latest_large + 1, self.end))
            .or_else(|| free(LAST_SMALL_ID + 1, self.latest_large))
            .unwrap_or(self.end + 1);
        // Pages are first used in order, so a missing one is the next.
        if self.page(id).is_none() {
            let slots = Vec::new();
            self.pages.try_push(Page { used: 0, slots })?;
        }
        let page = self.page_mut(id).ok_or(NoMemory)?;
        let index = (id % PAGE) as usize;
        while page.slots.len() <= index {
            page.slots.try_push(None)?;
        }
        *page.slots.get_mut(index).ok_or(NoMemory)? = Some(value);
        page.used |= 1 << index;
        if id <= LAST_SMALL_ID {
            self.latest_small = id;
        } else {
            self.latest_large = id;
        }
        self.end = self.end.max(id);
        self.live += 1;
        Ok(id)
    }

    pub fn remove(&mut self, id: u32) -> Option<T> {
        let page = self.page_mut(id)?;
        let value = page.slots.get_mut((id % PAGE) as usize)?.take()?;
        page.used &= !(1 << (id % PAGE));
        if page.used == 0 {
            page.slots = Vec::new();
        }
        self.live -= 1;
        Some(value)
    }

    #[inline]
    pub fn get(&self, id: u32) -> Option<&T> {
        self.page(id)?.slots.get((id % PAGE) as usize)?.as_ref()
    }

    pub fn get_mut(&mut self, id: u32) -> Option<&mut T> {
        self.page_mut(id)?
            .slots
            .get_mut((id % PAGE) as usize)?
            .as_mut()
    }

    /// The lowest id in use that is above `id`.
    pub fn after(&self, id: u32) -> Option<u32> {
        self.find(id + 1, self.end, |used| used)
    }

    /// The lowest id of a range whose bit is set in what `select` makes of its page's map.
    fn find(&self, mut first: u32, last: u32, select: impl Fn(u64) -> u64) -> Option<u32> {
        while first <= last {
            let used = self.page(first).map_or(0, |page| page.used);
            let selected = select(used) >> (first % PAGE);
            if selected != 0 {
                return Some(first + selected.trailing_zeros()).filter(|&id| id <= last);
            }
            first = (first / PAGE + 1) * PAGE;
        }
        None
    }

    fn page(&self, id: u32) -> Option<&Page<T>> {
        self.pages.get((id / PAGE) as usize)
    }

    fn page_mut(&mut self, id: u32) -> Option<&mut Page<T>> {
        self.pages.get_mut((id / PAGE) as usize)
    }
}
