//! The memory that the driver is given: pool, object contexts and request buffers.
//!
//! A block either ends at an inaccessible page, or lies between red zones. Once freed it waits in
//! a quarantine, inaccessible or poisoned, so that its address is not soon used again.

use std::alloc::{self, Layout};
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use winmad_sim_sched::Mutex;

use crate::cpu::Trace;
use crate::mapping::{Mapping, PAGE, PROT_READ, PROT_WRITE};
use crate::{GuardPages, Kernel, Options, Rule, Verifier};

const RED_ZONE: usize = 32;
const RED: u8 = 0xFD;
const UNINITIALIZED: u8 = 0xCD;
const FREED: u8 = 0xDD;
/// Only this much of a block is poisoned, and only blocks up to this size wait with their memory.
const POISON_REACH: usize = 64 * 1024;
const QUARANTINE: usize = 512;

/// Each guarded block takes two of the 65,530 mappings that Linux allows a whole process.
const MAX_GUARDED: usize = 12_000;
static GUARDED: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Contents {
    Zeroed,
    Uninitialized,
    /// The caller fills what matters.
    Any,
}

pub(crate) struct Block {
    address: usize,
    len: usize,
    what: &'static str,
    /// The block with its red zones.
    padded: Range<usize>,
    backing: Backing,
}

enum Backing {
    Allocated(usize, Layout),
    Guarded(Mapping),
}

pub(crate) struct Heap {
    /// `None` with the verifier off.
    guard_pages: Option<GuardPages>,
    allocations: AtomicU64,
    watched: Mutex<Watched>,
}

#[derive(Default)]
struct Watched {
    quarantine: VecDeque<Block>,
    /// The kind and length of each live guarded block, by the address of its guard page.
    guards: BTreeMap<usize, (&'static str, usize)>,
}

impl Block {
    pub(crate) fn address(&self) -> usize {
        self.address
    }

    pub(crate) fn len(&self) -> usize {
        self.len
    }

    /// The contents, while the driver has no business with them.
    pub(crate) fn bytes(&mut self) -> &mut [u8] {
        self.part(self.address..self.address + self.len)
    }

    fn part(&mut self, range: Range<usize>) -> &mut [u8] {
        debug_assert!(self.padded.start <= range.start && range.end <= self.padded.end);
        // SAFETY: the range is within the block's own memory.
        unsafe { std::slice::from_raw_parts_mut(range.start as *mut u8, range.len()) }
    }

    fn red_zones(&self) -> [Range<usize>; 2] {
        [
            self.padded.start..self.address,
            self.address + self.len..self.padded.end,
        ]
    }

    fn holds_only(&mut self, range: Range<usize>, byte: u8) -> bool {
        self.part(range)
            .iter()
            .fold(0, |stray, &found| stray | (found ^ byte))
            == 0
    }

    fn allocated(
        what: &'static str,
        len: usize,
        align: usize,
        zone: usize,
        zeroed: bool,
    ) -> Option<Self> {
        // Zeroed memory of the allocator's natural alignment costs nothing until it is touched.
        let size = len.checked_add(2 * zone + align)?;
        let layout = Layout::from_size_align(size, 16).ok()?;
        // SAFETY: the size is not zero.
        let start = unsafe {
            if zeroed {
                alloc::alloc_zeroed(layout)
            } else {
                alloc::alloc(layout)
            }
        };
        let start = (!start.is_null()).then_some(start as usize)?;
        let address = (start + zone).next_multiple_of(align);
        let padded = address - zone..address + len + zone;
        Some(Self {
            address,
            len,
            what,
            padded,
            backing: Backing::Allocated(start, layout),
        })
    }

    fn guarded(what: &'static str, len: usize, align: usize) -> Option<Self> {
        let usable = len
            .checked_add(RED_ZONE + align)?
            .checked_next_multiple_of(PAGE)?;
        let mapping = Mapping::reserve(usable.checked_add(PAGE)?).ok()?;
        mapping.protect(0..usable, PROT_READ | PROT_WRITE).ok()?;
        let end = mapping.address() + usable;
        let address = (end - len) / align * align;
        GUARDED.fetch_add(1, Relaxed);
        let backing = Backing::Guarded(mapping);
        Some(Self {
            address,
            len,
            what,
            padded: address - RED_ZONE..end,
            backing,
        })
    }
}

impl Drop for Block {
    fn drop(&mut self) {
        match self.backing {
            // SAFETY: this is the allocation, with its layout.
            Backing::Allocated(start, layout) => unsafe {
                alloc::dealloc(start as *mut u8, layout)
            },
            Backing::Guarded(_) => _ = GUARDED.fetch_sub(1, Relaxed),
        }
    }
}

/// Seeded machines come and go by the thousand. Left to itself, glibc gives their memory back to
/// Linux each time, and half of a search is spent on page faults.
#[cfg(target_env = "gnu")]
fn keep_freed_memory() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    // SAFETY: these only tune the allocator, under its own lock.
    ONCE.call_once(|| unsafe {
        libc::mallopt(libc::M_TRIM_THRESHOLD, 64 << 20);
        libc::mallopt(libc::M_MMAP_THRESHOLD, 4 << 20);
    });
}

