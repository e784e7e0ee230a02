//! The order of the records that wait for a handle's reader.

use super::record::{Kind, Record, RecordInfo};
use crate::kernel::list::{List, Node};
use crate::state::limits::Limits;
use winmad_abi::mad;

/// First in, first out. Expendable records have a lane of their own only so that the newest of
/// them can be found at once when another kind needs its place.
#[derive(Default)]
pub struct Backlog {
    kept: Lane,
    expendable: Lane,
    len: usize,
    next_sequence: u64,
}

/// A queue in two parts. The cut between them is the place that a sweep has reached.
#[derive(Default)]
struct Lane {
    swept: List<Record>,
    unswept: List<Record>,
    bytes: u64,
}

impl Lane {
    fn len(&self) -> usize {
        self.swept.len() + self.unswept.len()
    }

    fn front(&self) -> Option<&Record> {
        self.swept.front().or_else(|| self.unswept.front())
    }

    fn push(&mut self, record: Node<Record>) {
        self.bytes += u64::from(record.info.header.length);
        if let Some(agent) = record.agent() {
            agent.queued();
        }
        self.unswept.push_back(record);
    }

    fn pop_front(&mut self) -> Option<Node<Record>> {
        let record = self
            .swept
            .pop_front()
            .or_else(|| self.unswept.pop_front())?;
        Some(self.removed(record))
    }

    fn pop_back(&mut self) -> Option<Node<Record>> {
        let record = self.unswept.pop_back().or_else(|| self.swept.pop_back())?;
        Some(self.removed(record))
    }

    /// Looks at one more record, and removes it if it is an orphan. After the last comes the first.
    fn sweep(&mut self) -> Option<Node<Record>> {
        if self.unswept.is_empty() {
            core::mem::swap(&mut self.swept, &mut self.unswept);
        }
        let record = self.unswept.pop_front()?;
        if record.is_orphan() {
            return Some(self.removed(record));
        }
        self.swept.push_back(record);
        None
    }

    fn removed(&mut self, record: Node<Record>) -> Node<Record> {
        self.bytes -= u64::from(record.info.header.length);
        if let Some(agent) = record.agent() {
            agent.dequeued();
        }
        record
    }

    fn first_sequence(&self) -> u64 {
        self.front().map_or(u64::MAX, |record| record.sequence)
    }
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Whether it is full of records that cannot give way to another outcome.
    pub fn is_clogged(&self, limits: &Limits) -> bool {
        self.kept.len() >= limits.backlog_records
    }

    pub fn has_room(&self, record: &RecordInfo, limits: &Limits) -> bool {
        let length = record.header.length;
        let fits_beside = |bytes| bytes + u64::from(length) <= limits.backlog_bytes;
        match record.kind {
            Kind::Unsolicited | Kind::Capture => {
                self.len() < limits.backlog_records && fits_beside(self.bytes())
            }
            Kind::Event => !self.is_clogged(limits),
            // Its write reserved room for one MAD.
            Kind::Outcome => length as usize <= mad::SIZE || fits_beside(self.kept.bytes),
        }
    }

    pub fn push(&mut self, mut record: Node<Record>) {
        record.sequence = self.next_sequence;
        self.next_sequence += 1;
        self.len += 1;
        if record.info.kind.is_expendable() {
            self.expendable.push(record)
        } else {
            self.kept.push(record)
        }
    }

    pub fn front(&self) -> Option<&Record> {
        if self.front_is_kept() {
            self.kept.front()
        } else {
            self.expendable.front()
        }
    }

    pub fn pop(&mut self) -> Option<Node<Record>> {
        let record = if self.front_is_kept() {
            self.kept.pop_front()?
        } else {
            self.expendable.pop_front()?
        };
        self.len -= 1;
        Some(record)
    }

    /// Removes the newest expendable record, if the backlog is over a limit. It spares the front
    /// one, which a short read may have promised to the client.
    pub fn evict(&mut self, limits: &Limits) -> Option<Node<Record>> {
        let over = self.len() > limits.backlog_records || self.bytes() > limits.backlog_bytes;
        if !over || self.expendable.len() <= 1 && !self.front_is_kept() {
            return None;
        }
        let record = self.expendable.pop_back()?;
        self.len -= 1;
        Some(record)
    }

    /// Looks at one more record of each lane, and removes those whose agent has gone.
    /// As many calls as there are records look at them all.
    pub fn sweep(&mut self) -> [Option<Node<Record>>; 2] {
        let orphans = [self.kept.sweep(), self.expendable.sweep()];
        self.len = self.kept.len() + self.expendable.len();
        orphans
    }

    fn bytes(&self) -> u64 {
        self.kept.bytes + self.expendable.bytes
    }

    fn front_is_kept(&self) -> bool {
        self.kept.first_sequence() < self.expendable.first_sequence()
    }
}
