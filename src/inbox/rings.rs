//! The memory of a handle's two rings.
//!
//! The driver keeps its own cursors, and only publishes them. It loads each of the client's cursors
//! and lengths once, and checks the copy. One that fails the check shuts both rings down.

use crate::kernel::pool::OutOfRange;
use crate::kernel::{pinned::Pinned, revocable::OwnedGuard, shared::Shared, window::Window};
use core::mem::offset_of;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use winmad_abi::NtStatus;
use winmad_abi::ring::{AttachRings, CONTROL_SIZE, Control, Cursor, Geometry};

#[derive(Clone, Copy, Debug, thiserror_no_std::Error)]
#[error("the rings are corrupt, and are shut down")]
pub struct Corrupt;

impl From<Corrupt> for NtStatus {
    fn from(_: Corrupt) -> Self {
        Self::DATA_ERROR
    }
}

const PRODUCER: usize = offset_of!(Control, producer);
const CONSUMER: usize = offset_of!(Control, consumer);
const STATUS: usize = offset_of!(Control, status);
const BACKLOG: usize = offset_of!(Control, backlog);

/// The buffer cannot be released while this lives.
pub struct Rings {
    buffer: u64,
    send: Ring,
    receive: Ring,
    corrupt: AtomicBool,
}

/// One of the two rings: its control block, and then its circle.
pub struct Ring {
    window: Window<CONTROL_SIZE>,
    geometry: Geometry,
}

impl Rings {
    pub fn new(pages: OwnedGuard<Pinned>, layout: &AttachRings) -> Result<Shared<Self>, NtStatus> {
        let pages = Shared::new(pages)?;
        let ring = |offset, size| {
            Some(Ring {
                geometry: Geometry::new(size)?,
                window: Window::new(&pages, offset, size)?,
            })
        };
        let ends_before = |offset: u32, size: u32, other: u32| {
            u64::from(offset) + u64::from(size) <= other.into()
        };
        let are_apart = ends_before(layout.send_offset, layout.send_size, layout.receive_offset)
            || ends_before(
                layout.receive_offset,
                layout.receive_size,
                layout.send_offset,
            );
        let (Some(send), Some(receive), true) = (
            ring(layout.send_offset, layout.send_size),
            ring(layout.receive_offset, layout.receive_size),
            are_apart,
        ) else {
            return Err(NtStatus::INVALID_PARAMETER);
        };
        Ok(Shared::new(Self {
            buffer: layout.buffer,
            send,
            receive,
            corrupt: AtomicBool::new(false),
        })?)
    }

    /// The id of the buffer in which they lie.
    pub fn buffer(&self) -> u64 {
        self.buffer
    }

    pub fn send(&self) -> &Ring {
        &self.send
    }

    pub(super) fn receive(&self) -> &Ring {
        &self.receive
    }

    /// Zeroes both control blocks.
    pub fn clear(&self) {
        self.send.window.zero_head();
        self.receive.window.zero_head();
    }

    /// How far the client has filled the send ring.
    pub fn sent(&self) -> Result<Cursor, Corrupt> {
        self.load_cursor::<PRODUCER>(&self.send)
    }

    /// How far the client has read the receive ring.
    #[inline(always)]
    pub(super) fn received(&self) -> Result<Cursor, Corrupt> {
        self.load_cursor::<CONSUMER>(&self.receive)
    }

    pub fn check(&self) -> Result<(), Corrupt> {
        if self.corrupt.load(Relaxed) {
            return Err(Corrupt);
        }
        Ok(())
    }

    /// Shuts the rings down if an access has failed.
    #[inline(always)]
    pub fn checked<T>(&self, access: Result<T, OutOfRange>) -> Result<T, Corrupt> {
        access.map_err(|OutOfRange| self.shut_down())
    }

    /// Stops all use of both rings, and says so in each.
    #[cold]
    pub fn shut_down(&self) -> Corrupt {
        self.corrupt.store(true, Relaxed);
        for ring in [&self.send, &self.receive] {
            ring.window.store_u32::<STATUS>(NtStatus::DATA_ERROR.0);
        }
        Corrupt
    }

    #[inline(always)]
    fn load_cursor<const AT: usize>(&self, ring: &Ring) -> Result<Cursor, Corrupt> {
        self.check()?;
        let cursor = Cursor::from_bits(ring.window.load_u64::<AT>());
        if !ring.geometry.holds(cursor.offset) {
            return Err(self.shut_down());
        }
        Ok(cursor)
    }
}

impl Ring {
    pub fn geometry(&self) -> Geometry {
        self.geometry
    }

    pub(super) fn set_producer(&self, cursor: Cursor) {
        self.window.store_u64::<PRODUCER>(cursor.to_bits());
    }

    pub fn set_consumer(&self, cursor: Cursor) {
        self.window.store_u64::<CONSUMER>(cursor.to_bits());
    }

    pub(super) fn set_backlog(&self, waiting: bool) {
        self.window.store_u32::<BACKLOG>(waiting.into());
    }

    /// Fills `to` from that offset in the circle.
    #[inline(always)]
    pub fn read(&self, offset: u32, to: &mut [u8]) -> Result<(), OutOfRange> {
        match self.window.read(offset, to) {
            Ok(()) => Ok(()),
            Err(OutOfRange) => self.read_around_end(offset, to),
        }
    }

    #[cold]
    fn read_around_end(&self, offset: u32, to: &mut [u8]) -> Result<(), OutOfRange> {
        let parts = to.split_at_mut_checked(self.before_end(offset)?);
        let (before_end, wrapped) = parts.ok_or(OutOfRange)?;
        self.window.read(offset, before_end)?;
        self.window.read(0, wrapped)
    }

    /// Copies `from` to that offset in the circle, and returns the offset that follows.
    pub(super) fn write(&self, offset: u32, from: &[u8]) -> Result<u32, OutOfRange> {
        let Some((before_end, wrapped)) = from.split_at_checked(self.before_end(offset)?) else {
            return self.write_before_end(offset, from);
        };
        self.window.write(offset, before_end)?;
        self.window.write(0, wrapped)
    }

    /// As [`write`](Self::write), but it fails rather than wrap.
    #[inline(always)]
    pub(super) fn write_before_end(&self, offset: u32, from: &[u8]) -> Result<u32, OutOfRange> {
        self.window.write(offset, from)
    }

    /// The bytes from `offset` to the end of the circle.
    fn before_end(&self, offset: u32) -> Result<usize, OutOfRange> {
        let left = self.geometry.capacity().checked_sub(offset);
        Ok(left.ok_or(OutOfRange)? as usize)
    }
}
