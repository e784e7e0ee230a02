//! I/O requests, and queues in which they can wait.

use super::framework::{ContextType, attributes, check};
use core::ptr::{NonNull, null_mut};
use core::{marker::PhantomData, slice};
use wdk_sys::{
    _WDF_IO_QUEUE_DISPATCH_TYPE, _WDF_TRI_STATE, NTSTATUS, WDF_IO_QUEUE_CONFIG, WDFDEVICE,
    WDFQUEUE, WDFREQUEST, call_unsafe_wdf_function_binding,
};
use winmad_abi::NtStatus;

/// It starts out zeroed. Invariant: `output` is the request's output buffer, once mapped.
struct Context {
    stamp: u64,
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

    /// From `File::stamp`.
    pub fn stamp(&mut self) -> &mut u64 {
        &mut self.context().stamp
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
    pub(super) fn hand_back(
        self,
        call: impl FnOnce(WDFREQUEST) -> NTSTATUS,
    ) -> Result<(), Unqueued> {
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

/// The control device, while a file is being opened on it.
#[derive(Clone, Copy)]
pub struct Opening<'a>(pub(super) WDFDEVICE, pub(super) PhantomData<&'a ()>);

/// Requests that wait, oldest first. The framework completes one that is cancelled meanwhile.
///
/// It works up to dispatch level. Dropping it cancels what it holds, needs passive level, and
/// must happen no later than the cleanup of the file for which it was made.
pub struct WaitQueue {
    handle: WDFQUEUE,
    /// Cancellation does not lower it. When it is 0, that saves asking the framework.
    parked: usize,
}

// SAFETY: a queue belongs to no thread.
unsafe impl Send for WaitQueue {}

impl WaitQueue {
    pub fn new(Opening(device, _): Opening<'_>) -> Result<Self, NtStatus> {
        let mut config = sized!(WDF_IO_QUEUE_CONFIG {
            DispatchType: _WDF_IO_QUEUE_DISPATCH_TYPE::WdfIoQueueDispatchManual,
            PowerManaged: _WDF_TRI_STATE::WdfFalse,
        });
        let mut handle = null_mut();
        // SAFETY: the device is alive, and the rest are locals.
        check(unsafe {
            call_unsafe_wdf_function_binding!(
                WdfIoQueueCreate,
                device,
                &raw mut config,
                &mut attributes(),
                &raw mut handle
            )
        })?;
        Ok(Self { handle, parked: 0 })
    }

    /// No more requests than this are waiting.
    pub fn at_most(&self) -> usize {
        self.parked
    }

    pub fn park(&mut self, request: Request) -> Result<(), Unqueued> {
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
        let mut handle = null_mut();
        // SAFETY: the queue is alive.
        if check(unsafe {
            call_unsafe_wdf_function_binding!(
                WdfIoQueueRetrieveNextRequest,
                self.handle,
                &raw mut handle
            )
        })
        .is_err()
        {
            self.parked = 0;
            return None;
        }
        // SAFETY: the framework has just handed it over.
        Some(unsafe { Request::new(handle) })
    }
}

impl Drop for WaitQueue {
    fn drop(&mut self) {
        // SAFETY: the queue is alive, and not used again.
        unsafe { call_unsafe_wdf_function_binding!(WdfObjectDelete, self.handle.cast()) };
    }
}
