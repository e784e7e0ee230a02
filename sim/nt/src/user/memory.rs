//! A process's memory, as far as the driver can lock it.
//!
//! Each region is backed by a file, so that its owner, which may be another Linux process, and the
//! kernel see the same pages at different addresses.

use std::collections::BTreeMap;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use crate::mapping::{self, Mapping, PAGE, PROT_READ, PROT_WRITE};
use crate::{Kernel, Process};

/// Windows keeps the lowest and the highest 64 KiB of user space inaccessible. Linux uses the
/// latter, so only the true end counts here.
const USER_SPACE: Range<usize> = 0x1_0000..0x8000_0000_0000;

/// What a process may do with a page.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Protection {
    /// Read it.
    ReadOnly,
    /// Read and write it.
    ReadWrite,
}

/// Regions by their first address.
#[derive(Default)]
pub(super) struct AddressSpace(BTreeMap<usize, Region>);

#[derive(Clone)]
struct Region {
    file: Arc<File>,
    offset: usize,
    len: usize,
    protection: Protection,
}

/// The pages that hold any of a range of bytes.
fn pages_around(address: usize, len: usize) -> Range<usize> {
    address / PAGE * PAGE..address.saturating_add(len).saturating_add(PAGE - 1) / PAGE * PAGE
}

impl AddressSpace {
    /// Splits regions so that none crosses either end of `range`, and returns those within it.
    fn isolate(&mut self, range: Range<usize>) -> impl Iterator<Item = (&usize, &mut Region)> {
        for cut in [range.start, range.end] {
            if let Some((start, head)) = self.0.range_mut(..cut).next_back()
                && cut - start < head.len
            {
                let kept = cut - start;
                let tail = Region {
                    offset: head.offset + kept,
                    len: head.len - kept,
                    ..head.clone()
                };
                head.len = kept;
                self.0.insert(cut, tail);
            }
        }
        self.0.range_mut(range)
    }

    fn remove(&mut self, range: Range<usize>) {
        self.isolate(range.clone()).count();
        self.0.retain(|start, _| !range.contains(start));
    }
}

/// Locked pages, which outlast the addresses that they had.
pub(crate) struct Pages(Vec<Region>);

impl Pages {
    pub(crate) fn count(&self) -> usize {
        self.0.iter().map(|region| region.len / PAGE).sum()
    }

    /// Maps them side by side, before an inaccessible page.
    pub(crate) fn map(&self, writable: bool) -> io::Result<Mapping> {
        let view = Mapping::reserve((self.count() + 1) * PAGE)?;
        let access = if writable {
            PROT_READ | PROT_WRITE
        } else {
            PROT_READ
        };
        let mut start = 0;
        for Region {
            file, offset, len, ..
        } in &self.0
        {
            view.share(start..start + len, access, file, *offset)?;
            start += len;
        }
        Ok(view)
    }
}

impl Kernel {
    /// The pages behind a range of a process's memory, if all of them allow the access.
    pub(crate) fn pages_of(
        &self,
        serial: u64,
        address: usize,
        len: usize,
        for_writing: bool,
    ) -> Option<Pages> {
        let process = self
            .core
            .processes
            .lock()
            .iter()
            .find(|p| p.0.caller.serial == serial)?
            .clone();
        let range = pages_around(address, len);
        let needed = if for_writing {
            Protection::ReadWrite
        } else {
            Protection::ReadOnly
        };
        let mut space = process.0.memory.lock();
        let usable = space
            .isolate(range.clone())
            .filter(|(_, region)| region.protection >= needed);
        let pages = Pages(usable.map(|(_, region)| region.clone()).collect());
        (range.end <= USER_SPACE.end && pages.count() * PAGE == range.len()).then_some(pages)
    }
}

impl Process {
    /// Gives the process the first `len` bytes of a file at `address`, in place of whatever was
    /// there. The address is the process's own: nothing is mapped there in the simulator.
    pub fn map_shared(&self, address: usize, len: usize, file: OwnedFd) -> io::Result<()> {
        let (file, range) = (File::from(file), pages_around(address, len));
        let refuse = |why| Err(io::Error::new(io::ErrorKind::InvalidInput, why));
        if len == 0
            || range.start != address
            || address < USER_SPACE.start
            || range.end > USER_SPACE.end
        {
            return refuse("shared memory must start on a page and lie in user space");
        }
        if file.metadata()?.len() < len as u64 {
            return refuse("the file is shorter than the memory that it should back");
        }
        let (file, protection) = (Arc::new(file), Protection::ReadWrite);
        let mut space = self.0.memory.lock();
        space.remove(range.clone());
        space.0.insert(
            address,
            Region {
                file,
                offset: 0,
                len: range.len(),
                protection,
            },
        );
        Ok(())
    }

    /// Frees the pages that hold a range. Those that the driver has locked live on for it.
    pub fn unmap(&self, address: usize, len: usize) {
        self.0.memory.lock().remove(pages_around(address, len));
    }

    /// Changes what the driver's probe finds in the pages that hold a range.
    pub fn protect(&self, address: usize, len: usize, protection: Protection) {
        let mut space = self.0.memory.lock();
        space
            .isolate(pages_around(address, len))
            .for_each(|(_, region)| region.protection = protection);
    }

    /// Zeroed memory, whose address in the process is where it is mapped here. Pages cost nothing
    /// until they are touched. Panics if the system refuses.
    pub fn allocate(&self, len: usize) -> Memory {
        self.back(None, len)
            .expect("the system should allow more shared memory")
    }

    /// Zeroed memory at a chosen address of the process, such as one that fits in 32 bits.
    pub fn allocate_at(&self, address: usize, len: usize) -> Memory {
        self.back(Some(address), len)
            .expect("the address should be a page in user space")
    }

    fn back(&self, address: Option<usize>, len: usize) -> io::Result<Memory> {
        let file = mapping::anonymous_file(len.next_multiple_of(PAGE))?;
        let view = Mapping::of_file(&file, len)?;
        let address = address.unwrap_or(view.address());
        self.map_shared(address, len, file.into())?;
        Ok(Memory {
            process: self.clone(),
            address,
            len,
            view,
        })
    }
}

/// Memory of a process, freed on drop.
pub struct Memory {
    process: Process,
    address: usize,
    len: usize,
    view: Mapping,
}

impl Memory {
    /// Its address in the process: the one to give the driver.
    pub fn address(&self) -> usize {
        self.address
    }

    /// Its size in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Where the simulator can reach it. The driver may write there at any moment.
    pub fn as_ptr(&self) -> *mut u8 {
        self.view.address() as *mut u8
    }

    /// Copies bytes out.
    pub fn read(&self, offset: usize, len: usize) -> Vec<u8> {
        let mut bytes = vec![0; len];
        // SAFETY: the range is mapped, and the vector is as long.
        unsafe {
            self.range(offset, len)
                .copy_to_nonoverlapping(bytes.as_mut_ptr(), len)
        };
        bytes
    }

    /// Copies bytes in.
    pub fn write(&self, offset: usize, bytes: &[u8]) {
        // SAFETY: the range is mapped, and no reference points into it.
        unsafe {
            self.range(offset, bytes.len())
                .copy_from_nonoverlapping(bytes.as_ptr(), bytes.len())
        };
    }

    fn range(&self, offset: usize, len: usize) -> *mut u8 {
        assert!(
            offset <= self.len && len <= self.len - offset,
            "the range lies outside the memory"
        );
        self.as_ptr().wrapping_add(offset)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.process.unmap(self.address, self.len);
    }
}
