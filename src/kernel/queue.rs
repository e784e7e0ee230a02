//! Queues in which requests wait.
//!
//! Each close visits every queue of the device, so files share one queue for reads and one for
//! ioctls. Finding a file's request there walks past the others', so once a queue is crowded a
//! file that adds to it moves to a queue of its own.

use super::framework::{Reference, attributes, check};
use super::request::{Completion, Request};
use super::shared::Shared;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use core::{hint::cold_path, ptr::null_mut};
use wdk_sys::{
    _WDF_IO_QUEUE_DISPATCH_TYPE, _WDF_REQUEST_TYPE, _WDF_TRI_STATE, NTSTATUS, WDF_IO_QUEUE_CONFIG,
    WDFDEVICE, WDFDEVICE__, WDFFILEOBJECT, WDFFILEOBJECT__, WDFQUEUE, WDFQUEUE__, WDFREQUEST,
    call_unsafe_wdf_function_binding,
};
use winmad_abi::NtStatus;

/// How many requests may wait in a shared queue.
const CROWD: usize = 32;

/// The queues that a control device's files share. They last as long as the device takes opens.
pub(super) struct DeviceQueues {
    reads: SharedQueue,
    ioctls: SharedQueue,
}

struct SharedQueue {
    handle: WDFQUEUE,
    /// The sum of the files' counts of their requests in it.
    waiting: Shared<AtomicUsize>,
}

// SAFETY: a queue belongs to no thread.
unsafe impl Send for SharedQueue {}
// SAFETY: the framework synchronises its use.
unsafe impl Sync for SharedQueue {}

impl DeviceQueues {
    /// # Safety
    /// The device must be alive, and not yet complete.
    pub unsafe fn new(device: WDFDEVICE) -> Result<Self, NtStatus> {
        let create = |is_default| {
            Ok::<_, NtStatus>(SharedQueue {
                // SAFETY: the caller's promise.
                handle: unsafe { create_manual_queue(device, is_default) }?,
                waiting: Shared::new(AtomicUsize::new(0))?,
            })
        };
        let (reads, ioctls) = (create(true)?, create(false)?);
        // SAFETY: both objects are alive.
        check(unsafe {
            call_unsafe_wdf_function_binding!(
                WdfDeviceConfigureRequestDispatching,
                device,
                ioctls.handle,
                _WDF_REQUEST_TYPE::WdfRequestTypeDeviceControl
            )
        })?;
        Ok(Self { reads, ioctls })
    }
}

/// # Safety
/// The device must not have been destroyed.
unsafe fn create_manual_queue(device: WDFDEVICE, is_default: bool) -> Result<WDFQUEUE, NtStatus> {
    let mut config = sized!(WDF_IO_QUEUE_CONFIG before Driver {
        DispatchType: _WDF_IO_QUEUE_DISPATCH_TYPE::WdfIoQueueDispatchManual,
        PowerManaged: _WDF_TRI_STATE::WdfFalse,
        DefaultQueue: is_default.into(),
    });
    let mut queue = null_mut();
    // SAFETY: the caller's promise, and the rest are locals.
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

/// A file that is being opened on the control device.
///
/// Invariant: the device, its queues and the file are alive while this is.
pub struct Opening<'a> {
    device: WDFDEVICE,
    queues: &'a DeviceQueues,
    file: WDFFILEOBJECT,
}

/// Keeps the control device's memory.
///
/// KMDF uses the device after it has told a request's sender, by when the last handle may have
/// closed. So whoever completes a request must hold one of these.
pub struct DeviceReference(Reference<WDFDEVICE__>);

impl<'a> Opening<'a> {
    /// # Safety
    /// It must not outlive the create callback whose arguments these are.
    pub(super) unsafe fn new(
        device: WDFDEVICE,
        queues: &'a DeviceQueues,
        file: WDFFILEOBJECT,
    ) -> Self {
        Self {
            device,
            queues,
            file,
        }
    }

    pub fn device(&self) -> DeviceReference {
        // SAFETY: the invariant.
        DeviceReference(unsafe { Reference::new(self.device) })
    }

    /// A queue for this file's reads, and no other requests.
    pub fn read_queue(&self) -> WaitQueue {
        self.queue(&self.queues.reads)
    }

    /// A queue for this file's ioctls, and no other requests.
    pub fn ioctl_queue(&self) -> WaitQueue {
        self.queue(&self.queues.ioctls)
    }

    fn queue(&self, shared: &SharedQueue) -> WaitQueue {
        WaitQueue {
            device: self.device(),
            // SAFETY: the invariant.
            file: unsafe { Reference::new(self.file) },
            // SAFETY: the invariant.
            shared: unsafe { Reference::new(shared.handle) },
            crowd: shared.waiting.clone(),
            in_shared: 0,
            own: None,
            in_own: 0,
            took_own: false,
        }
    }
}

/// One file's requests that wait, oldest first. The framework completes one that is cancelled,
/// and all of them after the file's cleanup.
///
/// It works up to dispatch level, but dropping it needs passive level. It refers to its file, so
/// drop it in that file's cleanup.
pub struct WaitQueue {
    device: DeviceReference,
    file: Reference<WDFFILEOBJECT__>,
    shared: Reference<WDFQUEUE__>,
    crowd: Shared<AtomicUsize>,
    /// Cancellation lowers neither count, until a retrieval finds nothing.
    in_shared: usize,
    /// Its requests are older than any in the shared queue.
    own: Option<Reference<WDFQUEUE__>>,
    in_own: usize,
    /// Where the last request was taken from.
    took_own: bool,
}

