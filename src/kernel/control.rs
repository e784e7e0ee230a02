//! The control device, through which programs reach the driver.

use super::framework::{Name, OWNER, attributes, check, drop_owner, owner, set_owner, to_status};
use super::request::{self, Opening, Request};
use super::{shared::Shared, system::System};
use core::marker::PhantomData;
use core::ptr::{NonNull, null_mut};
use wdk_sys::{
    _WDF_EXECUTION_LEVEL, _WDF_FILEOBJECT_CLASS, _WDF_IO_QUEUE_DISPATCH_TYPE, _WDF_REQUEST_TYPE,
    _WDF_TRI_STATE, PWDFDEVICE_INIT, WDF_FILEOBJECT_CONFIG, WDF_IO_QUEUE_CONFIG,
    WDF_OBJECT_ATTRIBUTES, WDF_REQUEST_PARAMETERS, WDFDEVICE, WDFFILEOBJECT, WDFQUEUE, WDFREQUEST,
    call_unsafe_wdf_function_binding, ntddk,
};
use winmad_abi::NtStatus;

const DEVICE_NAME: &str = r"\Device\WinMad";
const LINK_NAME: &str = r"\DosDevices\WinMad";

/// An open handle. Every call is at passive level, and any number can run at once.
///
/// A request that never waits is served on its sender's thread. Through a queue, any thread that
/// is dispatching might take it, and one sender's writes could change places.
pub trait File: Sized + Send + Sync {
    /// The ioctl that may wait, as reads do. Only a request that came through a queue can be parked.
    const WAITING_IOCTL: u32;

    /// Runs on the opener's thread.
    fn open(opening: Opening<'_>) -> Result<Shared<Self>, NtStatus>;
    /// The last handle is closed. Other calls may still be running, and more may come.
    fn cleanup(&self);
    /// Noted in a request that may wait, before its sender is told that it is pending.
    fn stamp(&self) -> u64;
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
        this.create_default_queue::<F>()?;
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

    fn create_default_queue<F: File>(&self) -> Result<(), NtStatus> {
        let mut config = sized!(WDF_IO_QUEUE_CONFIG {
            DispatchType: _WDF_IO_QUEUE_DISPATCH_TYPE::WdfIoQueueDispatchParallel,
            PowerManaged: _WDF_TRI_STATE::WdfFalse,
            DefaultQueue: 1,
            EvtIoRead: Some(read::<F>),
            EvtIoDeviceControl: Some(ioctl::<F>),
        });
        config.Settings.Parallel.NumberOfPresentedRequests = u32::MAX;
        let mut passive = WDF_OBJECT_ATTRIBUTES {
            ExecutionLevel: _WDF_EXECUTION_LEVEL::WdfExecutionLevelPassive,
            ..attributes()
        };
        // SAFETY: the device is alive, and the rest are locals.
        check(unsafe {
            call_unsafe_wdf_function_binding!(
                WdfIoQueueCreate,
                self.device,
                &raw mut config,
                &raw mut passive,
                null_mut()
            )
        })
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
    let opened = F::open(Opening(device, PhantomData))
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

/// Runs `handler` with the request and its file.
///
/// # Safety
/// The framework must just have handed over the request, on a control device for `F`.
unsafe fn dispatch<F: File>(handle: WDFREQUEST, handler: impl FnOnce(&Shared<F>, Request)) {
    // SAFETY: the caller's promise.
    let (request, file) = unsafe {
        (
            Request::new(handle),
            call_unsafe_wdf_function_binding!(WdfRequestGetFileObject, handle),
        )
    };
    // Another driver can send a request that has no file.
    // SAFETY: the request keeps its file alive.
    match NonNull::new(file).and_then(|file| unsafe { owner::<F>(file.as_ptr().cast()) }) {
        Some(file) => handler(&file, request),
        None => request.complete(NtStatus::INVALID_DEVICE_REQUEST, 0),
    }
}

unsafe extern "C" fn in_caller_context<F: File>(device: WDFDEVICE, handle: WDFREQUEST) {
    let mut parameters = sized!(WDF_REQUEST_PARAMETERS {});
    // SAFETY: the driver owns the request, and `parameters` is a local.
    unsafe {
        call_unsafe_wdf_function_binding!(WdfRequestGetParameters, handle, &raw mut parameters)
    };
    let code = (parameters.Type == _WDF_REQUEST_TYPE::WdfRequestTypeDeviceControl)
        // SAFETY: the type selects this member.
        .then_some(unsafe { parameters.Parameters.DeviceIoControl.IoControlCode });
    let is_write = parameters.Type == _WDF_REQUEST_TYPE::WdfRequestTypeWrite;
    // SAFETY: it has no requirements.
    let is_passive = unsafe { ntddk::KeGetCurrentIrql() } == 0;
    let handler = |file: &Shared<F>, mut request: Request| match code {
        // Only another driver can be above passive level here.
        _ if !is_passive => request.complete(NtStatus::INVALID_DEVICE_REQUEST, 0),
        Some(code) if code != F::WAITING_IOCTL => unsuspendable(|| F::ioctl(file, request, code)),
        // SAFETY: the type selects this member. A queue would complete an empty one in this way.
        _ if is_write && unsafe { parameters.Parameters.Write.Length } == 0 => {
            request.finish(Ok(0))
        }
        _ if is_write => unsuspendable(|| file.write(request)),
        _ => {
            *request.stamp() = file.stamp();
            // SAFETY: this is the callback from which a request may be enqueued.
            let enqueue = |handle| unsafe {
                call_unsafe_wdf_function_binding!(WdfDeviceEnqueueRequest, device, handle)
            };
            request
                .hand_back(enqueue)
                .unwrap_or_else(request::Unqueued::complete);
        }
    };
    // SAFETY: this is a callback of that device.
    unsafe { dispatch(handle, handler) };
}

/// A thread that was suspended with access to a service would hold up the adapter's power-down.
fn unsuspendable(work: impl FnOnce()) {
    // SAFETY: the region is left below, on this thread.
    unsafe { ntddk::KeEnterCriticalRegion() };
    work();
    // SAFETY: it was entered above.
    unsafe { ntddk::KeLeaveCriticalRegion() };
}

unsafe extern "C" fn read<F: File>(_: WDFQUEUE, request: WDFREQUEST, _length: usize) {
    // SAFETY: this is a callback of that device.
    unsafe { dispatch::<F>(request, |file, request| file.read(request)) };
}

unsafe extern "C" fn ioctl<F: File>(
    _: WDFQUEUE,
    request: WDFREQUEST,
    _output: usize,
    _input: usize,
    code: u32,
) {
    // SAFETY: this is a callback of that device.
    unsuspendable(|| unsafe {
        dispatch::<F>(request, |file, request| F::ioctl(file, request, code))
    });
}
