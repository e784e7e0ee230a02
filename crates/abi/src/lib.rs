//! What programs and the WinMad driver say to each other.
//!
//! Every structure is free of padding and the same for 32-bit and 64-bit callers. Fields in
//! network order have a [`be`] type; the rest are in host order. `include/wm_ioctl.h` is the same
//! contract in C.
//!
//! A structure that begins with `size` and `flags` is *sized*: see [`read_sized`].

#![no_std]
#![forbid(unsafe_code)]

#[macro_use]
mod code;

pub mod adapters;
pub mod agents;
pub mod ioctl;
pub mod log;
pub mod mad;
pub mod notice;
pub mod parameters;
pub mod record;
pub mod register;
pub mod ring;
mod sized;
mod status;

pub use sized::{Query, ReportHeader, read_sized};
pub use status::NtStatus;

/// Integers in network order.
pub mod be {
    pub use zerocopy::network_endian::{U16, U32, U64};
}

/// The path that a Windows program opens.
pub const DEVICE_PATH: &str = r"\\.\WinMad";
