//! IBAL 19 and verbs 2.7, as a kernel client of OFED for Windows 3.2 sees them, quirks included.
//!
//! [`Ibal`] is the machine's one access layer. Each [`Stack`] is one adapter under it, and is the
//! lower driver that a filter attaches to.
//!
//! All state is in one `State` under one lock, which is never held across a call into the driver
//! or the wire. A change of state lists its `Effects`, and the thread that made it carries them
//! out once it has let go. Each send queue and receive queue is drained by whichever thread found
//! it idle, so on real threads a MAD reaches its receiver's callback with no hand-off. A seeded
//! run draws lots between that and a DPC on another thread.

mod adapter;
mod attributes;
mod calls;
mod destroy;
mod element;
mod engine;
mod mad;
mod objects;
mod pnp;
mod probe;
mod receive;
mod rmpp;
mod routing;
mod send;
mod service;
mod smi;
mod stack;
mod state;
mod tables;
mod wait;
mod worker;

pub use element::BEYOND_BUFFER;
pub use engine::Ibal;
pub use probe::{Census, Submitted};
pub use stack::{Ports, Stack, StackOptions};

use winmad_ibal_sys::ib_api_status_t;
use winmad_sim_nt::Rule;

/// What a client can do wrong. Each is a finding of the verifier.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Misuse {
    /// A handle that was destroyed, or never was one.
    StaleHandle,
    /// An element that the client does not own: put twice, put while sent, or written after its put.
    BadElement,
    /// A call through an interface that was dereferenced, or that is not safe to use.
    UnusableInterface,
    /// A timeout on which IBAL divides by zero.
    ZeroWait,
    /// A parent destroyed ahead of its address vectors.
    DestructionOrder,
    /// A wait that a working adapter did not end in 100 seconds.
    EndlessWait,
    /// A pointer that IBAL would fault on, or use at `DISPATCH_LEVEL` although it is paged.
    BadPointer,
    /// An object, element or reference left behind.
    Leak,
    /// A call that the model does not serve.
    Unmodelled,
}

impl Misuse {
    /// The rule that its findings name.
    pub fn rule(self) -> Rule {
        Rule::LowerDriver(match self {
            Self::StaleHandle => "ibal-stale-handle",
            Self::BadElement => "ibal-bad-element",
            Self::UnusableInterface => "ibal-unusable-interface",
            Self::ZeroWait => "ibal-zero-wait",
            Self::DestructionOrder => "ibal-destruction-order",
            Self::EndlessWait => "ibal-endless-wait",
            Self::BadPointer => "ibal-bad-pointer",
            Self::Leak => "ibal-leak",
            Self::Unmodelled => "ibal-unmodelled",
        })
    }
}

/// Why a call fails: as IBAL would fail it, or because IBAL would not survive it.
enum Error {
    Status(ib_api_status_t),
    Misuse(Misuse, String),
}

impl From<ib_api_status_t> for Error {
    fn from(status: ib_api_status_t) -> Self {
        Self::Status(status)
    }
}

type Result<T> = std::result::Result<T, Error>;
