//! A client's end of a pair of rings, with nothing to stop it breaking the rules.

use std::mem::offset_of;

use winmad_abi::Query;
use winmad_abi::record::Header;
use winmad_abi::ring::{
    AttachRings, CONTROL_SIZE, Control, Cursor, Doorbell, ENTRY_HEADER_SIZE, Geometry, Prefix,
    RegisterBuffer, entry_size,
};
use winmad_sim_machine::nt::{Memory, Process};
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

pub fn doorbell(wait_for: u32) -> Doorbell {
    Doorbell {
        query: Query::of::<Doorbell>(0),
        wait_for,
        reserved: 0,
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
        AttachRings {
            query: Query::of::<AttachRings>(0),
            buffer,
            send_offset: 0,
            send_size: self.size,
            receive_offset: self.size,
            receive_size: self.size,
        }
    }

    /// For when the rings have been attached again.
    pub fn rewind(&mut self) {
        (self.produced, self.inspected) = Default::default();
    }

    pub fn send_control(&self) -> Control {
        self.control(0)
    }

    pub fn receive_control(&self) -> Control {
        self.control(self.size)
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
        let (before_end, wrapped) =
            bytes.split_at(self.before_end(self.produced.offset, bytes.len()));
        self.memory
            .write(CONTROL_SIZE + self.produced.offset as usize, before_end);
        self.memory.write(CONTROL_SIZE, wrapped);
        self.produced = self.geometry.step(self.produced, entry.size());
        self.set_producer(self.produced);
        true
    }

    /// The next entry below `produced`, the receive ring's producer. It stays in the ring.
    pub fn next_entry(&mut self, produced: Cursor) -> Check<Option<Entry>> {
        if produced == self.inspected {
            return Ok(None);
        }
        let head = self.read(self.inspected.offset, ENTRY_HEADER_SIZE);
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
        entry.data = self.read(start, length as usize);
        self.inspected = self.geometry.step(self.inspected, entry.size());
        Ok(Some(entry))
    }

    pub fn set_producer(&self, cursor: Cursor) {
        self.memory
            .write(offset_of!(Control, producer), cursor.as_bytes());
    }

    pub fn set_consumer(&self, cursor: Cursor) {
        self.memory.write(
            self.size as usize + offset_of!(Control, consumer),
            cursor.as_bytes(),
        );
    }

    fn control(&self, start: u32) -> Control {
        Control::read_from_bytes(&self.memory.read(start as usize, CONTROL_SIZE))
            .expect("a block was read")
    }

    fn read(&self, offset: u32, length: usize) -> Vec<u8> {
        let (data, first) = (
            self.size as usize + CONTROL_SIZE,
            self.before_end(offset, length),
        );
        let mut bytes = self.memory.read(data + offset as usize, first);
        bytes.extend(self.memory.read(data, length - first));
        bytes
    }

    fn before_end(&self, offset: u32, length: usize) -> usize {
        length.min((self.geometry.capacity() - offset) as usize)
    }
}
