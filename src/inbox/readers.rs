//! The ways in which records leave a handle: its waiting reads, and its receive ring.

use super::receive_ring::{ReceiveRing, Space};
use super::record::{Record, RecordInfo, RecordRef};
use crate::kernel::queue::{Opening, WaitQueue};
use crate::kernel::request::{Completion, Reply, Request};
use winmad_abi::{NtStatus, record::HEADER_SIZE};
use zerocopy::IntoBytes;

/// Whether a read has room for a whole record.
pub fn fits(read: &Reply, record: &RecordInfo) -> bool {
    HEADER_SIZE + record.header.length as usize <= read.room()
}

/// Copies a record that fits into a read.
#[inline(always)]
pub fn fill(mut read: Reply, record: &RecordRef<'_>) -> Completion {
    let header = read.write(record.info.header.as_bytes());
    let written = header.and_then(|()| record.copy_out(|part| read.write(part)));
    read.finish_with(written)
}

/// Tells a read that is too short how much room the record needs.
pub fn peek(mut read: Reply, record: &RecordInfo) -> Completion {
    match read.write(record.header.as_bytes()) {
        Ok(()) => read.finish(NtStatus::MORE_ENTRIES),
        Err(error) => read.finish(error.into()),
    }
}

/// Dropping it needs passive level.
pub struct Readers {
    reads: WaitQueue,
    ring: Option<ReceiveRing>,
    /// It holds one request at most.
    doorbell: WaitQueue,
    /// The unread entries that the doorbell waits for.
    wanted: u32,
    /// The sequence of the last record that the ring said was too large for it.
    marked: Option<u64>,
}

impl Readers {
    pub fn new(opening: &Opening<'_>) -> Self {
        Self {
            reads: opening.read_queue(),
            ring: None,
            doorbell: opening.ioctl_queue(),
            wanted: 0,
            marked: None,
        }
    }

    /// Whether a record may have somewhere to go.
    pub fn any(&self) -> bool {
        self.waiting_reads() > 0 || self.ring.is_some()
    }

    /// No more reads than this are waiting.
    pub fn waiting_reads(&self) -> usize {
        self.reads.at_most()
    }

    /// Keeps a read, unless `limit` are waiting.
    #[inline(always)]
    pub fn park_read(&mut self, read: Request, limit: usize) -> Result<(), Completion> {
        if self.reads.holds(limit) {
            return Err(read.end(NtStatus::QUOTA_EXCEEDED));
        }
        self.reads.park(read)
    }

    #[inline(always)]
    pub fn take_read(&mut self) -> Option<Reply> {
        self.reads.take().map(Request::into_reply)
    }

    /// Undoes `take_read`.
    pub fn put_back(&mut self, read: Reply) -> Result<(), Completion> {
        self.reads.put_back(read.into_request())
    }

    pub fn ring(&mut self) -> Option<&mut ReceiveRing> {
        self.ring.as_mut()
    }

    /// Replaces the ring, and returns the doorbell that was waiting on the previous one.
    pub fn set_ring(&mut self, ring: Option<ReceiveRing>) -> Option<Completion> {
        let status = self.ring_status().err();
        self.ring = ring;
        self.marked = None;
        self.end_doorbell(status.unwrap_or(NtStatus::INVALID_DEVICE_STATE))
    }

    pub fn refresh_ring(&mut self) -> Result<(), NtStatus> {
        let ring = self.ring().ok_or(NtStatus::INVALID_DEVICE_STATE)?;
        Ok(ring.refresh()?)
    }

    pub fn claim_space(&mut self, record: &RecordInfo) -> Option<Space> {
        self.ring()?.claim(record.header.length)
    }

    /// If the ring could never hold the record, says so there, once.
    pub fn mark_if_too_large(&mut self, record: &Record) {
        if let Some(ring) = &mut self.ring
            && !ring.could_ever_hold(record.info.header.length)
            && self.marked != Some(record.sequence)
            && let Some(space) = ring.claim(0)
            && let Ok(entry) = space.mark_too_large(&record.info)
        {
            entry.publish(Some(ring));
            self.marked = Some(record.sequence);
        }
    }

    /// Keeps a doorbell. Returns those that end at once: the previous one, and this if it cannot wait.
    pub fn park_doorbell(&mut self, request: Request, wanted: u32) -> [Option<Completion>; 2] {
        let previous = self.end_doorbell(NtStatus::CANCELLED);
        self.wanted = wanted;
        // `due_doorbell` reports a failure.
        let _ = self.refresh_ring();
        [previous, self.doorbell.park(request).err()]
    }

    /// Whether [`due_doorbell`](Self::due_doorbell) has nothing to do, just after a push into the ring.
    #[inline(always)]
    pub fn keeps_doorbell_waiting(&self) -> bool {
        self.ring.as_ref().is_some_and(|ring| {
            !ring.shows_backlog() && (ring.unread() < self.wanted || self.doorbell.at_most() == 0)
        })
    }

    /// Returns the waiting doorbell if its wait is over. `is_moving` says that the backlog has yet
    /// to be offered to the ring.
    pub fn due_doorbell(&mut self, backlog_waits: bool, is_moving: bool) -> Option<Completion> {
        let status = self.ring_status();
        if let Some(ring) = &mut self.ring {
            ring.show_backlog(backlog_waits);
            let stuck = backlog_waits && !is_moving && !ring.is_filling();
            if status.is_ok() && !stuck && ring.unread() < self.wanted {
                return None;
            }
        }
        self.end_doorbell(status.err().unwrap_or(NtStatus::SUCCESS))
    }

    fn end_doorbell(&mut self, status: NtStatus) -> Option<Completion> {
        Some(self.doorbell.take()?.end(status))
    }

    fn ring_status(&self) -> Result<(), NtStatus> {
        let ring = self.ring.as_ref().ok_or(NtStatus::INVALID_DEVICE_STATE)?;
        Ok(ring.check()?)
    }
}
