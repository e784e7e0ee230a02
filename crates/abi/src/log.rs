//! What the driver writes to the system event log, as an entry's `ErrorCode`.
//!
//! The entry's `UniqueErrorValue` holds the detail.

use crate::adapters::AdapterState;

/// A warning of facility 1.
const WARNING: u32 = 0x8001_0000;

/// An adapter stays inactive. The event id is the state, and the detail is the adapter's.
pub const fn adapter_inactive(state: AdapterState) -> u32 {
    WARNING | state.0
}

/// The control device could not be created. Detail: the `NTSTATUS`.
pub const NO_CONTROL_DEVICE: u32 = WARNING | 100;
/// An adapter went away with sends that IBAL never completed. Detail: the number of agents.
pub const SENDS_ABANDONED: u32 = WARNING | 101;
/// An agent could not be registered again after sleep or a stop. Detail: the `Refusal`.
pub const AGENT_LOST: u32 = WARNING | 102;
/// A value under `Parameters` is out of range, and its default applies. Detail: the value.
pub const BAD_PARAMETER: u32 = WARNING | 103;
/// Buffers cannot be registered, as the driver cannot learn of process exits. Detail: the `NTSTATUS`.
pub const NO_PROCESS_NOTIFICATION: u32 = WARNING | 104;
/// The filter could not attach to an adapter. Detail: the `NTSTATUS`.
pub const NOT_ATTACHED: u32 = WARNING | 105;
