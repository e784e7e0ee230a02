//! The ways in which records leave a handle: its waiting reads, and its receive ring.

use crate::books::record::{Label, Parcel, Record};
use crate::kernel::pool::copy_prefix;
use crate::kernel::request::{Opening, Request, Unqueued, WaitQueue};
use crate::rings::{ReceiveRing, Space};
use winmad_abi::{NtStatus, record::HEADER_SIZE};
use zerocopy::IntoBytes;

/// A read whose buffer has room for at least a header.
pub struct Read(pub Request);

impl Read {
    pub fn new(mut request: Request) -> Result<Self, Unqueued> {
        match request.map_output(HEADER_SIZE) {
            Ok(()) => Ok(Self(request)),
            Err(status) => Err(Unqueued(request, status)),
        }
    }

    pub fn fits(&mut self, label: &Label) -> bool {
        HEADER_SIZE + label.header.length as usize <= self.0.output().len()
    }

    /// For a parcel that fits.
    pub fn fill(mut self, parcel: &Parcel<'_>) -> Filled {
        let data = copy_prefix(self.0.output(), parcel.label.header.as_bytes());
        copy_prefix(copy_prefix(data, parcel.parts[0]), parcel.parts[1]);
        Filled(
            self.0,
            NtStatus::SUCCESS,
            HEADER_SIZE + parcel.label.header.length as usize,
        )
    }

    /// Tells the client how much room the record needs.
    pub fn peek(mut self, label: &Label) -> Filled {
        copy_prefix(self.0.output(), label.header.as_bytes());
        Filled(self.0, NtStatus::MORE_ENTRIES, HEADER_SIZE)
    }
}

/// A read to be completed once no spin lock is held.
#[must_use = "a request must be completed"]
pub struct Filled(Request, NtStatus, usize);

impl Filled {
    pub fn complete(self) {
        self.0.complete(self.1, self.2);
    }
}

/// Dropping it cancels whatever waits, and needs passive level.
pub struct Outlets {
    pub reads: WaitQueue,
    pub ring: Option<ReceiveRing>,
    /// It holds one request at most.
    doorbell: WaitQueue,
    /// The unread entries that the doorbell waits for.
    wanted: u32,
    /// The sequence of the last record that the ring said was too large for it.
    marked: Option<u64>,
}

impl Outlets {
    pub fn new(opening: Opening<'_>) -> Result<Self, NtStatus> {
        Ok(Self {
            reads: WaitQueue::new(opening)?,
            ring: None,
            doorbell: WaitQueue::new(opening)?,
            wanted: 0,
            marked: None,
        })
    }

    pub fn take_read(&mut self) -> Option<Read> {
        self.reads.take().map(Read)
    }

    /// Returns the doorbell that was waiting on the previous ring.
    pub fn set_ring(&mut self, ring: Option<ReceiveRing>) -> Option<Unqueued> {
        let status = self
            .ring_status()
            .err()
            .unwrap_or(NtStatus::INVALID_DEVICE_STATE);
        (self.ring, self.marked) = (ring, None);
        self.doorbell
            .take()
            .map(|request| Unqueued(request, status))
    }

    pub fn refresh_ring(&mut self) -> Result<(), NtStatus> {
        self.ring
            .as_mut()
            .ok_or(NtStatus::INVALID_DEVICE_STATE)?
            .refresh()
    }

    pub fn claim_space(&mut self, label: &Label) -> Option<Space> {
        self.ring.as_mut()?.claim(label.header.length)
    }

    /// If the ring could never hold the record, says so there, once.
    pub fn mark_if_too_large(&mut self, record: &Record) {
        if let Some(ring) = &mut self.ring
            && !ring.could_ever_hold(record.label.header.length)
            && self.marked != Some(record.sequence)
            && let Some(space) = ring.claim(0)
        {
            space.mark_too_large(&record.label);
            space.publish(Some(ring));
            self.marked = Some(record.sequence);
        }
    }

    /// Returns the requests that end at once: the previous doorbell, and this one if it cannot wait.
    pub fn park_doorbell(&mut self, request: Request, wanted: u32) -> [Option<Unqueued>; 2] {
        let previous = self
            .doorbell
            .take()
            .map(|request| Unqueued(request, NtStatus::CANCELLED));
        self.wanted = wanted;
        // `due_doorbell` reports a failure.
        let _ = self.refresh_ring();
        [previous, self.doorbell.park(request).err()]
    }

    /// For when no more records can move. Returns the waiting doorbell, if its wait is over.
    pub fn due_doorbell(&mut self, backlog_waits: bool) -> Option<Unqueued> {
        let status = self.ring_status();
        if let Some(ring) = &mut self.ring {
            ring.show_backlog(backlog_waits);
            let stuck = backlog_waits && !ring.is_filling();
            if status.is_ok() && !stuck && ring.unread() < self.wanted {
                return None;
            }
        }
        self.doorbell
            .take()
            .map(|request| Unqueued(request, status.err().unwrap_or(NtStatus::SUCCESS)))
    }

    fn ring_status(&self) -> Result<(), NtStatus> {
        self.ring
            .as_ref()
            .ok_or(NtStatus::INVALID_DEVICE_STATE)?
            .rings
            .check()
    }
}
