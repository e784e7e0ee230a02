//! A part of a client's pinned memory: a head of fixed size, and then a body.
//!
//! The client can rewrite it at any moment, so nothing here lends out its bytes. They are
//! copied out before anyone looks at them.

use super::{pinned::Pinned, pool::OutOfRange, revocable::OwnedGuard, shared::Shared};
use core::arch::asm;
use core::ptr::NonNull;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering};

/// The pages cannot be released while this lives.
///
/// Invariant: `HEAD + length` bytes are mapped at `start`, which is aligned to 8 bytes.
pub struct Window<const HEAD: usize> {
    start: NonNull<u8>,
    length: u32,
    _pages: Shared<OwnedGuard<Pinned>>,
}

// SAFETY: the mapping is valid in every process and on every thread.
unsafe impl<const HEAD: usize> Send for Window<HEAD> {}
// SAFETY: every access already allows for concurrent writers.
unsafe impl<const HEAD: usize> Sync for Window<HEAD> {}

impl<const HEAD: usize> Window<HEAD> {
    /// `None` unless the range lies inside the pages, is aligned, and has room for the head.
    pub fn new(pages: &Shared<OwnedGuard<Pinned>>, offset: u32, size: u32) -> Option<Self> {
        let start = pages.locate(offset, size)?;
        Some(Self {
            start: Some(start).filter(|start| start.cast::<u64>().is_aligned())?,
            length: size.checked_sub(HEAD.try_into().ok()?)?,
            _pages: pages.clone(),
        })
    }

    pub fn zero_head(&self) {
        // SAFETY: the head is mapped and writable, and no slice points into it.
        unsafe { self.start.write_bytes(0, HEAD) };
    }

    /// Loads a word of the head, before whatever follows.
    pub fn load_u64<const AT: usize>(&self) -> u64 {
        // SAFETY: the word is mapped and aligned.
        unsafe { AtomicU64::from_ptr(self.word::<u64, AT>()) }.load(Ordering::Acquire)
    }

    /// Stores a word of the head, after whatever came before.
    pub fn store_u64<const AT: usize>(&self, value: u64) {
        // SAFETY: the word is mapped and aligned.
        unsafe { AtomicU64::from_ptr(self.word::<u64, AT>()) }.store(value, Ordering::Release);
    }

    /// As [`store_u64`](Self::store_u64).
    pub fn store_u32<const AT: usize>(&self, value: u32) {
        // SAFETY: the word is mapped and aligned.
        unsafe { AtomicU32::from_ptr(self.word::<u32, AT>()) }.store(value, Ordering::Release);
    }

    /// Fills `to` with the body's bytes from `offset` on.
    #[inline(always)]
    pub fn read(&self, offset: u32, to: &mut [u8]) -> Result<(), OutOfRange> {
        let from = self.locate(offset, to.len())?;
        // SAFETY: the source is mapped, and is not kernel memory, which `to` is. The empty
        // assembly makes the copy real: the compiler cannot read the source again in its place.
        unsafe {
            from.copy_to_nonoverlapping(to.as_mut_ptr(), to.len());
            asm!("/* {} */", in(reg) to.as_mut_ptr(), options(nostack, preserves_flags));
        }
        Ok(())
    }

    /// Copies `from` to `offset` in the body, and returns the offset that follows.
    #[inline(always)]
    pub fn write(&self, offset: u32, from: &[u8]) -> Result<u32, OutOfRange> {
        let to = self.locate(offset, from.len())?;
        // SAFETY: the destination is mapped and writable, and no slice points into it.
        unsafe { to.copy_from_nonoverlapping(from.as_ptr(), from.len()) };
        Ok(offset + from.len() as u32)
    }

    /// A word that lies in the head and is aligned, or else this does not compile.
    fn word<T, const AT: usize>(&self) -> *mut T {
        const { assert!(AT + size_of::<T>() <= HEAD && AT.is_multiple_of(size_of::<T>())) };
        self.start.as_ptr().wrapping_add(AT).cast()
    }

    #[inline(always)]
    fn locate(&self, offset: u32, length: usize) -> Result<*mut u8, OutOfRange> {
        // A slice's length is too small for the sum to overflow.
        if offset as usize + length > self.length as usize {
            return Err(OutOfRange);
        }
        Ok(self.start.as_ptr().wrapping_add(HEAD + offset as usize))
    }
}
