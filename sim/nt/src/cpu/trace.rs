//! The driver's part of a thread's call stack.

use std::ffi::{c_int, c_void};

use super::Thread;
use crate::image::Instance;

const DEPTH: usize = 10;

/// Offsets in the image, innermost first, each within the instruction that was running.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Trace {
    offsets: [u32; DEPTH],
    len: usize,
}

unsafe extern "C" {
    fn _Unwind_Backtrace(
        visit: extern "C" fn(*mut c_void, *mut c_void) -> c_int,
        state: *mut c_void,
    ) -> c_int;
    fn _Unwind_GetCFA(frame: *mut c_void) -> usize;
}

impl Trace {
    pub(crate) fn offsets(&self) -> &[u32] {
        &self.offsets[..self.len]
    }

    /// The driver's frames nearest to the caller. It is slow, having to unwind ours first.
    pub(crate) fn capture() -> Self {
        extern "C" fn remember(frame: *mut c_void, last: *mut c_void) -> c_int {
            // SAFETY: the unwinder passes a live frame, and the pointer that it was given below.
            unsafe { last.cast::<usize>().write(_Unwind_GetCFA(frame)) };
            0
        }

        // The unwinder stops at the first frame that it has no tables for, which is the driver's.
        let mut stack = 0usize;
        // SAFETY: `remember` writes one word through the pointer.
        unsafe { _Unwind_Backtrace(remember, (&raw mut stack).cast()) };
        Self::from_return_slot(stack.saturating_sub(8))
    }

    /// The driver's frames, given where on this thread's stack a return address into it lies.
    pub(crate) fn from_return_slot(slot: usize) -> Self {
        Thread::with(|thread| match (thread.kernel(), thread.frame.get()) {
            (Some(kernel), Some(frame)) => Self::walk(&kernel.core.instance, slot, frame.entry),
            _ => Self::default(),
        })
    }

    fn walk(instance: &Instance, mut slot: usize, entry: usize) -> Self {
        let mut trace = Self::default();
        while trace.len < DEPTH && (super::escape::stack_pointer()..entry).contains(&slot) {
            // SAFETY: the slot is in the live part of this thread's stack.
            let address = unsafe { (slot as *const usize).read_volatile() };
            let Some(offset) = instance.offset_of(address.wrapping_sub(1)) else {
                break;
            };
            trace.offsets[trace.len] = offset;
            trace.len += 1;
            slot += 8 + instance.frame_size(offset);
        }
        trace
    }
}
