//! Kernel events.

use super::{pool::NoMemory, shared::Shared};
use core::{cell::UnsafeCell, ptr::null_mut};
use wdk_sys::{
    _EVENT_TYPE, _KWAIT_REASON, _MODE, EVENT_TYPE, KEVENT, KPROCESSOR_MODE, LARGE_INTEGER, ntddk,
};

/// Invariant: the event is initialised. It points into itself, so it has a block of its own.
pub struct Event(Shared<UnsafeCell<KEVENT>>);

// SAFETY: an event belongs to no thread.
unsafe impl Send for Event {}
// SAFETY: the kernel synchronises its use.
unsafe impl Sync for Event {}

impl Event {
    /// An event that stays set once it is set.
    pub fn new() -> Result<Self, NoMemory> {
        Self::of_kind(_EVENT_TYPE::NotificationEvent, false)
    }

    /// An event that starts out set, and that each wait clears.
    pub(super) fn turnstile() -> Result<Self, NoMemory> {
        Self::of_kind(_EVENT_TYPE::SynchronizationEvent, true)
    }

    fn of_kind(kind: EVENT_TYPE, is_set: bool) -> Result<Self, NoMemory> {
        let event = Shared::new(UnsafeCell::new(KEVENT::default()))?;
        // SAFETY: the event is nonpaged, and stays at this address.
        unsafe { ntddk::KeInitializeEvent(event.get(), kind, is_set.into()) };
        Ok(Self(event))
    }

    pub fn set(&self) {
        // SAFETY: the event is initialised.
        unsafe { ntddk::KeSetEvent(self.0.get(), 0, 0) };
    }

    /// Waits until the event is set, or for about `limit` microseconds. Needs passive level.
    pub fn wait(&self, limit: Option<u64>) {
        let mut relative = limit.map(|limit| LARGE_INTEGER {
            QuadPart: super::clock::relative_time(limit),
        });
        let timeout = relative.as_mut().map_or(null_mut(), core::ptr::from_mut);
        let (reason, mode) = (
            _KWAIT_REASON::Executive,
            _MODE::KernelMode as KPROCESSOR_MODE,
        );
        // SAFETY: the event is initialised, and the timeout is a local. With no alerts, the wait cannot fail.
        let _ =
            unsafe { ntddk::KeWaitForSingleObject(self.0.get().cast(), reason, mode, 0, timeout) };
    }
}
