//! Loading and unloading.

use super::framework::{check, to_status};
use super::{device, system};
use crate::{adapter::Adapter, driver::Driver};
use wdk_sys::{
    NTSTATUS, PCUNICODE_STRING, PDRIVER_OBJECT, WDF_DRIVER_CONFIG, WDF_NO_OBJECT_ATTRIBUTES,
    WDFDRIVER, call_unsafe_wdf_function_binding,
};

extern crate wdk_panic;

#[global_allocator]
static ALLOCATOR: wdk_alloc::WdkAllocator = wdk_alloc::WdkAllocator;

/// # Safety
/// For KMDF's entry stub only.
#[unsafe(export_name = "DriverEntry")]
unsafe extern "system" fn driver_entry(
    object: PDRIVER_OBJECT,
    registry_path: PCUNICODE_STRING,
) -> NTSTATUS {
    let mut config = sized!(WDF_DRIVER_CONFIG {
        EvtDriverDeviceAdd: Some(device::add::<Adapter>),
        EvtDriverUnload: Some(unload),
        DriverPoolTag: u32::from_le_bytes(*b"WMad"),
    });
    let mut handle = core::ptr::null_mut();
    // SAFETY: the first two are the system's own arguments, and the rest are locals.
    let created = check(unsafe {
        call_unsafe_wdf_function_binding!(
            WdfDriverCreate,
            object,
            registry_path,
            WDF_NO_OBJECT_ATTRIBUTES,
            &raw mut config,
            &raw mut handle,
        )
    });
    // SAFETY: both objects last until the driver has unloaded.
    to_status(created.and_then(|()| Driver::load(unsafe { system::System::new(object, handle) })))
}

extern "C" fn unload(_: WDFDRIVER) {
    Driver::unload();
    // SAFETY: every filter device is gone, and so is the IBAL below each.
    unsafe { crate::ibal::free_abandoned_contexts() };
}
