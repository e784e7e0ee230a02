//! Cutting a byte stream into messages.

use std::{fmt, io};

use zerocopy::little_endian::{U32, U64};
use zerocopy::{FromBytes, Immutable, IntoBytes};

/// The size of the fixed part of every message.
pub const HEADER_SIZE: usize = size_of::<Header>();

/// The most that one message can carry: well above the driver's own limit, so that the driver is
/// the one to refuse.
pub const MAX_PAYLOAD: usize = 1 << 30;

/// What a [`FrameBuffer`] holds between large messages.
const RESTING_SIZE: usize = 32 << 10;

#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub(crate) struct Header {
    pub kind: U32,
    pub length: U32,
    pub tag: U64,
    pub code: U32,
    pub arguments: [U64; 2],
}

impl Header {
    pub fn encode(
        kind: u32,
        tag: u64,
        code: u32,
        arguments: [u64; 2],
        payload: &[u8],
    ) -> Result<[u8; HEADER_SIZE], Malformed> {
        if payload.len() > MAX_PAYLOAD {
            return Err(Malformed::TooLarge(payload.len() as u64));
        }
        Ok(zerocopy::transmute!(Self {
            kind: kind.into(),
            length: (payload.len() as u32).into(),
            tag: tag.into(),
            code: code.into(),
            arguments: arguments.map(U64::new),
        }))
    }
}

/// One whole message, not yet decoded.
#[derive(Clone, Copy, Debug)]
pub struct Frame<'a> {
    pub(crate) header: Header,
    pub(crate) payload: &'a [u8],
}

/// Collects bytes as they arrive and hands out whole messages.
///
/// Call [`next_frame`](Self::next_frame) until it gives `None`, read into [`space`](Self::space),
/// report the count with [`filled`](Self::filled), and repeat.
#[derive(Default)]
pub struct FrameBuffer {
    bytes: Vec<u8>,
    start: usize,
    end: usize,
}

impl FrameBuffer {
    /// Takes the oldest message, if all of it has arrived.
    pub fn next_frame(&mut self) -> Result<Option<Frame<'_>>, Malformed> {
        let Some(header) = self.header() else {
            return Ok(None);
        };
        let length = header.length.get() as usize;
        if length > MAX_PAYLOAD {
            return Err(Malformed::TooLarge(length as u64));
        }
        let Some(payload) = self.bytes[self.start + HEADER_SIZE..self.end].get(..length) else {
            return Ok(None);
        };
        self.start += HEADER_SIZE + length;
        Ok(Some(Frame { header, payload }))
    }

    /// Room for the next read: at least enough for the rest of the message that has begun.
    pub fn space(&mut self) -> &mut [u8] {
        let announced = self
            .header()
            .map_or(0, |header| header.length.get() as usize);
        let held = self.end - self.start;
        let size = (HEADER_SIZE + announced.min(MAX_PAYLOAD))
            .max(RESTING_SIZE)
            .max(held + 1);
        if size != self.bytes.len() {
            let mut resized = vec![0; size];
            resized[..held].copy_from_slice(&self.bytes[self.start..self.end]);
            self.bytes = resized;
        } else if self.start != 0 {
            self.bytes.copy_within(self.start..self.end, 0);
        }
        (self.start, self.end) = (0, held);
        &mut self.bytes[held..]
    }

    /// Records that `count` bytes were read into [`space`](Self::space).
    pub fn filled(&mut self, count: usize) {
        assert!(
            count <= self.bytes.len() - self.end,
            "more was read than there was room for"
        );
        self.end += count;
    }

    fn header(&self) -> Option<Header> {
        Some(
            Header::read_from_prefix(&self.bytes[self.start..self.end])
                .ok()?
                .0,
        )
    }
}

/// Why bytes are not a message. The stream cannot be trusted afterwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Malformed {
    /// No message of this kind is expected.
    Kind(u32),
    /// A length is beyond the protocol's limit.
    TooLarge(u64),
    /// The peer speaks this other version.
    Version(u32),
}

impl fmt::Display for Malformed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Kind(kind) => write!(f, "unexpected message of kind {kind}"),
            Self::TooLarge(length) => {
                write!(f, "{length} bytes are more than one request can carry")
            }
            Self::Version(version) => write!(
                f,
                "the peer speaks version {version} of the simulator's protocol, not {}; use programs from one release",
                crate::VERSION
            ),
        }
    }
}

impl std::error::Error for Malformed {}

impl From<Malformed> for io::Error {
    fn from(error: Malformed) -> Self {
        Self::new(io::ErrorKind::InvalidData, error)
    }
}
