//! A range of a client's memory, locked and mapped into the kernel.
//! It is reached through a [`Window`](super::window::Window).

use super::framework::check;
use super::pool::try_zeroed;
use alloc::vec::Vec;
use core::ptr::{NonNull, null_mut};
use wdk_sys::{
    _LOCK_OPERATION, _MEMORY_CACHING_TYPE, _MM_PAGE_PRIORITY, _MODE, KPROCESSOR_MODE,
    LOCK_OPERATION, MDL, NTSTATUS, PMDL, ntddk,
};
use winmad_abi::NtStatus;

const PAGE_SIZE: u64 = 4096;

unsafe extern "C" {
    /// In probe.c.
    fn winmad_probe_and_lock(
        mdl: PMDL,
        mode: KPROCESSOR_MODE,
        operation: LOCK_OPERATION,
    ) -> NTSTATUS;
}

/// Invariant: not empty, not wrapping, and short enough for one MDL.
#[derive(Clone, Copy)]
pub struct UserRange {
    address: u64,
    length: u32,
}

impl UserRange {
    pub fn new(address: u64, length: u64) -> Result<Self, NtStatus> {
        if length == 0 || address.checked_add(length).is_none() {
            return Err(NtStatus::INVALID_PARAMETER);
        }
        if length > (1 << 32) - PAGE_SIZE {
            return Err(NtStatus::QUOTA_EXCEEDED);
        }
        Ok(Self {
            address,
            length: length as u32,
        })
    }

    /// The pool that an MDL for it takes.
    pub fn mdl_size(self) -> u64 {
        size_of::<MDL>() as u64 + self.span() / PAGE_SIZE * size_of::<usize>() as u64
    }

    /// The size of the whole pages that it touches.
    pub fn span(self) -> u64 {
        (self.address % PAGE_SIZE + u64::from(self.length)).next_multiple_of(PAGE_SIZE)
    }
}

/// Invariant: the block is an MDL whose pages are locked.
struct LockedMdl(Vec<u64>);

impl LockedMdl {
    fn new(range: UserRange) -> Result<Self, NtStatus> {
        // SAFETY: it only does arithmetic.
        let size = unsafe { ntddk::MmSizeOfMdl(range.address as _, range.length.into()) } as usize;
        let mut block = try_zeroed::<u64>(size.div_ceil(8))?;
        let mdl = block.as_mut_ptr().cast::<MDL>();
        // `MmInitializeMdl`. `Size` overflows above 16 MiB, so nothing may rely on it.
        let header = MDL {
            Size: size as i16,
            StartVa: (range.address & !(PAGE_SIZE - 1)) as _,
            ByteOffset: (range.address % PAGE_SIZE) as u32,
            ByteCount: range.length,
            ..Default::default()
        };
        // SAFETY: the block has room for the header and each page. Probing as user mode refuses
        // any address that the caller could not write itself.
        check(unsafe {
            mdl.write(header);
            winmad_probe_and_lock(
                mdl,
                _MODE::UserMode as KPROCESSOR_MODE,
                _LOCK_OPERATION::IoModifyAccess,
            )
        })?;
        Ok(Self(block))
    }

    fn raw(&mut self) -> PMDL {
        self.0.as_mut_ptr().cast()
    }
}

impl Drop for LockedMdl {
    fn drop(&mut self) {
        // SAFETY: the pages are locked. This also removes their mapping.
        unsafe { ntddk::MmUnlockPages(self.raw()) };
    }
}

/// It must be dropped before its process has exited, or Windows stops.
///
/// Invariant: `length` bytes are mapped at `base` while the MDL lives.
pub struct Pinned {
    base: NonNull<u8>,
    length: usize,
    _mdl: LockedMdl,
}

// SAFETY: the mapping is valid in every process and on every thread.
unsafe impl Send for Pinned {}
// SAFETY: it only says where the mapping is.
unsafe impl Sync for Pinned {}

impl Pinned {
    /// Pins a range of the current process. Needs passive level.
    pub fn new(range: UserRange) -> Result<Self, NtStatus> {
        let mut mdl = LockedMdl::new(range)?;
        let (mode, caching) = (
            _MODE::KernelMode as KPROCESSOR_MODE,
            _MEMORY_CACHING_TYPE::MmCached,
        );
        let priority =
            _MM_PAGE_PRIORITY::NormalPagePriority as u32 | super::windows::no_execute_mapping();
        // SAFETY: the pages are locked and not yet mapped.
        let base = unsafe {
            ntddk::MmMapLockedPagesSpecifyCache(
                mdl.raw(),
                mode,
                caching,
                null_mut(),
                0,
                priority as _,
            )
        };
        let base = NonNull::new(base.cast()).ok_or(NtStatus::INSUFFICIENT_RESOURCES)?;
        Ok(Self {
            base,
            length: range.length as usize,
            _mdl: mdl,
        })
    }

    /// Where a range starts, if it lies inside.
    pub(super) fn locate(&self, offset: u32, length: u32) -> Option<NonNull<u8>> {
        if offset as usize + length as usize > self.length {
            return None;
        }
        // SAFETY: the offset lies in the mapping, or at its end.
        Some(unsafe { self.base.add(offset as usize) })
    }
}
