//! Registered buffers, and the rings that live in them.
//!
//! A ring is a [`Control`] block and then its data, a circle of bytes. Each entry is a [`Prefix`],
//! a record's [`Header`] and `length` bytes, padded to a multiple of 8. An entry may wrap around
//! the end. The ring is empty when the two offsets are equal, so 8 bytes always stay free.
//!
//! Each side stores its [`Cursor`] as one 64-bit word with release ordering, and loads the
//! other's with acquire ordering. The client produces on the send ring and consumes from the
//! receive ring. The driver looks at the send ring only in a [`Doorbell`].
//!
//! A record goes to a waiting read if there is one, else into the receive ring. If the ring is
//! full it waits in the backlog, in order, until the next doorbell or the next arrival.

use crate::record::Header;
use crate::{NtStatus, Query};

/// The size of a [`Control`] block.
pub const CONTROL_SIZE: usize = size_of::<Control>();
/// The size of an entry with no data.
pub const ENTRY_HEADER_SIZE: usize = size_of::<Prefix>() + size_of::<Header>();
/// The smallest ring, with its control block.
pub const MIN_RING_SIZE: u32 = 512;
/// The most buffers that one handle can register.
pub const MAX_BUFFERS: usize = 64;

plain! {
    /// Pins a writable range of the caller's memory, of any alignment. No flags are defined.
    ///
    /// The pages are released by [`DeregisterBuffer`], on close, or when the process exits.
    /// An empty or wrapping range gives `INVALID_PARAMETER`, one that cannot be written
    /// `ACCESS_VIOLATION`, and one past a limit, or of 4 GiB or more, `QUOTA_EXCEEDED`.
    pub struct RegisterBuffer {
        pub query: Query,
        pub address: u64,
        pub length: u64,
    }

    /// Releases a buffer, and detaches any rings in it. An unknown id gives `NOT_FOUND`.
    pub struct DeregisterBuffer {
        pub query: Query,
        pub buffer: u64,
    }

    /// Lays the handle's two rings in one of its buffers, and zeroes their control blocks.
    ///
    /// The rings must not overlap. Each one's address and size, which includes the control block,
    /// must be multiples of 8. A handle that has working rings gives `INVALID_DEVICE_STATE`.
    pub struct AttachRings {
        pub query: Query,
        pub buffer: u64,
        pub send_offset: u32,
        pub send_size: u32,
        pub receive_offset: u32,
        pub receive_size: u32,
    }

    /// Submits every queued send, moves the backlog into the receive ring, and may wait.
    ///
    /// A send that fails, however it fails, yields a record. If not even that is possible the
    /// doorbell stops at that entry, leaves it queued, and gives a write's status for it:
    /// `QUOTA_EXCEEDED` or `NO_MEMORY`. With no rings it gives `INVALID_DEVICE_STATE`, and with
    /// corrupt ones `DATA_ERROR`.
    pub struct Doorbell {
        pub query: Query,
        /// If not 0, the doorbell pends until this many entries are unread, or until the ring can
        /// take no more. `CancelIoEx` ends the wait with `CANCELLED`, and so does a later doorbell
        /// that waits. The `CANCEL` ioctl does not.
        pub wait_for: u32,
        pub reserved: u32,
    }

    /// How far one side has got.
    #[repr(align(8))]
    pub struct Cursor {
        /// Into the data: a multiple of 8, and less than the data's size.
        pub offset: u32,
        /// The entries passed so far. It wraps.
        pub entries: u32,
    }

    /// The start of a ring. The two cursors are a cache line apart.
    pub struct Control {
        pub producer: Cursor,
        /// Written by the driver: `DATA_ERROR` once it has shut the rings down.
        pub status: NtStatus,
        /// Written by the driver, in the receive ring: not 0 while records wait in the backlog.
        pub backlog: u32,
        pub reserved: [u64; 6],
        pub consumer: Cursor,
        pub reserved_too: [u64; 7],
    }

    /// The start of an entry.
    pub struct Prefix {
        /// The sender's own. It comes back with the response or the failure, and is otherwise 0.
        pub context: u64,
        /// 0 in the send ring.
        pub flags: u32,
        pub reserved: u32,
    }
}

impl Prefix {
    /// The record is too large for the ring, so this entry has no data, whatever its header's
    /// `length`. The record stays first in the backlog, and holds up the rest, until it is read.
    pub const TOO_LARGE: u32 = 1;
    /// The record is the response to a send, or its failure, so `context` is that send's.
    pub const OUTCOME: u32 = 2;
}

impl Cursor {
    pub const fn from_bits(bits: u64) -> Self {
        Self {
            offset: bits as u32,
            entries: (bits >> 32) as u32,
        }
    }

    pub const fn to_bits(self) -> u64 {
        (self.entries as u64) << 32 | self.offset as u64
    }
}

/// The bytes that an entry with `length` bytes of data takes.
pub const fn entry_size(length: u32) -> u64 {
    (ENTRY_HEADER_SIZE as u64 + length as u64 + 7) & !7
}

/// The arithmetic of one ring. Its results mean something for offsets that it [holds](Self::holds).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Geometry {
    capacity: u32,
}

impl Geometry {
    /// For a ring of `size` bytes, control block included, if that is a valid size.
    pub const fn new(size: u32) -> Option<Self> {
        if size < MIN_RING_SIZE || !size.is_multiple_of(8) {
            return None;
        }
        Some(Self {
            capacity: size - CONTROL_SIZE as u32,
        })
    }

    /// The size of the data.
    pub const fn capacity(self) -> u32 {
        self.capacity
    }

    /// The largest entry, which an empty ring takes.
    pub const fn max_entry(self) -> u32 {
        self.capacity - 8
    }

    /// Whether a cursor may have this offset.
    pub const fn holds(self, offset: u32) -> bool {
        offset < self.capacity && offset.is_multiple_of(8)
    }

    /// The bytes produced and not yet consumed.
    pub const fn used(self, producer: u32, consumer: u32) -> u32 {
        if producer >= consumer {
            producer - consumer
        } else {
            self.capacity - (consumer - producer)
        }
    }

    /// The bytes that the producer may fill.
    pub const fn free(self, producer: u32, consumer: u32) -> u32 {
        self.max_entry() - self.used(producer, consumer)
    }

    /// The offset `bytes` further on, where `bytes` is at most the capacity.
    pub const fn advance(self, offset: u32, bytes: u32) -> u32 {
        let to_end = self.capacity - offset;
        if bytes < to_end {
            offset + bytes
        } else {
            bytes - to_end
        }
    }

    /// The cursor after an entry of `size` bytes.
    pub const fn step(self, cursor: Cursor, size: u32) -> Cursor {
        Cursor {
            offset: self.advance(cursor.offset, size),
            entries: cursor.entries.wrapping_add(1),
        }
    }
}
