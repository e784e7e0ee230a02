//! One ring in shared memory. All of this crate's access to that memory is here.
//!
//! The driver is trusted to keep to the protocol, but not with this process's safety: every offset
//! and length that is read from the memory is checked before it is used.

use std::mem::offset_of;
use std::ptr::NonNull;
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, AtomicU64, Ordering};

use winmad_abi::record::Header;
use winmad_abi::ring::{
    CONTROL_SIZE, Control, Cursor, ENTRY_HEADER_SIZE, Geometry, Prefix, entry_size,
};
use zerocopy::IntoBytes;

use crate::transport::Memory;
use crate::{Error, NtStatus, Result};

const CORRUPT: Error = Error::Driver {
    operation: "using the ring",
    status: NtStatus::DATA_ERROR,
};

/// Invariant: `offset` is a multiple of 8, and the control block and the data lie within `memory`.
pub struct Circle {
    memory: Arc<dyn Memory>,
    offset: usize,
    geometry: Geometry,
}

/// An entry that has been copied out.
pub struct Entry {
    pub prefix: Prefix,
    pub header: Header,
    pub data: Vec<u8>,
}

impl Circle {
    pub fn new(memory: &Arc<dyn Memory>, offset: u32, size: u32) -> Option<Self> {
        let fits = offset.is_multiple_of(8)
            && u64::from(offset) + u64::from(size) <= memory.bytes().len() as u64;
        let geometry = Geometry::new(size).filter(|_| fits)?;
        Some(Self {
            memory: Arc::clone(memory),
            offset: offset as usize,
            geometry,
        })
    }

    /// Whether an entry with this much data fits when the ring is empty.
    pub fn can_hold(&self, length: u32) -> bool {
        entry_size(length) <= self.geometry.max_entry().into()
    }

    /// The entries produced and not yet consumed.
    pub fn entries(&self) -> Result<u32> {
        let (producer, consumer) = self.cursors()?;
        Ok(producer.entries.wrapping_sub(consumer.entries))
    }

    /// Whether the driver holds records that found no room here.
    pub fn has_backlog(&self) -> bool {
        self.word(offset_of!(Control, backlog))
            .load(Ordering::Acquire)
            != 0
    }

    /// Appends an entry, if there is room.
    pub fn push(&mut self, context: u64, header: &Header, data: &[u8]) -> Result<bool> {
        let (producer, consumer) = self.cursors()?;
        let size = entry_size(header.length);
        if size > self.geometry.free(producer.offset, consumer.offset).into() {
            return Ok(false);
        }
        let prefix = Prefix {
            context,
            ..Prefix::default()
        };
        let parts = [
            prefix.as_bytes(),
            header.as_bytes(),
            &data[..header.length as usize],
        ];
        parts
            .into_iter()
            .fold(producer.offset, |offset, part| self.copy_in(offset, part));
        self.publish(
            offset_of!(Control, producer),
            self.geometry.step(producer, size as u32),
        );
        Ok(true)
    }

    /// Removes the oldest entry.
    pub fn pop(&mut self) -> Result<Option<Entry>> {
        let (producer, consumer) = self.cursors()?;
        let used = self.geometry.used(producer.offset, consumer.offset);
        match used as usize {
            0 => return Ok(None),
            1..ENTRY_HEADER_SIZE => return Err(CORRUPT),
            _ => {}
        }
        let (mut prefix, mut header) = (Prefix::default(), Header::default());
        let offset = self.copy_out(consumer.offset, prefix.as_mut_bytes());
        let offset = self.copy_out(offset, header.as_mut_bytes());
        let length = if prefix.flags & Prefix::TOO_LARGE == 0 {
            header.length
        } else {
            0
        };
        if entry_size(length) > used.into() {
            return Err(CORRUPT);
        }
        let mut data = vec![0; length as usize];
        self.copy_out(offset, &mut data);
        self.publish(
            offset_of!(Control, consumer),
            self.geometry.step(consumer, entry_size(length) as u32),
        );
        Ok(Some(Entry {
            prefix,
            header,
            data,
        }))
    }

    /// The producer's and the consumer's.
    fn cursors(&self) -> Result<(Cursor, Cursor)> {
        let load = |field| Cursor::from_bits(self.cursor(field).load(Ordering::Acquire));
        let (producer, consumer) = (
            load(offset_of!(Control, producer)),
            load(offset_of!(Control, consumer)),
        );
        let working = self
            .word(offset_of!(Control, status))
            .load(Ordering::Relaxed)
            == 0;
        if working && self.geometry.holds(producer.offset) && self.geometry.holds(consumer.offset) {
            Ok((producer, consumer))
        } else {
            Err(CORRUPT)
        }
    }

    fn publish(&self, field: usize, cursor: Cursor) {
        self.cursor(field)
            .store(cursor.to_bits(), Ordering::Release);
    }

