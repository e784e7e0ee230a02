//! Ranges of this process's address space.

use std::ffi::c_int;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::{AsRawFd, FromRawFd};

pub(crate) use libc::{PROT_EXEC, PROT_NONE, PROT_READ, PROT_WRITE};

pub(crate) const PAGE: usize = 4096;

const ANONYMOUS: c_int = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;

/// Whole pages, unmapped on drop. Their contents are reached through raw pointers only.
#[derive(Debug)]
pub(crate) struct Mapping {
    address: usize,
    len: usize,
}

impl Mapping {
    /// Inaccessible pages that cost no memory.
    pub(crate) fn reserve(len: usize) -> io::Result<Self> {
        // SAFETY: with no address given, nothing is replaced.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), len, PROT_NONE, ANONYMOUS, -1, 0) };
        succeeded(start != libc::MAP_FAILED)?;
        Ok(Self {
            address: start as usize,
            len,
        })
    }

    /// The first `len` bytes of a file, writable, followed by an inaccessible page.
    pub(crate) fn of_file(file: &File, len: usize) -> io::Result<Self> {
        let len = len.next_multiple_of(PAGE);
        let mapping = Self::reserve(len + PAGE)?;
        if len > 0 {
            mapping.share(0..len, PROT_READ | PROT_WRITE, file, 0)?;
        }
        Ok(mapping)
    }

    pub(crate) fn address(&self) -> usize {
        self.address
    }

    pub(crate) fn protect(&self, range: Range<usize>, access: c_int) -> io::Result<()> {
        // SAFETY: the pages are ours, and no reference points into them.
        succeeded(unsafe { libc::mprotect(self.start_of(&range), range.len(), access) } == 0)
    }

    /// Puts part of a file in place of some pages.
    pub(crate) fn share(
        &self,
        range: Range<usize>,
        access: c_int,
        file: &File,
        offset: usize,
    ) -> io::Result<()> {
        self.replace(range, access, libc::MAP_SHARED, file.as_raw_fd(), offset)
    }

    /// Gives the memory back and keeps the addresses, inaccessible.
    pub(crate) fn discard(&self) -> io::Result<()> {
        self.replace(0..self.len, PROT_NONE, ANONYMOUS, -1, 0)
    }

    fn replace(
        &self,
        range: Range<usize>,
        access: c_int,
        flags: c_int,
        fd: c_int,
        offset: usize,
    ) -> io::Result<()> {
        let (start, flags) = (self.start_of(&range), flags | libc::MAP_FIXED);
        // SAFETY: the pages are ours, and no reference points into them.
        let start = unsafe { libc::mmap(start, range.len(), access, flags, fd, offset as i64) };
        succeeded(start != libc::MAP_FAILED)
    }

    fn start_of(&self, range: &Range<usize>) -> *mut libc::c_void {
        assert!(range.start <= range.end && range.end <= self.len);
        (self.address + range.start) as *mut _
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: the pages are ours.
        unsafe { libc::munmap(self.address as *mut _, self.len) };
    }
}

/// A file of zeroes in memory, which costs nothing until it is touched.
pub(crate) fn anonymous_file(len: usize) -> io::Result<File> {
    // SAFETY: the name is a C string.
    let fd = unsafe { libc::memfd_create(c"process memory".as_ptr(), libc::MFD_CLOEXEC) };
    succeeded(fd >= 0)?;
    // SAFETY: the descriptor is new.
    let file = unsafe { File::from_raw_fd(fd) };
    file.set_len(len as u64)?;
    Ok(file)
}

fn succeeded(ok: bool) -> io::Result<()> {
    if ok {
        Ok(())
    } else {
        Err(io::Error::last_os_error())
    }
}
