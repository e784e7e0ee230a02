//! Checking what a client sends, once, at the edge.

use crate::kernel::pool::{NoMemory, OutOfRange, copy_from};
use winmad_abi::mad::{self, MadHeader, class};
use winmad_abi::record::{Address, HEADER_SIZE, Header, Status};
use winmad_abi::{NtStatus, ring::Prefix};
use zerocopy::{FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, transmute_mut};

/// The first 256 bytes of a message.
#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Head {
    common: MadHeader,
    rest: [u8; mad::SIZE - size_of::<MadHeader>()],
}

/// Why a send did not reach the engine.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror_no_std::Error)]
pub enum SendError {
    #[error("the message is shorter than a MAD's header")]
    TooShort,
    #[error("no agent has this id")]
    UnknownAgent,
    #[error("an index is out of range, or an RMPP message is shorter than its header")]
    Malformed,
    #[error("the message is longer than a MAD, and is not segmented")]
    Oversized,
    #[error("a limit was reached")]
    OverLimit,
    #[error("{0}")]
    NoMemory(#[from] NoMemory),
    #[error("{0}")]
    Unreadable(#[from] OutOfRange),
    #[error("the adapter is asleep or stopped")]
    AdapterDown,
    #[error("the adapter was removed")]
    AdapterRemoved,
    #[error("the address has no GRH, and either its LID is 0 or the port is a RoCE port")]
    BadAddress,
    #[error("a send with this TID is outstanding")]
    DuplicateTid,
}

impl SendError {
    /// The status with which a write fails. `None` if it succeeds and yields a record: OpenSM
    /// overlooks a failed write and would wait for ever, so whatever can befall a correct one is a record.
    pub fn write_status(self) -> Option<NtStatus> {
        match self {
            Self::TooShort | Self::Unreadable(_) => Some(NtStatus::BUFFER_TOO_SMALL),
            Self::UnknownAgent | Self::AdapterRemoved => Some(NtStatus::NOT_FOUND),
            Self::Malformed | Self::DuplicateTid => Some(NtStatus::INVALID_PARAMETER),
            Self::BadAddress => Some(NtStatus::UNSUCCESSFUL),
            Self::Oversized | Self::OverLimit | Self::NoMemory(_) | Self::AdapterDown => None,
        }
    }

    pub fn record_status(self) -> Status {
        match self {
            Self::TooShort
            | Self::UnknownAgent
            | Self::Malformed
            | Self::Oversized
            | Self::DuplicateTid
            | Self::Unreadable(_) => Status::INVALID,
            Self::OverLimit | Self::NoMemory(_) => Status::OVER_LIMIT,
            Self::AdapterDown | Self::AdapterRemoved => Status::ADAPTER_GONE,
            Self::BadAddress => Status::INVALID_ROUTE,
        }
    }
}

/// Where a message that is being sent lies: in a write's buffer, or in a ring.
pub trait Source {
    /// Fills `to` with the bytes from `offset` on. The caller keeps within the header's length.
    fn read_at(&self, offset: usize, to: &mut [u8]) -> Result<(), OutOfRange>;
}

impl Source for &[u8] {
    fn read_at(&self, offset: usize, to: &mut [u8]) -> Result<(), OutOfRange> {
        copy_from(self, offset, to)
    }
}

/// The driver's own copy of what decides how a message is sent. It is laid out as a ring's entry.
#[derive(FromBytes, IntoBytes, KnownLayout)]
#[repr(C)]
pub struct Outgoing {
    pub prefix: Prefix,
    /// As a failure record shows it, with the whole message's length.
    pub header: Header,
    head: [u8; mad::SIZE],
}

impl Outgoing {
    /// Room for one write, or for one entry after another.
    pub fn empty() -> Self {
        Self::new_zeroed()
    }

    /// Copies the start of a write's input, and returns its message. It must still be [empty](Self::empty).
    #[inline(always)]
    pub fn load_write<'a>(&mut self, input: &'a [u8]) -> Result<&'a [u8], OutOfRange> {
        let message = input.get(HEADER_SIZE..).ok_or(OutOfRange)?;
        let room = &mut self.as_mut_bytes()[size_of::<Prefix>()..];
        let length = input.len().min(room.len());
        room[..length].copy_from_slice(&input[..length]);
        self.header.length = message.len() as u32;
        keep_native_form(&mut self.header.address);
        Ok(message)
    }

    /// Has `read` copy the start of a ring's entry, which is the first in `queued` bytes.
    #[inline(always)]
    pub fn load_entry(
        &mut self,
        queued: usize,
        read: impl FnOnce(&mut [u8]) -> Result<(), OutOfRange>,
    ) -> Result<(), OutOfRange> {
        let room = self.as_mut_bytes();
        let length = queued.min(room.len());
        read(&mut room[..length])?;
        let message = self.header.length as usize;
        if message < mad::SIZE {
            self.head[message..].fill(0);
        }
        keep_native_form(&mut self.header.address);
        Ok(())
    }

    /// The message's first 256 bytes, or all of a shorter one.
    pub fn head(&self) -> &[u8] {
        &self.head[..mad::SIZE.min(self.header.length as usize)]
    }

    /// The same, padded with zeros.
    pub fn padded_head(&self) -> &[u8; mad::SIZE] {
        &self.head
    }

    /// Zeroes the half of the TID by which IBAL routes a response, for records that are not to show it.
    #[inline(always)]
    pub fn drop_high_half(&mut self) {
        let Head { common, .. } = transmute_mut!(&mut self.head);
        unstamp(common);
    }

    pub fn check(&self) -> Result<(), SendError> {
        if (self.header.length as usize) < size_of::<MadHeader>() {
            return Err(SendError::TooShort);
        }
        Ok(())
    }
}

/// Whether IBAL puts the sending service's number in the high half of the TID.
#[inline(always)]
pub fn is_stamped(header: &MadHeader) -> bool {
    !header.is_response() && header.class != class::COMMUNICATION
}

/// Zeroes the half of a TID that IBAL is to stamp, if there is one.
#[inline(always)]
pub fn unstamp(header: &mut MadHeader) {
    if is_stamped(header) {
        header.tid &= u64::from(u32::MAX);
    }
}

/// Makes a written address what a read would return.
#[inline(always)]
fn keep_native_form(address: &mut Address) {
    if address.grh_valid == 0 {
        address.version_class_flow = 0.into();
        address.hop_limit = 0;
        address.gid_index = 0;
        address.gid = [0; _];
    } else {
        address.version_class_flow = address.grh_word().into();
    }
    address.traffic_class = 0;
    address.reserved = 0;
    address.static_rate = 0;
}
