//! The driver's end of a handle's two rings.
//!
//! The driver keeps its own cursors, and only publishes them. It loads each of the client's cursors
//! and lengths once, and checks the copy. One that fails the check shuts both rings down.

use crate::books::message::Outgoing;
use crate::books::record::{Kind, Label, Parcel};
use crate::kernel::{pinned::Pinned, revocable::Lease, shared::Shared};
use core::mem::offset_of;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use winmad_abi::ring::{
    AttachRings, CONTROL_SIZE, Control, Cursor, ENTRY_HEADER_SIZE, Geometry, Prefix, entry_size,
};
use winmad_abi::{NtStatus, mad, record::Header};
use zerocopy::{FromBytes, Immutable, IntoBytes};

const PRODUCER: usize = offset_of!(Control, producer);
const CONSUMER: usize = offset_of!(Control, consumer);

#[derive(Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
struct EntryHeader {
    prefix: Prefix,
    header: Header,
}

/// Where one ring lies in the buffer.
#[derive(Clone, Copy)]
struct Ring {
    start: usize,
    geometry: Geometry,
}

/// The buffer cannot be released while this lives.
pub struct Rings {
    pub buffer: u64,
    pages: Lease<Pinned>,
    send: Ring,
    receive: Ring,
    corrupt: AtomicBool,
}

impl Rings {
    pub fn new(pages: Lease<Pinned>, layout: &AttachRings) -> Result<Shared<Self>, NtStatus> {
        let place = |offset: u32, size: u32| {
            let geometry =
                Geometry::new(size).filter(|_| pages.has_aligned(offset as usize, size as usize));
            let ring = Ring {
                start: offset as usize,
                geometry: geometry.ok_or(NtStatus::INVALID_PARAMETER)?,
            };
            Ok::<_, NtStatus>((ring, ring.start + size as usize))
        };
        let (send, send_end) = place(layout.send_offset, layout.send_size)?;
        let (receive, receive_end) = place(layout.receive_offset, layout.receive_size)?;
        if send.start < receive_end && receive.start < send_end {
            return Err(NtStatus::INVALID_PARAMETER);
        }
        Ok(Shared::new(Self {
            buffer: layout.buffer,
            pages,
            send,
            receive,
            corrupt: AtomicBool::new(false),
        })?)
    }

    pub fn clear(&self) {
        for ring in [self.send, self.receive] {
            self.pages.write(ring.start, &[0; CONTROL_SIZE]);
        }
    }

    pub fn check(&self) -> Result<(), NtStatus> {
        if self.corrupt.load(Relaxed) {
            Err(NtStatus::DATA_ERROR)
        } else {
            Ok(())
        }
    }

    fn shut_down(&self) -> NtStatus {
        self.corrupt.store(true, Relaxed);
        for ring in [self.send, self.receive] {
            self.pages.store(
                ring.start + offset_of!(Control, status),
                NtStatus::DATA_ERROR,
            );
        }
        NtStatus::DATA_ERROR
    }

    fn load_cursor(&self, ring: Ring, which: usize) -> Result<Cursor, NtStatus> {
        self.check()?;
        let cursor = Cursor::from_bits(self.pages.load(ring.start + which));
        if ring.geometry.holds(cursor.offset) {
            Ok(cursor)
        } else {
            Err(self.shut_down())
        }
    }

    fn read(&self, ring: Ring, offset: u32, to: &mut [u8]) {
        let (before_end, wrapped) =
            to.split_at_mut(to.len().min((ring.geometry.capacity() - offset) as usize));
        self.pages
            .read(ring.start + CONTROL_SIZE + offset as usize, before_end);
        if !wrapped.is_empty() {
            self.pages.read(ring.start + CONTROL_SIZE, wrapped);
        }
    }

    /// Returns the offset that follows.
    fn write(&self, ring: Ring, offset: u32, from: &[u8]) -> u32 {
        let (before_end, wrapped) =
            from.split_at(from.len().min((ring.geometry.capacity() - offset) as usize));
        self.pages
            .write(ring.start + CONTROL_SIZE + offset as usize, before_end);
        if !wrapped.is_empty() {
            self.pages.write(ring.start + CONTROL_SIZE, wrapped);
        }
        ring.geometry.advance(offset, from.len() as u32)
    }
}

/// The consumer of the send ring.
pub struct SendRing {
    pub rings: Shared<Rings>,
    consumed: Cursor,
}

impl SendRing {
    pub fn new(rings: Shared<Rings>) -> Self {
        Self {
            rings,
            consumed: Cursor::default(),
        }
    }

