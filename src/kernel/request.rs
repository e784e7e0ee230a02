//! I/O requests, and their replies.

use super::irp::{Buffer, Irp, Operation};
use super::{framework::check, pool::OutOfRange};
use core::{mem::MaybeUninit, slice};
use wdk_sys::{NTSTATUS, PIRP, WDFREQUEST, call_unsafe_wdf_function_binding};
use winmad_abi::NtStatus;

/// Completing or parking a request consumes it, and its buffers borrow from it.
///
/// Invariant: the driver owns the request, and this is the only `Request` for it. The buffer is pool
/// that lasts until completion. It has room for `output` bytes, and starts with the `input` ones.
#[must_use = "a request must be completed"]
pub struct Request {
    handle: WDFREQUEST,
    buffer: Buffer,
    is_write: bool,
}

/// A request's IRP. Reading that costs far less than asking the framework for each part.
///
/// # Safety
/// The driver must own the request.
#[inline(always)]
pub(super) unsafe fn irp_of(handle: WDFREQUEST) -> PIRP {
    // SAFETY: the caller's promise.
    unsafe { call_unsafe_wdf_function_binding!(WdfRequestWdmGetIrp, handle) }
}

impl Request {
    /// # Safety
    /// The framework must just have handed over the request, on the control device, and the IRP must be its own.
    #[inline(always)]
    pub(super) unsafe fn new(handle: WDFREQUEST, irp: PIRP) -> Self {
        // SAFETY: the driver owns the IRP, and the control device's reads and writes are buffered.
        let (operation, buffer) = unsafe { Irp::parameters(irp) };
        Self {
            handle,
            buffer,
            is_write: matches!(operation, Operation::Write),
        }
    }

    /// A request that has waited in a queue. Only a read still has its buffer.
    ///
    /// # Safety
    /// The framework must just have handed over the request, on the control device.
    #[inline(always)]
    pub(super) unsafe fn retrieved(handle: WDFREQUEST) -> Self {
        Self {
            handle,
            // SAFETY: as in `new`.
            buffer: unsafe { Irp::read_buffer(irp_of(handle)) },
            is_write: false,
        }
    }

    /// The input, if it has `minimum` bytes. An ioctl's output takes its place, hence the borrow.
    pub fn input(&self, minimum: usize) -> Result<&[u8], NtStatus> {
        let Buffer { start, input, .. } = self.buffer;
        if (input as usize) < minimum {
            return Err(NtStatus::BUFFER_TOO_SMALL);
        }
        // SAFETY: the invariant.
        Ok(unsafe { slice::from_raw_parts(start.as_ptr().cast(), input as usize) })
    }

    /// Checks that the output has room for `minimum` bytes.
    pub fn check_output(&self, minimum: usize) -> Result<(), NtStatus> {
        if (self.buffer.output as usize) < minimum {
            return Err(NtStatus::BUFFER_TOO_SMALL);
        }
        Ok(())
    }

    pub fn into_reply(self) -> Reply {
        Reply {
            request: self,
            written: 0,
        }
    }

    /// Ends the request with no output.
    pub fn end(self, status: NtStatus) -> Completion {
        self.into_reply().finish(status)
    }

    /// Ends the request with no output, and completes it.
    pub fn complete(self, status: NtStatus) {
        self.end(status).complete();
    }

    /// Lends a write's input to `consume`. If that succeeds, the sender hears that all was taken.
    #[inline(always)]
    pub fn consume_input(
        self,
        minimum: usize,
        consume: impl FnOnce(&[u8]) -> Result<(), NtStatus>,
    ) -> Completion {
        // Only a write's count is of its input. An ioctl's would be of output that nobody wrote.
        if !self.is_write {
            return self.end(NtStatus::INVALID_DEVICE_REQUEST);
        }
        match self
            .input(minimum)
            .and_then(|input| consume(input).map(|()| input.len()))
        {
            Ok(information) => Completion {
                request: self,
                status: NtStatus::SUCCESS,
                information,
            },
            Err(status) => self.end(status),
        }
    }

    /// Gives the request to the framework, unless the call that does so fails.
    pub(super) fn hand_back(
        self,
        call: impl FnOnce(WDFREQUEST) -> NTSTATUS,
    ) -> Result<(), Completion> {
        check(call(self.handle)).map_err(|status| self.end(status))
    }
}

/// Writes a request's output. It owns the count, so no byte is reported that was not written.
///
/// Invariant: the first `written` bytes of the output have been written.
#[must_use = "a request must be completed"]
pub struct Reply {
    request: Request,
    written: usize,
}

impl Reply {
    /// The bytes that can still be written.
    pub fn room(&self) -> usize {
        self.request.buffer.output as usize - self.written
    }

    /// Appends all of `bytes`, or nothing.
    pub fn write(&mut self, bytes: &[u8]) -> Result<(), OutOfRange> {
        let written = self.written;
        let rest = self.buffer().get_mut(written..).ok_or(OutOfRange)?;
        let place = rest.get_mut(..bytes.len()).ok_or(OutOfRange)?;
        place.write_copy_of_slice(bytes);
        self.written += bytes.len();
        Ok(())
    }

    /// Replaces the first bytes, as for a header that counts what follows it.
    pub fn rewrite_start(&mut self, bytes: &[u8]) -> Result<(), OutOfRange> {
        let written = core::mem::take(&mut self.written);
        let result = self.write(bytes);
        self.written = self.written.max(written);
        result
    }

    /// Forgets all but the first `length` bytes.
    pub fn truncate(&mut self, length: usize) {
        self.written = self.written.min(length);
    }

    /// Gives the request back, with nothing written.
    pub fn into_request(self) -> Request {
        self.request
    }

    pub fn finish(self, status: NtStatus) -> Completion {
        Completion {
            request: self.request,
            status,
            information: self.written,
        }
    }

    /// Finishes with success and what was written, or with an error and nothing.
    pub fn finish_with(self, result: Result<(), impl Into<NtStatus>>) -> Completion {
        match result {
            Ok(()) => self.finish(NtStatus::SUCCESS),
            Err(error) => self.request.end(error.into()),
        }
    }

    fn buffer(&mut self) -> &mut [MaybeUninit<u8>] {
        let Buffer { start, output, .. } = self.request.buffer;
        // SAFETY: the request's invariant, and `self` is borrowed exclusively.
        unsafe { slice::from_raw_parts_mut(start.as_ptr(), output as usize) }
    }
}

/// A request whose result is settled, to be completed once no spin lock is held.
#[must_use = "a request must be completed"]
pub struct Completion {
    request: Request,
    status: NtStatus,
    information: usize,
}

impl Completion {
    /// Tells the sender. That runs other drivers' code, so hold no spin lock.
    pub fn complete(self) {
        // SAFETY: the driver owns the request, and `self` is consumed.
        unsafe {
            call_unsafe_wdf_function_binding!(
                WdfRequestCompleteWithInformation,
                self.request.handle,
                self.status.0 as NTSTATUS,
                self.information as u64
            );
        }
    }
}
