//! The producer of a handle's receive ring.

use super::record::{Kind, RecordInfo, RecordRef};
use super::rings::{Corrupt, Ring, Rings};
use crate::kernel::{pool::OutOfRange, shared::Shared};
use winmad_abi::record::Header;
use winmad_abi::ring::{Cursor, Prefix, entry_size};
use zerocopy::{Immutable, IntoBytes};

pub struct ReceiveRing {
    rings: Shared<Rings>,
    produced: Cursor,
    /// The client's cursor, when last checked.
    consumed: Cursor,
    /// A [`Space`] is out, and nothing may overtake it.
    filling: bool,
    shows_backlog: bool,
}

/// Room for the ring's next entry.
#[must_use = "the ring is held up until its entry is published"]
pub struct Space {
    rings: Shared<Rings>,
    offset: u32,
    after: Cursor,
}

/// An entry that is written, and that the client cannot see yet.
#[must_use = "the ring is held up until its entry is published"]
pub struct Entry(Space);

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

    pub fn check(&self) -> Result<(), Corrupt> {
        self.rings.check()
    }

    /// Looks at how far the client has read. It may neither go back nor pass the producer.
    #[inline(always)]
    pub fn refresh(&mut self) -> Result<(), Corrupt> {
        let consumed = self.rings.received()?;
        if consumed.to_bits() == self.consumed.to_bits() {
            return Ok(());
        }
        let geometry = self.rings.receive().geometry();
        let used = |consumed: Cursor| geometry.used(self.produced.offset, consumed.offset);
        if used(consumed) > used(self.consumed) {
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
        entry_size(length) <= self.rings.receive().geometry().max_entry().into()
    }

    pub fn shows_backlog(&self) -> bool {
        self.shows_backlog
    }

    /// Writes and publishes a light record, and returns whether it could.
    #[inline(always)]
    pub fn push<'a>(&mut self, record: impl Fn() -> RecordRef<'a>) -> bool {
        let Some(after) = self.cursor_after(record().info.header.length) else {
            return false;
        };
        let (ring, offset) = (self.rings.receive(), self.produced.offset);
        let written = if after.offset > offset {
            write_parts(
                offset,
                &record(),
                #[inline(always)]
                |offset, part| ring.write_before_end(offset, part),
            )
        } else {
            write_entry(ring, offset, &record())
        };
        if self.rings.checked(written).is_err() {
            return false;
        }
        ring.set_producer(after);
        self.produced = after;
        true
    }

    /// Takes room for an entry with that much data, if there is any.
    pub fn claim(&mut self, length: u32) -> Option<Space> {
        let after = self.cursor_after(length)?;
        self.filling = true;
        Some(Space {
            rings: self.rings.clone(),
            offset: self.produced.offset,
            after,
        })
    }

    /// Where the producer would be after an entry with that much data, if that can be written now.
    #[inline(always)]
    fn cursor_after(&mut self, length: u32) -> Option<Cursor> {
        if self.filling || self.refresh().is_err() {
            return None;
        }
        let (geometry, size) = (self.rings.receive().geometry(), entry_size(length));
        let free = geometry.free(self.produced.offset, self.consumed.offset);
        if size > free.into() {
            return None;
        }
        Some(geometry.step(self.produced, size as u32))
    }

    /// Tells the client whether records wait in the backlog.
    pub fn show_backlog(&mut self, waiting: bool) {
        if self.shows_backlog != waiting {
            self.rings.receive().set_backlog(waiting);
            self.shows_backlog = waiting;
        }
    }
}

impl Space {
    pub fn fill(self, record: &RecordRef<'_>) -> Result<Entry, Corrupt> {
        self.rings
            .checked(write_entry(self.rings.receive(), self.offset, record))?;
        Ok(Entry(self))
    }

    /// Tells the client to fetch this record with a read.
    pub fn mark_too_large(self, record: &RecordInfo) -> Result<Entry, Corrupt> {
        let header = EntryHeader::new(record, Prefix::TOO_LARGE);
        let written = self.rings.receive().write(self.offset, header.as_bytes());
        self.rings.checked(written)?;
        Ok(Entry(self))
    }
}

#[cold]
fn write_entry(ring: &Ring, offset: u32, record: &RecordRef<'_>) -> Result<(), OutOfRange> {
    write_parts(offset, record, |offset, part| ring.write(offset, part))
}

/// Gives `write` an entry's header and then its data, each at the offset that the last call returned.
#[inline(always)]
fn write_parts(
    offset: u32,
    record: &RecordRef<'_>,
    write: impl Fn(u32, &[u8]) -> Result<u32, OutOfRange>,
) -> Result<(), OutOfRange> {
    let mut offset = write(offset, EntryHeader::new(&record.info, 0).as_bytes())?;
    record.copy_out(
        #[inline(always)]
        |part| write(offset, part).map(|next| offset = next),
    )
}

#[derive(IntoBytes, Immutable)]
#[repr(C)]
struct EntryHeader(Prefix, Header);

impl EntryHeader {
    #[inline(always)]
    fn new(record: &RecordInfo, mut flags: u32) -> Self {
        if record.kind == Kind::Outcome {
            flags |= Prefix::OUTCOME;
        }
        let prefix = Prefix {
            context: record.context,
            flags,
            reserved: 0,
        };
        Self(prefix, record.header)
    }
}

impl Entry {
    /// Shows the entry to the client, even if its ring was detached while it was being filled.
    pub fn publish(self, attached: Option<&mut ReceiveRing>) {
        let Space { rings, after, .. } = self.0;
        // New rings may already lie in the place of corrupt ones.
        if rings.check().is_err() {
            return;
        }
        rings.receive().set_producer(after);
        if let Some(ring) = attached.filter(|ring| ring.rings.is(&rings)) {
            ring.produced = after;
            ring.filling = false;
        }
    }
}
