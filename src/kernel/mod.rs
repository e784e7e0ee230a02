//! Safe wrappers over the kernel and KMDF. They name nothing above them.
//!
//! The types rule out misuse of memory. They do not track IRQL: a function that needs passive
//! level says so, and the verifier checks it.

pub mod list;
#[cfg(any(windows, test))]
pub mod name;
pub mod pool;
pub mod shared;

#[cfg(windows)]
#[macro_use]
mod framework;
#[cfg(windows)]
mod irp;
#[cfg(windows)]
mod open_gate;

#[cfg(windows)]
pub mod address;
#[cfg(windows)]
pub mod clock;
#[cfg(windows)]
pub mod control;
#[cfg(windows)]
pub mod device;
#[cfg(windows)]
pub mod driver;
#[cfg(windows)]
pub mod event;
#[cfg(windows)]
pub mod file;
#[cfg(windows)]
pub mod lock;
#[cfg(windows)]
pub mod log;
#[cfg(windows)]
pub mod pinned;
#[cfg(windows)]
pub mod process;
#[cfg(windows)]
pub mod queue;
#[cfg(windows)]
pub mod registry;
#[cfg(windows)]
pub mod request;
#[cfg(windows)]
pub mod revocable;
#[cfg(windows)]
pub mod timer;
#[cfg(windows)]
mod trace;
#[cfg(windows)]
pub mod window;
#[cfg(windows)]
mod windows;
#[cfg(windows)]
pub mod work;
