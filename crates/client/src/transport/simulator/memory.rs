//! Memory that the simulator maps as well, which is how its kernel reaches a client's pages.

use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use rustix::fs::{MemfdFlags, SealFlags, fcntl_add_seals, ftruncate, memfd_create};
use rustix::mm::{MapFlags, ProtFlags, mmap, munmap};
use winmad_sim_protocol::Request;

use super::link::Link;
use crate::transport::Memory;
use crate::{Error, Result};

/// Invariant: `bytes` is a shared, writable mapping of a file that cannot shrink.
pub struct SharedMemory {
    bytes: NonNull<[u8]>,
    link: Arc<Link>,
}

// SAFETY: a mapping belongs to the process, not to a thread.
unsafe impl Send for SharedMemory {}
// SAFETY: a shared reference gives out nothing but the pointer.
unsafe impl Sync for SharedMemory {}

impl SharedMemory {
    pub fn new(link: &Arc<Link>, length: usize) -> Result<Self> {
        let (file, bytes) = map_new_file(length)?;
        let memory = Self {
            bytes,
            link: Arc::clone(link),
        };
        let request = Request::Map {
            address: memory.address(),
            length: length as u64,
        };
        match link.wait(link.start(request, Some(file.as_fd()))?, None)? {
            Some(completion) if completion.status.is_success() => Ok(memory),
            _ => Err(Error::Io(io::ErrorKind::OutOfMemory.into())),
        }
    }

    fn address(&self) -> u64 {
        self.bytes.addr().get() as u64
    }
}

fn map_new_file(length: usize) -> io::Result<(OwnedFd, NonNull<[u8]>)> {
    let file = memfd_create(
        "winmad-buffer",
        MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING,
    )?;
    ftruncate(
        &file,
        (length as u64)
            .checked_next_multiple_of(4096)
            .unwrap_or(u64::MAX),
    )?;
    fcntl_add_seals(&file, SealFlags::SHRINK)?;
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: the kernel chooses the address, so no existing mapping is replaced.
    let start = unsafe { mmap(ptr::null_mut(), length, access, MapFlags::SHARED, &file, 0) }?;
    let start = NonNull::new(start.cast()).ok_or(io::ErrorKind::OutOfMemory)?;
    Ok((file, NonNull::slice_from_raw_parts(start, length)))
}

// SAFETY: by the invariant. Mappings are page-aligned, and a new file reads as zeros.
unsafe impl Memory for SharedMemory {
    fn bytes(&self) -> NonNull<[u8]> {
        self.bytes
    }
}

impl Drop for SharedMemory {
    fn drop(&mut self) {
        if self.link.is_ours() {
            // The reply is awaited because another handle may get the same address next. If the
            // simulator has gone, so has its mapping.
            let unmap = self.link.start(
                Request::Unmap {
                    address: self.address(),
                },
                None,
            );
            let _ = unmap.and_then(|ticket| self.link.wait(ticket, None));
        }
        // SAFETY: this is the mapping that `new` made, and `Memory` promises it only until now.
        let _ = unsafe { munmap(self.bytes.as_ptr().cast(), self.bytes.len()) };
    }
}