impl WaitQueue {
    /// No more requests than this are waiting.
    pub fn at_most(&self) -> usize {
        self.in_shared + self.in_own
    }

    /// Whether the file's own queue holds that many requests. The few in the shared one do not count.
    pub fn holds(&mut self, count: usize) -> bool {
        self.in_own >= count && self.count_exactly() >= count
    }

    /// Adds a request that has just arrived on this queue's file.
    #[inline(always)]
    pub fn park(&mut self, request: Request) -> Result<(), Completion> {
        if self.crowd.load(Relaxed) < CROWD {
            return self.add_shared(request);
        }
        if self.own.is_none()
            && let Err(status) = self.create_own()
        {
            return Err(request.end(status));
        }
        self.add_shared(request)?;
        self.spill()
    }

    #[inline(always)]
    fn add_shared(&mut self, request: Request) -> Result<(), Completion> {
        let device = self.device.0.get();
        // SAFETY: the device is referenced, and the driver owns the request.
        request.hand_back(|request| unsafe {
            call_unsafe_wdf_function_binding!(WdfDeviceEnqueueRequest, device, request)
        })?;
        self.count_shared();
        Ok(())
    }

    /// Undoes the last `take`.
    pub fn put_back(&mut self, request: Request) -> Result<(), Completion> {
        if self.took_own {
            self.in_own += 1;
        } else {
            self.count_shared();
        }
        // SAFETY: the driver owns the request.
        request.hand_back(|request| unsafe {
            call_unsafe_wdf_function_binding!(WdfRequestRequeue, request)
        })
    }

    #[inline(always)]
    pub fn take(&mut self) -> Option<Request> {
        let own = self.take_own();
        self.took_own = own.is_some();
        let handle = match own {
            Some(handle) => handle,
            None => self.take_shared()?,
        };
        // SAFETY: the framework has just handed it over.
        Some(unsafe { Request::retrieved(handle) })
    }

    #[inline(always)]
    fn take_own(&mut self) -> Option<WDFREQUEST> {
        self.in_own = self.in_own.checked_sub(1)?;
        let queue = self.own.as_ref()?.get();
        // SAFETY: the queue is referenced.
        let request = retrieve(|found| unsafe {
            call_unsafe_wdf_function_binding!(WdfIoQueueRetrieveNextRequest, queue, found)
        });
        if request.is_none() {
            self.in_own = 0;
        }
        request
    }

    #[inline(always)]
    fn take_shared(&mut self) -> Option<WDFREQUEST> {
        if self.in_shared == 0 {
            return None;
        }
        let (queue, file) = (self.shared.get(), self.file.get());
        // SAFETY: both objects are referenced.
        let request = retrieve(|found| unsafe {
            call_unsafe_wdf_function_binding!(
                WdfIoQueueRetrieveRequestByFileObject,
                queue,
                file,
                found
            )
        });
        match request {
            Some(_) => self.uncount_shared(1),
            None => {
                cold_path();
                self.uncount_shared(self.in_shared);
            }
        }
        request
    }

    #[inline(always)]
    fn uncount_shared(&mut self, count: usize) {
        self.in_shared -= count;
        self.crowd.fetch_sub(count, Relaxed);
    }

    fn count_shared(&mut self) {
        self.in_shared += 1;
        self.crowd.fetch_add(1, Relaxed);
    }

    /// Moves this file's requests out of the shared queue.
    #[inline(always)]
    fn spill(&mut self) -> Result<(), Completion> {
        while let Some(own) = self.own.as_ref().map(Reference::get)
            && let Some(request) = self.take_shared()
        {
            // SAFETY: the queue is referenced, and the driver owns the request.
            check(unsafe {
                call_unsafe_wdf_function_binding!(WdfRequestForwardToIoQueue, request, own)
            })
            // SAFETY: the driver still owns it.
            .map_err(|status| unsafe { Request::retrieved(request) }.end(status))?;
            self.in_own += 1;
        }
        Ok(())
    }

    #[cold]
    fn create_own(&mut self) -> Result<(), NtStatus> {
        // SAFETY: the device is referenced, and the new queue is alive.
        self.own =
            Some(unsafe { Reference::new(create_manual_queue(self.device.0.get(), false)?) });
        Ok(())
    }

    /// Forgets the cancelled requests of the file's own queue, and returns the number of the rest.
    #[cold]
    fn count_exactly(&mut self) -> usize {
        if let Some(own) = &self.own {
            let mut queued = 0;
            // SAFETY: the queue is referenced, and the count is a local.
            let _ = unsafe {
                call_unsafe_wdf_function_binding!(
                    WdfIoQueueGetState,
                    own.get(),
                    &raw mut queued,
                    null_mut()
                )
            };
            self.in_own = queued as usize;
        }
        self.in_own
    }
}

/// Returns the request that one of the framework's retrievals has handed over.
fn retrieve(call: impl FnOnce(*mut WDFREQUEST) -> NTSTATUS) -> Option<WDFREQUEST> {
    let mut handle = null_mut();
    check(call(&raw mut handle)).ok().map(|()| handle)
}

impl Drop for WaitQueue {
    fn drop(&mut self) {
        self.uncount_shared(self.in_shared);
        if let Some(own) = &self.own {
            // SAFETY: the queue is referenced, and not used again.
            unsafe { call_unsafe_wdf_function_binding!(WdfObjectDelete, own.get().cast()) };
        }
    }
}
