//! Safe wrappers over the kernel and KMDF.
//!
//! The types rule out misuse of memory. They do not track IRQL: a function that needs passive
//! level says so, and the verifier checks it.

pub mod list;
pub mod pool;
pub mod shared;

#[cfg(windows)]
#[macro_use]
mod framework;

#[cfg(windows)]
pub(crate) mod control;
#[cfg(windows)]
pub(crate) mod device;
#[cfg(windows)]
mod entry;
#[cfg(windows)]
pub(crate) mod lock;
#[cfg(windows)]
pub(crate) mod pinned;
#[cfg(windows)]
pub(crate) mod process;
#[cfg(windows)]
pub(crate) mod request;
#[cfg(windows)]
pub(crate) mod revocable;
#[cfg(windows)]
pub(crate) mod system;
