//! The deadlines of a table's entries, as a radix heap: setting or cancelling one takes constant time.
//!
//! An entry is filed by the highest bit in which its time differs from `base`, so the lowest bucket
//! in use holds the earliest. When that comes due, `base` moves up to it and the bucket is sorted
//! into the others, a few entries at a time. Most entries are cancelled long before that.

use super::table::{Id, Ring, TIMER, Table};
use super::{Micros, NEVER};
use crate::kernel::pool::{NoMemory, try_array};
use alloc::boxed::Box;

const MOVES_IN_A_STEP: usize = 32;

#[derive(Default)]
struct Bucket {
    entries: Ring<TIMER>,
    /// No entry is due before this, though the one that was may have gone.
    earliest: Micros,
}

pub struct Deadlines {
    buckets: Box<[Bucket; 64]>,
    /// One bit for each bucket that has entries.
    in_use: u64,
    base: Micros,
    /// The bit of the bucket that is being sorted, or 0. No time from `base` on belongs in it.
    sorting: u64,
}

impl Deadlines {
    pub fn new() -> Result<Self, NoMemory> {
        Ok(Self {
            buckets: try_array(|_| Bucket::default())?,
            in_use: 0,
            base: 0,
            sorting: 0,
        })
    }

    /// When [`step`](Self::step) next has work. No entry is due before then.
    #[inline]
    pub fn next(&self) -> Micros {
        if self.sorting != 0 {
            return self.base;
        }
        let lowest = self.buckets.get(self.in_use.trailing_zeros() as usize);
        lowest.map_or(NEVER, |bucket| bucket.earliest)
    }

    #[inline(never)]
    pub fn set<T>(&mut self, table: &mut Table<T>, id: Id, time: Micros) {
        if table.is_linked::<TIMER>(id) {
            // An entry that is only put off can stay where it is, until its bucket is sorted.
            if let Some(due) = table.due(id).filter(|due| due.time <= time) {
                due.time = time;
                return;
            }
            self.cancel(table, id);
        }
        self.file(table, id, time);
    }

    /// Takes away an entry's deadline, if it has one.
    #[inline(never)]
    pub fn cancel<T>(&mut self, table: &mut Table<T>, id: Id) {
        if !table.is_linked::<TIMER>(id) {
            return;
        }
        let Some(index) = table.due(id).map(|due| usize::from(due.bucket) % 64) else {
            return;
        };
        let bucket = &mut self.buckets[index];
        table.unlink(&mut bucket.entries, id);
        if bucket.entries.is_empty() {
            self.in_use &= !(1 << index);
            self.sorting &= self.in_use;
        }
    }

    /// Does a bounded amount of work, and returns an entry if it finds one that is due.
    pub fn step<T>(&mut self, table: &mut Table<T>, now: Micros) -> Option<Id> {
        for _ in 0..MOVES_IN_A_STEP {
            if self.next() > now {
                return None;
            }
            let mut index = self.sorting.trailing_zeros() as usize;
            if self.sorting == 0 {
                index = self.in_use.trailing_zeros() as usize;
                self.base = self.buckets.get(index)?.earliest;
                self.sorting = 1 << index;
            }
            let id = self.buckets.get(index)?.entries.first();
            let time = table.due(id)?.time;
            self.cancel(table, id);
            if time <= now {
                return Some(id);
            }
            self.file(table, id, time);
        }
        None
    }

    fn file<T>(&mut self, table: &mut Table<T>, id: Id, time: Micros) {
        let filed = time.min(NEVER >> 1).max(self.base);
        let index = (64 - (filed ^ self.base).leading_zeros() as usize) % 64;
        let Some(due) = table.due(id) else {
            return;
        };
        due.time = time;
        due.bucket = index as u8;
        let bucket = &mut self.buckets[index];
        if bucket.entries.is_empty() || filed < bucket.earliest {
            bucket.earliest = filed;
        }
        table.push_back(&mut bucket.entries, id);
        self.in_use |= 1 << index;
    }
}
