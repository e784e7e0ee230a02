//! Files on the control device, and the arrival of their requests.

use super::framework::{OWNER, drop_owner, owner, set_owner, to_status};
use super::irp::{Irp, Operation};
use super::queue::{DeviceQueues, DeviceReference, Opening};
use super::request::{Request, irp_of};
use super::{lock::unsuspendable, shared::Shared};
use core::{hint::cold_path, ptr::NonNull};
use wdk_sys::{
    _WDF_FILEOBJECT_CLASS, _WDF_TRI_STATE, PWDFDEVICE_INIT, WDF_FILEOBJECT_CONFIG,
    WDF_OBJECT_ATTRIBUTES, WDFDEVICE, WDFFILEOBJECT, WDFREQUEST, call_unsafe_wdf_function_binding,
    ntddk,
};
use winmad_abi::NtStatus;

/// What stands behind a control device, and opens its files.
pub trait Opener: Send + Sync + 'static {
    type File: File;

    fn open(&self, opening: &Opening<'_>) -> Result<Self::File, NtStatus>;
}

/// An open handle. Every call is at passive level, and any number can run at once.
///
/// Each runs on its sender's thread, before the sender hears that its request is pending. Through
/// a queue's handlers, any thread might take the request later: one sender's reads or writes could
/// change places, and a CANCEL could overtake the read that it was meant for.
pub trait File: Send + Sync + 'static {
    /// The last handle is closed. Other calls may still be running, and more may come.
    fn cleanup(&self);
    fn read(&self, request: Request);
    fn write(&self, request: Request);
    fn ioctl(&self, request: Request, code: u32);
}

/// The context of a control device.
pub(super) struct Server<O> {
    pub opener: O,
    pub queues: DeviceQueues,
}

/// The context of a file. Its `FsContext2` is a copy of the pointer, which is quicker to reach.
struct OpenFile<F> {
    file: F,
    /// The thread that serves a request holds this until it has completed the request.
    _device: DeviceReference,
}

/// Has a device that is being made call `O` and its files.
///
/// # Safety
/// The structure must be the caller's, and the device must get an [`OWNER`] context for `Server<O>`.
pub(super) unsafe fn configure<O: Opener>(init: PWDFDEVICE_INIT) {
    let mut files = sized!(WDF_FILEOBJECT_CONFIG {
        EvtDeviceFileCreate: Some(create::<O>),
        EvtFileCleanup: Some(cleanup::<O::File>),
        AutoForwardCleanupClose: _WDF_TRI_STATE::WdfUseDefault,
        FileObjectClass: _WDF_FILEOBJECT_CLASS::WdfFileObjectWdfCanUseFsContext,
    });
    let mut file_attributes = WDF_OBJECT_ATTRIBUTES {
        EvtDestroyCallback: Some(drop_owner::<OpenFile<O::File>>),
        ..OWNER.attributes()
    };
    // SAFETY: the caller's promise. The framework copies what it is given.
    unsafe {
        call_unsafe_wdf_function_binding!(
            WdfDeviceInitSetFileObjectConfig,
            init,
            &raw mut files,
            &raw mut file_attributes
        );
        call_unsafe_wdf_function_binding!(
            WdfDeviceInitSetIoInCallerContextCallback,
            init,
            Some(in_caller_context::<O::File>)
        );
    }
}

unsafe extern "C" fn create<O: Opener>(
    device: WDFDEVICE,
    request: WDFREQUEST,
    file: WDFFILEOBJECT,
) {
    // SAFETY: these are the callback's own arguments.
    let opened = unsafe { open::<O>(device, file) };
    // SAFETY: the driver owns the request, and does not use it again.
    unsafe { call_unsafe_wdf_function_binding!(WdfRequestComplete, request, to_status(opened)) };
}

/// # Safety
/// The file must be one that is being created, on a device that was configured for `O`.
unsafe fn open<O: Opener>(device: WDFDEVICE, file: WDFFILEOBJECT) -> Result<(), NtStatus> {
    // SAFETY: the caller's promise.
    let server = unsafe { owner::<Server<O>>(device.cast()) }.ok_or(NtStatus::NO_SUCH_DEVICE)?;
    // SAFETY: it is dropped before the callback returns.
    let opening = unsafe { Opening::new(device, &server.queues, file) };
    let opened = Shared::new(OpenFile {
        file: server.opener.open(&opening)?,
        _device: opening.device(),
    })?;
    // SAFETY: the file has that context, and gets no other callback until the request completes.
    // The framework was told to use `FsContext`, which leaves `FsContext2` to the driver.
    unsafe {
        let object = call_unsafe_wdf_function_binding!(WdfFileObjectWdmGetFileObject, file);
        (*object).FsContext2 = opened.as_raw().as_ptr();
        set_owner(file.cast(), opened);
    }
    Ok(())
}

unsafe extern "C" fn cleanup<F: File>(file: WDFFILEOBJECT) {
    // SAFETY: `open` set up the file, for the same `F`.
    if let Some(opened) = unsafe { owner::<OpenFile<F>>(file.cast()) } {
        opened.file.cleanup();
    }
}

unsafe extern "C" fn in_caller_context<F: File>(_: WDFDEVICE, handle: WDFREQUEST) {
    // SAFETY: the framework has just handed over the request.
    let irp = unsafe { irp_of(handle) };
    // SAFETY: that is its IRP, and each way through this function calls this once.
    let request = || unsafe { Request::new(handle, irp) };
    // SAFETY: it has no requirements.
    let is_passive = unsafe { ntddk::KeGetCurrentIrql() } == 0;
    // SAFETY: the driver owns the request, which keeps its file alive.
    let file = unsafe { Irp::file(irp).as_ref() }.filter(|_| is_passive);
    let Some(context) = file.and_then(|file| NonNull::new(file.FsContext2)) else {
        cold_path();
        // Only another driver can send a request with no file, or from above passive level.
        return request().complete(NtStatus::INVALID_DEVICE_REQUEST);
    };
    // SAFETY: the file keeps its context alive, which `open` set up for the same `F`.
    let opened = unsafe { Shared::<OpenFile<F>>::clone_raw(context) };
    let file = &opened.file;
    // A thread that was suspended with access to a service would hold up the adapter's power-down.
    unsuspendable(
        #[inline(always)]
        // SAFETY: the driver owns the IRP.
        || match unsafe { Irp::parameters(irp) }.0 {
            Operation::Read => file.read(request()),
            Operation::Write => file.write(request()),
            Operation::Ioctl(code) => file.ioctl(request(), code),
            Operation::Empty => request().complete(NtStatus::SUCCESS),
            Operation::Other => request().complete(NtStatus::INVALID_DEVICE_REQUEST),
        },
    );
}
