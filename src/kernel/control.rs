//! The control device, through which programs reach the driver.

use super::framework::{Name, OWNER, attributes, check, drop_owner, owner, set_owner, to_status};
use super::request::{self, Opening, Operation, Request};
use super::{shared::Shared, system::System};
use core::marker::PhantomData;
use core::ptr::{NonNull, null_mut};
use wdk_sys::{
    _WDF_FILEOBJECT_CLASS, _WDF_TRI_STATE, PWDFDEVICE_INIT, WDF_FILEOBJECT_CONFIG,
    WDF_OBJECT_ATTRIBUTES, WDFDEVICE, WDFFILEOBJECT, WDFREQUEST, call_unsafe_wdf_function_binding,
    ntddk,
};
use winmad_abi::NtStatus;

const DEVICE_NAME: &str = r"\Device\WinMad";
const LINK_NAME: &str = r"\DosDevices\WinMad";

/// An open handle. Every call is at passive level, and any number can run at once.
///
/// Each runs on its sender's thread, before the sender hears that its request is pending. Through
/// a queue's handlers, any thread might take the request later: one sender's reads or writes could
/// change places, and a CANCEL could overtake the read that it was meant for.
pub trait File: Sized + Send + Sync {
    fn open(opening: Opening<'_>) -> Result<Shared<Self>, NtStatus>;
    /// The last handle is closed. Other calls may still be running, and more may come.
    fn cleanup(&self);
    fn read(&self, request: Request);
    fn write(&self, request: Request);
    fn ioctl(this: &Shared<Self>, request: Request, code: u32);
}

/// Dropping it stops new opens. Open handles go on working. Both ends need passive level.
pub struct ControlDevice {
    device: WDFDEVICE,
    linked: bool,
}

// SAFETY: a device belongs to no thread.
unsafe impl Send for ControlDevice {}

impl ControlDevice {
    pub fn new<F: File>(system: System, sddl: &str) -> Result<Self, NtStatus> {
        // A deleted device may keep its name until its last handle closes. Programs use the link.
        for suffix in [None].into_iter().chain((b'1'..=b'9').map(Some)) {
            match Self::named::<F>(system, sddl, &Name::new(DEVICE_NAME).and(suffix)) {
                Err(NtStatus::OBJECT_NAME_COLLISION) => {}
                result => return result,
            }
        }
        Err(NtStatus::OBJECT_NAME_COLLISION)
    }

    fn named<F: File>(system: System, sddl: &str, name: &Name) -> Result<Self, NtStatus> {
        let mut this = Self {
            device: Init::new(system, sddl)?.create::<F>(name)?,
            linked: false,
        };
        // Only `WaitQueue::park` puts a request there, and takes it out again.
        request::create_manual_queue(this.device, true)?;
        // The framework's own link would last until the last close, and block the next device's.
        // SAFETY: both names outlive the call.
        check(unsafe {
            ntddk::IoCreateSymbolicLink(&mut Name::new(LINK_NAME).raw(), &mut name.raw())
        })?;
        this.linked = true;
        // SAFETY: the device is alive and complete.
        unsafe { call_unsafe_wdf_function_binding!(WdfControlFinishInitializing, this.device) };
        Ok(this)
    }
}

impl Drop for ControlDevice {
    fn drop(&mut self) {
        if self.linked {
            // SAFETY: the name outlives the call. The link is ours, so it is there to delete.
            let _ = unsafe { ntddk::IoDeleteSymbolicLink(&mut Name::new(LINK_NAME).raw()) };
        }
        // SAFETY: the device is alive, and not used again.
        unsafe { call_unsafe_wdf_function_binding!(WdfObjectDelete, self.device.cast()) };
    }
}

/// Invariant: the structure is ours to free, until `WdfDeviceCreate` takes it and leaves null.
struct Init(PWDFDEVICE_INIT);

impl Init {
    fn new(system: System, sddl: &str) -> Result<Self, NtStatus> {
        // SAFETY: the driver is alive, and the framework copies the descriptor.
        let init = unsafe {
            call_unsafe_wdf_function_binding!(
                WdfControlDeviceInitAllocate,
                system.driver,
                &Name::new(sddl).raw()
            )
        };
        if init.is_null() {
            Err(NtStatus::INSUFFICIENT_RESOURCES)
        } else {
            Ok(Self(init))
        }
    }