    fn cursor(&self, field: usize) -> &AtomicU64 {
        // SAFETY: a cursor is 8-aligned within the control block, which by the invariant is aligned
        // and lives as long as `self`. Both sides access it only as one atomic word.
        unsafe { self.at(field, size_of::<u64>()).cast().as_ref() }
    }

    fn word(&self, field: usize) -> &AtomicU32 {
        // SAFETY: as for a cursor, with a 4-aligned field.
        unsafe { self.at(field, size_of::<u32>()).cast().as_ref() }
    }

    /// Copies `bytes` into the data, round its end if need be, and gives the offset after them.
    fn copy_in(&self, offset: u32, bytes: &[u8]) -> u32 {
        let (first, second) = bytes.split_at(self.before_end(offset, bytes.len()));
        for (start, part) in [(offset as usize, first), (0, second)] {
            let target = self.at(CONTROL_SIZE + start, part.len());
            // SAFETY: `at` checked the range, into which no slice points. The driver does not look at
            // it until the cursor is published.
            unsafe {
                target
                    .as_ptr()
                    .copy_from_nonoverlapping(part.as_ptr(), part.len())
            };
        }
        self.geometry.advance(offset, bytes.len() as u32)
    }

    /// The reverse of [`copy_in`](Self::copy_in).
    fn copy_out(&self, offset: u32, bytes: &mut [u8]) -> u32 {
        let length = bytes.len();
        let (first, second) = bytes.split_at_mut(self.before_end(offset, length));
        for (start, part) in [(offset as usize, first), (0, second)] {
            let source = self.at(CONTROL_SIZE + start, part.len());
            // SAFETY: `at` checked the range, into which no slice points. The driver leaves it alone
            // until the cursor is published.
            unsafe {
                source
                    .as_ptr()
                    .copy_to_nonoverlapping(part.as_mut_ptr(), part.len())
            };
        }
        self.geometry.advance(offset, length as u32)
    }

    fn before_end(&self, offset: u32, length: usize) -> usize {
        length.min((self.geometry.capacity() - offset) as usize)
    }

    /// The address of `length` bytes at `position`, which is counted from the control block.
    fn at(&self, position: usize, length: usize) -> NonNull<u8> {
        assert!(position + length <= CONTROL_SIZE + self.geometry.capacity() as usize);
        // SAFETY: the range is within the ring, which by the invariant is within the memory.
        unsafe { self.memory.bytes().cast::<u8>().add(self.offset + position) }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    const SIZE: u32 = 1024;

    #[repr(align(4096))]
    struct Page([AtomicU32; 1024]);

    // SAFETY: the page is aligned and initialised, it stays put in its `Arc`, and atomics may be
    // written through a shared reference.
    unsafe impl Memory for Page {
        fn bytes(&self) -> NonNull<[u8]> {
            NonNull::slice_from_raw_parts(NonNull::from(&self.0).cast(), size_of::<Self>())
        }
    }

    fn circle() -> (Arc<Page>, Circle) {
        let page = Arc::new(Page([const { AtomicU32::new(0) }; 1024]));
        let circle = Circle::new(&(page.clone() as Arc<dyn Memory>), 0, SIZE).unwrap();
        (page, circle)
    }

    fn push(circle: &mut Circle, data: &[u8]) -> Result<bool> {
        let header = Header {
            length: data.len() as u32,
            ..Header::default()
        };
        circle.push(data.len() as u64, &header, data)
    }

    proptest! {
        #[test]
        fn it_is_a_queue_wherever_entries_wrap(steps in vec(any::<Option<Vec<u8>>>(), 0..100)) {
            let ((_, mut circle), mut model) = (circle(), VecDeque::new());
            for step in steps {
                match step {
                    Some(data) if push(&mut circle, &data).unwrap() => model.push_back((data.len() as u64, data)),
                    Some(_) => prop_assert!(!model.is_empty()),
                    None => {
                        let entry = circle.pop().unwrap().map(|entry| (entry.prefix.context, entry.data));
                        prop_assert_eq!(entry, model.pop_front());
                    }
                }
                prop_assert_eq!(circle.entries().unwrap() as usize, model.len());
            }
        }

        #[test]
        fn scribbles_never_take_it_outside_its_ring(
            scribbles in vec((prop_oneof![Just(0), Just(16), 32..256_usize], prop_oneof![0..1024_u32, any::<u32>()]), 0..50),
        ) {
            let (page, mut circle) = circle();
            for (word, value) in scribbles {
                let _ = push(&mut circle, &[0xAB; 200]);
                page.0[word].store(value & !7, Ordering::Relaxed);
                if let Ok(Some(entry)) = circle.pop() {
                    prop_assert!(entry.data.len() < SIZE as usize);
                }
            }
            prop_assert!(page.0[SIZE as usize / 4..].iter().all(|word| word.load(Ordering::Relaxed) == 0));
        }
    }
}
