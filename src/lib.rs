//! WinMad: a KMDF upper filter through which programs exchange InfiniBand management datagrams.
//!
//! # Who calls in
//!
//! | Caller | Level | Enters at |
//! |---|---|---|
//! | Plug and Play, power | passive | `filter` |
//! | Programs, through the control device | passive | `client` |
//! | IBAL, with a MAD or the end of a send | up to dispatch, even inside our own `send_mad` | `agent` |
//! | IBAL, with a change to a port | passive, on the thread that all its clients share | `adapter` |
//! | The kernel, as a process exits | passive | `buffers` |
//!
//! # What keeps what alive
//!
//! A filter device holds an `Adapter`, and an open handle a `Client`. An `Agent` joins one of each
//! and holds both, so an id outlives its adapter. Counted references keep only memory alive.
//! Whatever must end at a known moment (IBAL's handles, pinned pages) sits in a `Revocable`, whose
//! owner shuts out new users and waits for the current ones.
//!
//! # Locks
//!
//! The mutexes nest in this order: the registered buffers, a handle's send ring, an adapter's
//! roster. The control device's stands alone. No callback from IBAL takes a mutex. Spin locks do
//! not nest, and none is held across a call to IBAL, a completion or a large copy.
//!
//! `books` needs no kernel, and is tested on any host. All unsafe code is in `kernel` and `ibal`.

#![cfg_attr(windows, no_std)]
#![deny(unsafe_code)]

extern crate alloc;

pub mod books;
#[allow(unsafe_code)]
pub mod kernel;

#[cfg(windows)]
mod adapter;
#[cfg(windows)]
mod agent;
#[cfg(windows)]
mod buffers;
#[cfg(windows)]
mod capture;
#[cfg(windows)]
mod client;
#[cfg(windows)]
mod driver;
#[cfg(windows)]
mod filter;
#[cfg(windows)]
#[allow(unsafe_code)]
mod ibal;
#[cfg(windows)]
mod inbox;
#[cfg(windows)]
mod ioctls;
#[cfg(windows)]
mod outlets;
#[cfg(windows)]
mod port;
#[cfg(windows)]
mod registry;
#[cfg(windows)]
mod report;
#[cfg(windows)]
mod rings;
#[cfg(windows)]
mod roster;