impl Heap {
    pub(crate) fn new(options: &Options) -> Self {
        #[cfg(target_env = "gnu")]
        if winmad_sim_sched::is_seeded() {
            keep_freed_memory();
        }
        Self {
            guard_pages: (options.verifier != Verifier::Off).then_some(options.guard_pages),
            allocations: AtomicU64::new(0),
            watched: Mutex::default(),
        }
    }

    /// A block for the driver, which findings call `what`.
    pub(crate) fn allocate(
        &self,
        what: &'static str,
        len: usize,
        align: usize,
        contents: Contents,
    ) -> Option<Block> {
        let zeroed = contents == Contents::Zeroed;
        let Some(guard_pages) = self.guard_pages else {
            return Block::allocated(what, len, align, 0, zeroed);
        };
        let serial = self.allocations.fetch_add(1, Relaxed);
        let wants_guard = match guard_pages {
            GuardPages::None => false,
            GuardPages::Sampled => serial < 1000 || serial.is_multiple_of(61),
            GuardPages::All => true,
        };
        let guarded = (wants_guard && GUARDED.load(Relaxed) < MAX_GUARDED)
            .then(|| Block::guarded(what, len, align))
            .flatten()
            .inspect(|block| {
                _ = self
                    .watched
                    .lock()
                    .guards
                    .insert(block.padded.end, (what, len))
            });
        let mut block = guarded.or_else(|| Block::allocated(what, len, align, RED_ZONE, zeroed))?;
        for zone in block.red_zones() {
            block.part(zone).fill(RED);
        }
        if contents == Contents::Uninitialized {
            block.bytes()[..len.min(POISON_REACH)].fill(UNINITIALIZED);
        }
        Some(block)
    }

    /// What an access violation at `address` says about the driver.
    pub(crate) fn explain_fault(&self, address: usize) -> (Rule, String) {
        // The fault may have come under this very lock.
        if let Some(watched) = self.watched.try_lock() {
            if let Some((what, len)) = watched.guards.get(&(address / PAGE * PAGE)) {
                return (
                    Rule::Overrun,
                    format!("an access beyond {what} of {len} bytes"),
                );
            }
            if let Some(block) = watched
                .quarantine
                .iter()
                .find(|b| b.padded.contains(&address))
            {
                let (what, len, offset) =
                    (block.what, block.len, address.wrapping_sub(block.address));
                let message =
                    format!("an access at offset {offset} of freed {what} of {len} bytes");
                return (Rule::UseAfterFree, message);
            }
        }
        (
            Rule::Exception,
            format!("an access violation at {address:#x}"),
        )
    }
}

impl Kernel {
    /// Whether `address` lies in memory that the driver had, and that was freed not long ago.
    pub fn is_freed(&self, address: usize) -> bool {
        let watched = self.core.heap.watched.lock();
        watched
            .quarantine
            .iter()
            .any(|block| block.padded.contains(&address))
    }

    /// Takes a block back from the driver.
    pub(crate) fn free(&self, mut block: Block) {
        if !self.verifies() {
            return;
        }
        if !block
            .red_zones()
            .into_iter()
            .all(|zone| block.holds_only(zone, RED))
        {
            let message = format!("a write outside {} of {} bytes", block.what, block.len);
            self.report(Rule::Overrun, message);
        }
        match &block.backing {
            Backing::Guarded(mapping) => _ = mapping.discard(),
            Backing::Allocated(..) if block.len > POISON_REACH => return,
            Backing::Allocated(..) => block.bytes().fill(FREED),
        }
        let mut watched = self.core.heap.watched.lock();
        watched.guards.remove(&block.padded.end);
        let oldest =
            (watched.quarantine.len() == QUARANTINE).then(|| watched.quarantine.pop_front());
        watched.quarantine.push_back(block);
        drop(watched);
        oldest
            .flatten()
            .into_iter()
            .for_each(|oldest| self.check_untouched(oldest));
    }

    pub(crate) fn empty_quarantine(&self) {
        let blocks = std::mem::take(&mut self.core.heap.watched.lock().quarantine);
        blocks
            .into_iter()
            .for_each(|block| self.check_untouched(block));
    }

    fn check_untouched(&self, mut block: Block) {
        let contents = block.address..block.address + block.len;
        if matches!(block.backing, Backing::Allocated(..)) && !block.holds_only(contents, FREED) {
            let message = format!("a write to freed {} of {} bytes", block.what, block.len);
            self.report_from(Trace::default(), Rule::UseAfterFree, message);
        }
    }
}
