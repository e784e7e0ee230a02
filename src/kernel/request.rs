//! I/O requests, and queues in which they can wait.

use super::framework::{ContextType, attributes, check};
use core::ptr::{NonNull, null_mut};
use core::{marker::PhantomData, slice};
use wdk_sys::{
    _WDF_IO_QUEUE_DISPATCH_TYPE, _WDF_REQUEST_TYPE, _WDF_TRI_STATE, NTSTATUS, WDF_IO_QUEUE_CONFIG,
    WDF_REQUEST_PARAMETERS, WDFDEVICE, WDFFILEOBJECT, WDFQUEUE, WDFREQUEST,
    call_unsafe_wdf_function_binding,
};
use winmad_abi::NtStatus;

pub(super) enum Operation {
    Read,
    Write,
    Ioctl(u32),
    /// A read or write of no bytes, which KMDF's queues complete with success.
    Empty,
    Other,
}

/// It starts out zeroed. Invariant: `output` is the request's output buffer, once mapped.
struct Context {
    output: Option<NonNull<u8>>,
    output_length: usize,
}

pub(super) static CONTEXT: ContextType = ContextType::of::<Context>(c"Request", &raw const CONTEXT);

/// Completing or parking a request consumes it, and its buffers borrow from it.
///
/// Invariant: the driver owns the request, and this is the only `Request` for it.
#[must_use = "a request must be completed"]
pub struct Request {
    handle: WDFREQUEST,
    context: NonNull<Context>,
}

impl Request {
    /// # Safety
    /// The framework must just have handed over the request, on the control device.
    pub(super) unsafe fn new(handle: WDFREQUEST) -> Self {
        // SAFETY: every request of the control device has that context.
        let context = unsafe { CONTEXT.of_object(handle.cast()) };
        Self { handle, context }
    }

    fn context(&mut self) -> &mut Context {
        // SAFETY: the context lives as long as the request, which only `self` can reach.
        unsafe { self.context.as_mut() }
    }

    pub(super) fn operation(&self) -> Operation {
        use _WDF_REQUEST_TYPE::*;
        let mut parameters = sized!(WDF_REQUEST_PARAMETERS {});
        // SAFETY: the driver owns the request, and the type selects the member of the union.
        unsafe {
            call_unsafe_wdf_function_binding!(
                WdfRequestGetParameters,
                self.handle,
                &raw mut parameters
            );
            let (kind, of) = (parameters.Type, parameters.Parameters);
            if kind == WdfRequestTypeRead {
                if of.Read.Length == 0 {
                    Operation::Empty
                } else {
                    Operation::Read
                }
            } else if kind == WdfRequestTypeWrite {
                if of.Write.Length == 0 {
                    Operation::Empty
                } else {
                    Operation::Write
                }
            } else if kind == WdfRequestTypeDeviceControl {
                Operation::Ioctl(of.DeviceIoControl.IoControlCode)
            } else {
                Operation::Other
            }
        }
    }

    /// An ioctl's input and output share their memory, which is why this borrows `self`.
    pub fn input(&self, minimum: usize) -> Result<&[u8], NtStatus> {
        let (mut buffer, mut length) = (null_mut(), 0);
        // SAFETY: the driver owns the request.
        check(unsafe {
            call_unsafe_wdf_function_binding!(
                WdfRequestRetrieveInputBuffer,
                self.handle,
                minimum,
                &raw mut buffer,
                &raw mut length
            )
        })?;
        // SAFETY: all I/O is buffered, so this is a kernel copy that lasts until completion.
        Ok(unsafe { slice::from_raw_parts(buffer.cast(), length) })
    }

    /// Finds the output buffer once, so that a request that has waited cannot fail for want of it.
    pub fn map_output(&mut self, minimum: usize) -> Result<(), NtStatus> {
        let (mut buffer, mut length) = (null_mut(), 0);
        // SAFETY: the driver owns the request.
        check(unsafe {
            call_unsafe_wdf_function_binding!(
                WdfRequestRetrieveOutputBuffer,
                self.handle,
                minimum,
                &raw mut buffer,
                &raw mut length
            )
        })?;
        let context = self.context();
        (context.output, context.output_length) = (NonNull::new(buffer.cast()), length);
        Ok(())
    }

    /// Empty until mapped. It holds stale bytes: write every one that the completion reports.
    pub fn output(&mut self) -> &mut [u8] {
        let Context {
            output: Some(buffer),
            output_length,
            ..
        } = *self.context()
        else {
            return &mut [];
        };
        // SAFETY: as in `input`, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(buffer.as_ptr(), output_length) }
    }

    /// Not under a spin lock: it runs other drivers' code.
    pub fn complete(self, status: NtStatus, information: usize) {
        // SAFETY: the driver owns the request, and `self` is consumed.
        unsafe {
            call_unsafe_wdf_function_binding!(
                WdfRequestCompleteWithInformation,
                self.handle,
                status.0 as NTSTATUS,
                information as u64
            );
        }
    }

    /// Completes with a byte count, or with an error.
    pub fn finish(self, result: Result<usize, NtStatus>) {
        match result {
            Ok(information) => self.complete(NtStatus::SUCCESS, information),
            Err(status) => self.complete(status, 0),
        }
    }