    /// Submits what is queued now, so that a client cannot keep this running. An entry for which
    /// `submit` fails stays queued. Its second argument copies out what follows the message's head.
    pub fn drain(
        &mut self,
        mut submit: impl FnMut(&Outgoing, &dyn Fn(&mut [u8])) -> Result<(), NtStatus>,
    ) -> Result<(), NtStatus> {
        let (rings, ring, geometry) = (&*self.rings, self.rings.send, self.rings.send.geometry);
        let produced = rings.load_cursor(ring, PRODUCER)?;
        while self.consumed.offset != produced.offset {
            let mut entry = EntryHeader::default();
            rings.read(ring, self.consumed.offset, entry.as_mut_bytes());
            let size = entry_size(entry.header.length);
            if entry.prefix.flags != 0
                || size > geometry.used(produced.offset, self.consumed.offset).into()
            {
                return Err(rings.shut_down());
            }
            let message = geometry.advance(self.consumed.offset, ENTRY_HEADER_SIZE as u32);
            let send = Outgoing::new(entry.header, entry.prefix.context, |head| {
                rings.read(ring, message, head)
            });
            submit(&send, &|rest| {
                rings.read(ring, geometry.advance(message, mad::SIZE as u32), rest)
            })?;
            self.consumed = geometry.step(self.consumed, size as u32);
            rings
                .pages
                .store(ring.start + CONSUMER, self.consumed.to_bits());
        }
        Ok(())
    }
}

/// The producer of the receive ring.
pub struct ReceiveRing {
    pub rings: Shared<Rings>,
    produced: Cursor,
    /// The client's cursor, when last checked.
    consumed: Cursor,
    /// A [`Space`] is out, and nothing may overtake it.
    filling: bool,
    shows_backlog: bool,
}

/// Room for the ring's next entry.
#[must_use = "the ring is held up until its space is published"]
pub struct Space {
    rings: Shared<Rings>,
    offset: u32,
    after: Cursor,
}

impl ReceiveRing {
    pub fn new(rings: Shared<Rings>) -> Self {
        Self {
            rings,
            produced: Cursor::default(),
            consumed: Cursor::default(),
            filling: false,
            shows_backlog: false,
        }
    }

    /// Looks at how far the client has read. It may neither go back nor pass the producer.
    pub fn refresh(&mut self) -> Result<(), NtStatus> {
        let (ring, produced) = (self.rings.receive, self.produced.offset);
        let consumed = self.rings.load_cursor(ring, CONSUMER)?;
        if ring.geometry.used(produced, consumed.offset)
            > ring.geometry.used(produced, self.consumed.offset)
        {
            return Err(self.rings.shut_down());
        }
        self.consumed = consumed;
        Ok(())
    }

    pub fn unread(&self) -> u32 {
        self.produced.entries.wrapping_sub(self.consumed.entries)
    }

    pub fn is_filling(&self) -> bool {
        self.filling
    }

    pub fn could_ever_hold(&self, length: u32) -> bool {
        entry_size(length) <= self.rings.receive.geometry.max_entry().into()
    }

    pub fn claim(&mut self, length: u32) -> Option<Space> {
        if self.filling || self.refresh().is_err() {
            return None;
        }
        let (geometry, size) = (self.rings.receive.geometry, entry_size(length));
        if size
            > geometry
                .free(self.produced.offset, self.consumed.offset)
                .into()
        {
            return None;
        }
        self.filling = true;
        Some(Space {
            rings: self.rings.clone(),
            offset: self.produced.offset,
            after: geometry.step(self.produced, size as u32),
        })
    }

    pub fn show_backlog(&mut self, waiting: bool) {
        if core::mem::replace(&mut self.shows_backlog, waiting) != waiting {
            self.rings.pages.store(
                self.rings.receive.start + offset_of!(Control, backlog),
                u32::from(waiting),
            );
        }
    }
}

impl Space {
    pub fn fill(&self, parcel: &Parcel<'_>) {
        let mut offset = self.write_header(&parcel.label, 0);
        for part in parcel.parts.iter().filter(|part| !part.is_empty()) {
            offset = self.rings.write(self.rings.receive, offset, part);
        }
    }

    /// Tells the client to fetch this record with a read.
    pub fn mark_too_large(&self, label: &Label) {
        self.write_header(label, Prefix::TOO_LARGE);
    }

    fn write_header(&self, label: &Label, flags: u32) -> u32 {
        let flags = if label.kind == Kind::Outcome {
            flags | Prefix::OUTCOME
        } else {
            flags
        };
        let entry = EntryHeader {
            prefix: Prefix {
                context: label.context,
                flags,
                reserved: 0,
            },
            header: label.header,
        };
        self.rings
            .write(self.rings.receive, self.offset, entry.as_bytes())
    }

    /// Shows the entry to the client, even if its ring was detached while it was being filled.
    pub fn publish(self, attached: Option<&mut ReceiveRing>) {
        if self.rings.check().is_err() {
            // New rings may already lie in their place.
            return;
        }
        self.rings
            .pages
            .store(self.rings.receive.start + PRODUCER, self.after.to_bits());
        if let Some(ring) = attached.filter(|ring| ring.rings.is(&self.rings)) {
            (ring.produced, ring.filling) = (self.after, false);
        }
    }
}
