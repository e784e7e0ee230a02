//! The records that wait for a handle's reader.

use super::limits::Limits;
use super::record::{Kind, Label, Record};
use crate::kernel::list::{List, Node};

/// First in, first out. Expendable records have a lane of their own only so that the newest of
/// them can be found at once when another kind needs its place.
#[derive(Default)]
pub struct Backlog {
    kept: Lane,
    expendable: Lane,
    next_sequence: u64,
}

#[derive(Default)]
struct Lane {
    records: List<Record>,
    bytes: u64,
}

impl Lane {
    fn push(&mut self, record: Node<Record>) {
        self.bytes += u64::from(record.label.header.length);
        self.records.push_back(record);
    }

    fn pop(&mut self, end: fn(&mut List<Record>) -> Option<Node<Record>>) -> Option<Node<Record>> {
        end(&mut self.records).inspect(|record| self.bytes -= u64::from(record.label.header.length))
    }

    fn first_sequence(&self) -> u64 {
        self.records
            .front()
            .map_or(u64::MAX, |record| record.sequence)
    }
}

impl Backlog {
    pub fn len(&self) -> usize {
        self.kept.records.len() + self.expendable.records.len()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    pub fn bytes(&self) -> u64 {
        self.kept.bytes + self.expendable.bytes
    }

    /// Whether nothing in it could give way to another outcome.
    pub fn is_clogged(&self, limits: &Limits) -> bool {
        self.kept.records.len() >= limits.backlog_records
    }

    pub fn has_room(&self, label: &Label, limits: &Limits) -> bool {
        let fits_beside = |bytes| bytes + u64::from(label.header.length) <= limits.backlog_bytes;
        match label.kind {
            Kind::Unsolicited | Kind::Capture => {
                self.len() < limits.backlog_records && fits_beside(self.bytes())
            }
            Kind::Event => !self.is_clogged(limits),
            // Its write reserved a small record.
            Kind::Outcome => label.is_small() || fits_beside(self.kept.bytes),
        }
    }

    pub fn push(&mut self, mut record: Node<Record>) {
        record.sequence = self.next_sequence;
        self.next_sequence += 1;
        if record.label.kind.is_expendable() {
            self.expendable.push(record)
        } else {
            self.kept.push(record)
        }
    }

    pub fn front(&self) -> Option<&Record> {
        if self.front_is_kept() {
            &self.kept
        } else {
            &self.expendable
        }
        .records
        .front()
    }

    pub fn pop(&mut self) -> Option<Node<Record>> {
        if self.front_is_kept() {
            &mut self.kept
        } else {
            &mut self.expendable
        }
        .pop(List::pop_front)
    }

    /// While over a limit, removes the newest expendable record. Never the front one: a short read
    /// may have promised it to the client.
    pub fn evict(&mut self, limits: &Limits) -> Option<Node<Record>> {
        let over = self.len() > limits.backlog_records || self.bytes() > limits.backlog_bytes;
        let spares_front = self.expendable.records.len() > 1 || self.front_is_kept();
        if over && spares_front {
            self.expendable.pop(List::pop_back)
        } else {
            None
        }
    }

    /// Removes one agent's records.
    pub fn purge(&mut self, agent: u32) -> List<Record> {
        let mut purged = List::default();
        for lane in [&mut self.kept, &mut self.expendable] {
            let mut all = core::mem::take(lane);
            while let Some(record) = all.records.pop_front() {
                if record.label.agent == agent {
                    purged.push_back(record)
                } else {
                    lane.push(record)
                }
            }
        }
        purged
    }

    fn front_is_kept(&self) -> bool {
        self.kept.first_sequence() < self.expendable.first_sequence()
    }
}