    /// Gives the request to the framework, unless the call that does so fails.
    fn hand_back(self, call: impl FnOnce(WDFREQUEST) -> NTSTATUS) -> Result<(), Unqueued> {
        check(call(self.handle)).map_err(|status| Unqueued(self, status))
    }
}

/// A request that is the driver's to complete, and the status to give it.
#[must_use = "a request must be completed"]
pub struct Unqueued(pub Request, pub NtStatus);

impl Unqueued {
    pub fn complete(self) {
        self.0.complete(self.1, 0);
    }
}

/// The control device, and the file that is being opened on it.
#[derive(Clone, Copy)]
pub struct Opening<'a>(
    pub(super) WDFDEVICE,
    pub(super) WDFFILEOBJECT,
    pub(super) PhantomData<&'a ()>,
);

/// Requests that wait, oldest first. The framework completes one that is cancelled meanwhile.
///
/// It works up to dispatch level. Dropping it cancels what it holds, needs passive level, and
/// must happen no later than the cleanup of the file for which it was made.
pub struct WaitQueue {
    handle: WDFQUEUE,
    device: WDFDEVICE,
    file: WDFFILEOBJECT,
    /// Cancellation does not lower it. When it is 0, that saves asking the framework.
    parked: usize,
}

// SAFETY: a queue belongs to no thread.
unsafe impl Send for WaitQueue {}

pub(super) fn create_manual_queue(device: WDFDEVICE, default: bool) -> Result<WDFQUEUE, NtStatus> {
    let mut config = sized!(WDF_IO_QUEUE_CONFIG {
        DispatchType: _WDF_IO_QUEUE_DISPATCH_TYPE::WdfIoQueueDispatchManual,
        PowerManaged: _WDF_TRI_STATE::WdfFalse,
        DefaultQueue: default.into(),
    });
    let mut queue = null_mut();
    // SAFETY: both callers have a live device, and the rest are locals.
    check(unsafe {
        call_unsafe_wdf_function_binding!(
            WdfIoQueueCreate,
            device,
            &raw mut config,
            &mut attributes(),
            &raw mut queue
        )
    })?;
    Ok(queue)
}

impl WaitQueue {
    pub fn new(Opening(device, file, _): Opening<'_>) -> Result<Self, NtStatus> {
        Ok(Self {
            handle: create_manual_queue(device, false)?,
            device,
            file,
            parked: 0,
        })
    }

    /// No more requests than this are waiting.
    pub fn at_most(&self) -> usize {
        self.parked
    }

    /// For a request that has just arrived on this queue's file, and one at a time for that file.
    ///
    /// KMDF forwards a request only from another queue, so it passes through the default one.
    pub fn park(&mut self, request: Request) -> Result<(), Unqueued> {
        // SAFETY: the open file keeps the device alive, and the driver owns the request.
        request.hand_back(|request| unsafe {
            call_unsafe_wdf_function_binding!(WdfDeviceEnqueueRequest, self.device, request)
        })?;
        // SAFETY: the device has a default queue, and the file is alive.
        let retrieved = retrieve(|found| unsafe {
            let queue = call_unsafe_wdf_function_binding!(WdfDeviceGetDefaultQueue, self.device);
            call_unsafe_wdf_function_binding!(
                WdfIoQueueRetrieveRequestByFileObject,
                queue,
                self.file,
                found
            )
        });
        // It may have been cancelled there.
        let Some(request) = retrieved else {
            return Ok(());
        };
        self.parked += 1;
        // SAFETY: the queue is alive, and the driver owns the request.
        request.hand_back(|request| unsafe {
            call_unsafe_wdf_function_binding!(WdfRequestForwardToIoQueue, request, self.handle)
        })
    }

    /// Undoes `take`.
    pub fn put_back(&mut self, request: Request) -> Result<(), Unqueued> {
        self.parked += 1;
        // SAFETY: the driver owns the request.
        request.hand_back(|request| unsafe {
            call_unsafe_wdf_function_binding!(WdfRequestRequeue, request)
        })
    }

    pub fn take(&mut self) -> Option<Request> {
        self.parked = self.parked.checked_sub(1)?;
        // SAFETY: the queue is alive.
        let request = retrieve(|found| unsafe {
            call_unsafe_wdf_function_binding!(WdfIoQueueRetrieveNextRequest, self.handle, found)
        });
        if request.is_none() {
            self.parked = 0;
        }
        request
    }
}

/// `call` is one of the framework's retrievals.
fn retrieve(call: impl FnOnce(*mut WDFREQUEST) -> NTSTATUS) -> Option<Request> {
    let mut handle = null_mut();
    // SAFETY: the framework has just handed it over.
    check(call(&raw mut handle))
        .ok()
        .map(|()| unsafe { Request::new(handle) })
}

impl Drop for WaitQueue {
    fn drop(&mut self) {
        // SAFETY: the queue is alive, and not used again.
        unsafe { call_unsafe_wdf_function_binding!(WdfObjectDelete, self.handle.cast()) };
    }
}