    fn create<F: File>(mut self, name: &Name) -> Result<WDFDEVICE, NtStatus> {
        let mut files = sized!(WDF_FILEOBJECT_CONFIG {
            EvtDeviceFileCreate: Some(create::<F>),
            EvtFileCleanup: Some(cleanup::<F>),
            AutoForwardCleanupClose: _WDF_TRI_STATE::WdfUseDefault,
            FileObjectClass: _WDF_FILEOBJECT_CLASS::WdfFileObjectWdfCanUseFsContext,
        });
        let mut file_attributes = WDF_OBJECT_ATTRIBUTES {
            EvtDestroyCallback: Some(drop_owner::<F>),
            ..OWNER.attributes()
        };
        // SAFETY: the structure is ours, and the framework copies what it is given.
        check(unsafe {
            call_unsafe_wdf_function_binding!(
                WdfDeviceInitSetFileObjectConfig,
                self.0,
                &raw mut files,
                &raw mut file_attributes
            );
            call_unsafe_wdf_function_binding!(
                WdfDeviceInitSetRequestAttributes,
                self.0,
                &mut request::CONTEXT.attributes()
            );
            call_unsafe_wdf_function_binding!(
                WdfDeviceInitSetIoInCallerContextCallback,
                self.0,
                Some(in_caller_context::<F>)
            );
            call_unsafe_wdf_function_binding!(WdfDeviceInitAssignName, self.0, &name.raw())
        })?;
        let mut device = null_mut();
        // SAFETY: as above.
        check(unsafe {
            call_unsafe_wdf_function_binding!(
                WdfDeviceCreate,
                &raw mut self.0,
                &mut attributes(),
                &raw mut device
            )
        })?;
        Ok(device)
    }
}

impl Drop for Init {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the structure is still ours.
            unsafe { call_unsafe_wdf_function_binding!(WdfDeviceInitFree, self.0) };
        }
    }
}

unsafe extern "C" fn create<F: File>(device: WDFDEVICE, request: WDFREQUEST, file: WDFFILEOBJECT) {
    // SAFETY: the file has that context, and gets no other callback until the request completes.
    let opened = F::open(Opening(device, file, PhantomData))
        .map(|opened| unsafe { set_owner(file.cast(), opened) });
    // SAFETY: the driver owns the request, and does not use it again.
    unsafe { call_unsafe_wdf_function_binding!(WdfRequestComplete, request, to_status(opened)) };
}

unsafe extern "C" fn cleanup<F: File>(file: WDFFILEOBJECT) {
    // SAFETY: `create` set up the file, for the same `F`.
    if let Some(file) = unsafe { owner::<F>(file.cast()) } {
        file.cleanup();
    }
}

unsafe extern "C" fn in_caller_context<F: File>(_: WDFDEVICE, handle: WDFREQUEST) {
    // SAFETY: the framework has just handed over the request.
    let request = unsafe { Request::new(handle) };
    // SAFETY: the driver owns the request, which keeps its file alive.
    let file = unsafe {
        let file = call_unsafe_wdf_function_binding!(WdfRequestGetFileObject, handle);
        NonNull::new(file).and_then(|file| owner::<F>(file.as_ptr().cast()))
    };
    // SAFETY: it has no requirements.
    let (Some(file), 0) = (file, unsafe { ntddk::KeGetCurrentIrql() }) else {
        // Only another driver can send a request with no file, or from above passive level.
        return request.finish(Err(NtStatus::INVALID_DEVICE_REQUEST));
    };
    let operation = request.operation();
    unsuspendable(|| match operation {
        Operation::Read => file.read(request),
        Operation::Write => file.write(request),
        Operation::Ioctl(code) => F::ioctl(&file, request, code),
        Operation::Empty => request.finish(Ok(0)),
        Operation::Other => request.finish(Err(NtStatus::INVALID_DEVICE_REQUEST)),
    });
}

/// A thread that was suspended with access to a service would hold up the adapter's power-down.
fn unsuspendable(work: impl FnOnce()) {
    // SAFETY: the region is left below, on this thread.
    unsafe { ntddk::KeEnterCriticalRegion() };
    work();
    // SAFETY: it was entered above.
    unsafe { ntddk::KeLeaveCriticalRegion() };
}
