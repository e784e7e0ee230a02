//! What Windows offers the driver as a whole: its parameters, the event log and the time.

use super::framework::{Name, check};
use core::ptr::null_mut;
use wdk_sys::{
    IO_ERROR_LOG_PACKET, LARGE_INTEGER, PDRIVER_OBJECT, WDF_NO_OBJECT_ATTRIBUTES, WDFDRIVER,
    call_unsafe_wdf_function_binding, ntddk,
};

/// Invariant: both objects are the running driver's.
#[derive(Clone, Copy)]
pub struct System {
    object: PDRIVER_OBJECT,
    pub(super) driver: WDFDRIVER,
}

// SAFETY: the objects belong to no thread.
unsafe impl Send for System {}
// SAFETY: the kernel synchronises their use.
unsafe impl Sync for System {}

impl System {
    /// # Safety
    /// The objects must be the running driver's.
    pub(super) unsafe fn new(object: PDRIVER_OBJECT, driver: WDFDRIVER) -> Self {
        Self { object, driver }
    }

    /// A DWORD under the service's `Parameters` key. Needs passive level.
    pub fn parameter(self, name: &str) -> Option<u32> {
        const KEY_QUERY_VALUE: u32 = 1;
        let (name, mut key, mut value) = (Name::new(name), null_mut(), 0);
        // SAFETY: the driver is alive, and `key` is a local.
        check(unsafe {
            call_unsafe_wdf_function_binding!(
                WdfDriverOpenParametersRegistryKey,
                self.driver,
                KEY_QUERY_VALUE,
                WDF_NO_OBJECT_ATTRIBUTES,
                &raw mut key,
            )
        })
        .ok()?;
        // SAFETY: the key is open, and `name` outlives the call.
        let found = check(unsafe {
            call_unsafe_wdf_function_binding!(
                WdfRegistryQueryULong,
                key,
                &name.raw(),
                &raw mut value
            )
        });
        // SAFETY: the key is open, and not used again.
        unsafe { call_unsafe_wdf_function_binding!(WdfRegistryClose, key) };
        found.ok().map(|()| value)
    }

    /// Writes one of the codes of `winmad_abi::log` to the system event log, memory permitting.
    pub fn log(self, code: u32, detail: u32) {
        const SIZE: u8 = size_of::<IO_ERROR_LOG_PACKET>() as u8;
        // SAFETY: the driver object is alive.
        let entry = unsafe { ntddk::IoAllocateErrorLogEntry(self.object.cast(), SIZE) };
        if entry.is_null() {
            return;
        }
        let packet = IO_ERROR_LOG_PACKET {
            ErrorCode: code as _,
            UniqueErrorValue: detail,
            ..Default::default()
        };
        // SAFETY: the entry has the size of a packet, and is ours until it is written.
        unsafe {
            entry.cast::<IO_ERROR_LOG_PACKET>().write(packet);
            ntddk::IoWriteErrorLogEntry(entry);
        }
    }
}

/// In 100 ns since 1601.
pub fn now() -> u64 {
    let mut time = 0u64;
    // SAFETY: a `LARGE_INTEGER` is a 64-bit integer.
    unsafe { ntddk::KeQuerySystemTimePrecise((&raw mut time).cast::<LARGE_INTEGER>()) };
    time
}
