//! What InfiniBand management datagrams contain, and how it is written down.

pub mod attributes;
pub mod link;
pub mod names;
pub mod records;
mod route;
pub mod smp;
pub mod summary;

use std::fmt::{self, Write};

pub use route::Route;
use serde::{Serialize, Serializer};
use winmad_client::RmppMessage;
use winmad_client::mad::MadHeader;

/// Fields in network order. Like indexing, these panic past the end, so check the length first.
pub trait Fields {
    fn array<const N: usize>(&self, offset: usize) -> [u8; N];

    fn u16(&self, offset: usize) -> u16 {
        u16::from_be_bytes(self.array(offset))
    }

    fn u32(&self, offset: usize) -> u32 {
        u32::from_be_bytes(self.array(offset))
    }

    fn u64(&self, offset: usize) -> u64 {
        u64::from_be_bytes(self.array(offset))
    }
}

impl Fields for [u8] {
    fn array<const N: usize>(&self, offset: usize) -> [u8; N] {
        *self[offset..]
            .first_chunk()
            .expect("the field is in bounds")
    }
}

/// A number that is written in hexadecimal at its full width, and in JSON as that string.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Hex<T>(pub T);

/// A string in JSON too, since many readers would round a number of 64 bits.
pub type Guid = Hex<u64>;

impl<T: fmt::LowerHex> fmt::Display for Hex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "0x{:0digits$x}", self.0, digits = 2 * size_of::<T>())
    }
}

impl<T: fmt::LowerHex> Serialize for Hex<T> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

/// Where a class's data starts, after all its headers.
pub fn data_offset(class: u8) -> usize {
    match class {
        0x01 | 0x81 | 0x04..=0x06 | 0x21 => 64,
        _ => RmppMessage::header_size(class).unwrap_or(size_of::<MadHeader>()),
    }
}

/// Two hexadecimal digits for each byte.
pub fn hex_string(bytes: &[u8]) -> String {
    let mut text = String::with_capacity(2 * bytes.len());
    for byte in bytes {
        write!(text, "{byte:02x}").expect("a string takes any write");
    }
    text
}
