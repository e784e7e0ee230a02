//! The machine as its programs see it.

mod handle;
mod memory;
mod pending;
mod process;

pub use self::handle::{Handle, Io, RequestId};
pub(crate) use self::memory::Pages;
pub use self::memory::{Memory, Protection};
pub use self::pending::{Completion, Pending};
pub use self::process::{Impersonation, OpenOptions, Process};
