//! A client's end of a pair of rings, with nothing to stop it breaking the rules.

use winmad_abi::Query;
use winmad_abi::record::Header;
use winmad_abi::ring::{
    AttachRings, Control, Cursor, ENTRY_HEADER_SIZE, Geometry, Prefix, RegisterBuffer, entry_size,
};
use winmad_sim_machine::nt::{Memory, Process};
use winmad_sim_rig::{Ring, layout};
use zerocopy::{FromBytes, IntoBytes};

use crate::Check;

/// One entry of a ring. A read's record has no prefix, and is given an empty one.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Entry {
    pub prefix: Prefix,
    pub header: Header,
    pub data: Vec<u8>,
}

impl Entry {
    pub fn from_read(bytes: &[u8]) -> Check<Self> {
        let (header, data) = Header::read_from_prefix(bytes)
            .map_err(|_| format!("a read returned only {} bytes", bytes.len()))?;
        Ok(Self {
            header,
            data: data.into(),
            ..Self::default()
        })
    }

    pub fn to_write(&self) -> Vec<u8> {
        [self.header.as_bytes(), &self.data].concat()
    }

    pub fn size(&self) -> u32 {
        entry_size(self.data.len() as u32) as u32
    }
}

/// The send ring, and the receive ring straight after it. Both have the same size.
pub struct Rings {
    memory: Memory,
    size: u32,
    pub geometry: Geometry,
    produced: Cursor,
    /// How far [`Self::next_entry`] has got, which is ahead of what the driver is told.
    pub inspected: Cursor,
}

impl Rings {
    pub fn new(process: &Process, size: u32) -> Self {
        Self {
            memory: process.allocate(2 * size as usize),
            size,
            geometry: Geometry::new(size).expect("the size suits a ring"),
            produced: Cursor::default(),
            inspected: Cursor::default(),
        }
    }

    pub fn range(&self) -> RegisterBuffer {
        RegisterBuffer {
            query: Query::of::<RegisterBuffer>(0),
            address: self.memory.address() as u64,
            length: 2 * u64::from(self.size),
        }
    }

    pub fn layout(&self, buffer: u64) -> AttachRings {
        layout(buffer, 0, self.size, self.size)
    }

    /// For when the rings have been attached again.
    pub fn rewind(&mut self) {
        (self.produced, self.inspected) = Default::default();
    }

    pub fn send_control(&self) -> Control {
        self.send_ring().control()
    }

    pub fn receive_control(&self) -> Control {
        self.receive_ring().control()
    }

    /// Returns whether there was room.
    pub fn queue(&mut self, entry: &Entry) -> bool {
        let consumed = self.send_control().consumer.offset;
        if entry.size() > self.geometry.free(self.produced.offset, consumed) {
            return false;
        }
        let bytes = [
            entry.prefix.as_bytes(),
            entry.header.as_bytes(),
            &entry.data,
        ]
        .concat();
        self.send_ring().write(self.produced.offset, &bytes);
        self.produced = self.geometry.step(self.produced, entry.size());
        self.set_producer(self.produced);
        true
    }

    /// The next entry below `produced`, the receive ring's producer. It stays in the ring.
    pub fn next_entry(&mut self, produced: Cursor) -> Check<Option<Entry>> {
        if produced == self.inspected {
            return Ok(None);
        }
        let head = self
            .receive_ring()
            .read(self.inspected.offset, ENTRY_HEADER_SIZE);
        let (prefix, rest) = Prefix::read_from_prefix(&head).expect("a prefix was read");
        let mut entry = Entry {
            prefix,
            ..Entry::from_read(rest)?
        };
        let length = if prefix.flags & Prefix::TOO_LARGE == 0 {
            entry.header.length
        } else {
            0
        };
        require!(
            self.geometry.holds(produced.offset)
                && entry_size(length)
                    <= self
                        .geometry
                        .used(produced.offset, self.inspected.offset)
                        .into(),
            "the entry at {:?} runs past the producer, {produced:?}",
            self.inspected
        );
        let start = self
            .geometry
            .advance(self.inspected.offset, ENTRY_HEADER_SIZE as u32);
        entry.data = self.receive_ring().read(start, length as usize);
        self.inspected = self.geometry.step(self.inspected, entry.size());
        Ok(Some(entry))
    }

    pub fn set_producer(&self, cursor: Cursor) {
        self.send_ring().set_producer(cursor);
    }

    pub fn set_consumer(&self, cursor: Cursor) {
        self.receive_ring().set_consumer(cursor);
    }

    fn send_ring(&self) -> Ring<'_> {
        let [send, _] = Ring::pair(&self.memory, &self.layout(0));
        send
    }

    fn receive_ring(&self) -> Ring<'_> {
        let [_, receive] = Ring::pair(&self.memory, &self.layout(0));
        receive
    }
}
