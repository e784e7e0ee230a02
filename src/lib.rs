//! WinMad: a KMDF upper filter through which programs exchange InfiniBand management datagrams.
//!
//! # The floors
//!
//! A module imports only from those below it. Two files know each other only inside one folder.
//!
//! | Floor | Its job |
//! |---|---|
//! | `entry` | Loading, unloading, and the names of the control device |
//! | `filter` | Plug and Play. A filter device owns an adapter |
//! | `handle` | An open handle: its requests, ioctls, reports and registered buffers |
//! | `adapter` | Ports and their events; agents and their IBAL services; the threads that drive each engine |
//! | `inbox` | Records on their way to a reader: the backlog, waiting reads, rings and captures |
//! | `engine` | Matching, retries, RMPP, method claims and the send gate, with no kernel, IBAL or clock |
//! | `state` | Ids, quotas, limits and validation, with no kernel |
//! | `ibal` | Safe wrappers over IBAL, and all that depends on its version or quirks |
//! | `kernel` | Safe wrappers over the kernel and KMDF |
//!
//! All unsafe code is in the last two. Whatever needs no kernel builds, and is tested, on any host.
//!
//! # Who calls in
//!
//! | Caller | Level | Enters at |
//! |---|---|---|
//! | Plug and Play, power | passive | `filter` |
//! | Programs, through the control device | passive | `handle` |
//! | IBAL, with a MAD or the end of a send | up to dispatch, even inside our own `send_mad` | `adapter::callbacks` |
//! | An adapter's timer, and the work items | dispatch, and passive | `adapter::queue_pair` |
//! | The work items of an inbox and of the captures | passive | `inbox::delivery`, `inbox::capture` |
//! | IBAL, with a change to a port | passive, on the thread that all its clients share | `adapter::session` |
//! | The kernel, as a process exits | passive | `handle::buffers` |
//!
//! # What keeps what alive
//!
//! An object holds the neighbours that it uses, and never its owner. A filter device holds an
//! `Adapter`. A `Handle` holds its `Inbox` and, for each id, an `Agent` and that agent's adapter, so
//! an id outlives a removal. An agent holds the inbox to which it delivers. While it is attached,
//! it and its engine hold each other, and its service cannot be destroyed. The engine and the service's
//! handler keep it until IBAL has returned its last packet.
//!
//! Counted references keep only memory alive. Whatever must end at a known moment (IBAL's handles,
//! pinned pages) sits in a `Revocable`, whose owner shuts out new users and waits for the current ones.
//!
//! # Locks
//!
//! Mutexes nest only in these orders:
//!
//! - a handle's buffers, its send ring, an agent's listing, a queue pair's listeners or managers;
//! - a handle's memberships, and then the events' or the captures';
//! - a filter device's life, and then the events'.
//!
//! No callback from IBAL takes a mutex. Spin locks do not nest, except that the timer's and a work
//! item's may be taken under any. None is held across a call to IBAL or a large copy. The driver
//! completes no request under one, but KMDF ends a request that is already cancelled as the driver
//! queues it.

#![cfg_attr(windows, no_std)]
#![deny(unsafe_code)]

extern crate alloc;

#[cfg(windows)]
mod adapter;
pub mod engine;
#[cfg(windows)]
mod entry;
#[cfg(windows)]
mod filter;
#[cfg(windows)]
mod handle;
#[cfg(windows)]
#[allow(unsafe_code)]
mod ibal;
pub mod inbox;
#[allow(unsafe_code)]
pub mod kernel;
pub mod state;
