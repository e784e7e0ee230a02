//! A client's end of a pair of rings, with no library between the test and the driver.

use std::mem::offset_of;

use winmad_abi::record::Header;
use winmad_abi::ring::{
    AttachRings, CONTROL_SIZE, Control, Cursor, DeregisterBuffer, Doorbell, ENTRY_HEADER_SIZE,
    Geometry, Prefix, RegisterBuffer, entry_size,
};
use winmad_abi::{NtStatus, Query, ioctl};
use winmad_sim_machine::nt::Memory;
use zerocopy::{FromBytes, IntoBytes};

use super::{Client, Message};

impl Client {
    #[track_caller]
    pub fn register_buffer(&self, address: u64, length: u64) -> Result<u64, NtStatus> {
        let range = RegisterBuffer {
            query: Query::of::<RegisterBuffer>(0),
            address,
            length,
        };
        let output = self
            .control(ioctl::REGISTER_BUFFER, range.as_bytes(), size_of::<u64>())
            .result()?;
        Ok(u64::read_from_bytes(&output).expect("the output is an id"))
    }

    #[track_caller]
    pub fn deregister_buffer(&self, buffer: u64) -> NtStatus {
        let input = DeregisterBuffer {
            query: Query::of::<DeregisterBuffer>(0),
            buffer,
        };
        self.control(ioctl::DEREGISTER_BUFFER, input.as_bytes(), 0)
            .status
    }

    #[track_caller]
    pub fn attach_rings(&self, layout: &AttachRings) -> NtStatus {
        self.control(ioctl::ATTACH_RINGS, layout.as_bytes(), 0)
            .status
    }
}

/// The input of a doorbell.
pub fn doorbell(wait_for: u32) -> Doorbell {
    Doorbell {
        query: Query::of::<Doorbell>(0),
        wait_for,
        reserved: 0,
    }
}

/// A send ring at `start`, and a receive ring right after it.
pub fn layout(buffer: u64, start: u32, send_size: u32, receive_size: u32) -> AttachRings {
    AttachRings {
        query: Query::of::<AttachRings>(0),
        buffer,
        send_offset: start,
        send_size,
        receive_offset: start + send_size,
        receive_size,
    }
}

/// One ring, in a process's memory. The cursors are kept nowhere else.
#[derive(Clone, Copy)]
pub struct Ring<'a> {
    memory: &'a Memory,
    start: usize,
    geometry: Geometry,
}

impl<'a> Ring<'a> {
    /// The send ring and the receive ring of a buffer that starts where `memory` does.
    pub fn pair(memory: &'a Memory, layout: &AttachRings) -> [Self; 2] {
        [
            (layout.send_offset, layout.send_size),
            (layout.receive_offset, layout.receive_size),
        ]
        .map(|(start, size)| Self {
            memory,
            start: start as usize,
            geometry: Geometry::new(size).expect("the size should be valid"),
        })
    }

    pub fn control(self) -> Control {
        Control::read_from_bytes(&self.memory.read(self.start, CONTROL_SIZE))
            .expect("it has that size")
    }

    pub fn set_producer(self, cursor: Cursor) {
        self.memory.write(
            self.start + offset_of!(Control, producer),
            cursor.as_bytes(),
        );
    }

    pub fn set_consumer(self, cursor: Cursor) {
        self.memory.write(
            self.start + offset_of!(Control, consumer),
            cursor.as_bytes(),
        );
    }

    pub fn unread(self) -> u32 {
        let Control {
            producer, consumer, ..
        } = self.control();
        producer.entries.wrapping_sub(consumer.entries)
    }

    /// Queues a send.
    #[track_caller]
    pub fn push(self, context: u64, message: &Message) {
        let Control {
            producer, consumer, ..
        } = self.control();
        let header = Header {
            length: message.mad.len() as u32,
            ..message.header
        };
        let size = entry_size(header.length) as u32;
        assert!(
            size <= self.geometry.free(producer.offset, consumer.offset),
            "the ring is full"
        );
        let entry = [
            Prefix {
                context,
                ..Default::default()
            }
            .as_bytes(),
            header.as_bytes(),
            &message.mad,
        ]
        .concat();
        self.write(producer.offset, &entry);
        self.set_producer(self.geometry.step(producer, size));
    }

    /// Takes the next entry. One that is marked as too large has no data.
    pub fn pop(self) -> Option<(Prefix, Message)> {
        let Control {
            producer, consumer, ..
        } = self.control();
        if producer.offset == consumer.offset {
            return None;
        }
        let start = self.read(consumer.offset, ENTRY_HEADER_SIZE);
        let (prefix, header) = Prefix::read_from_prefix(&start).expect("it has that size");
        let header = Header::read_from_bytes(header).expect("it has that size");
        let length = if prefix.flags & Prefix::TOO_LARGE == 0 {
            header.length
        } else {
            0
        };
        let size = entry_size(length);
        assert!(
            size <= self.geometry.used(producer.offset, consumer.offset).into(),
            "an entry passes the producer"
        );
        let mad = self.read(
            self.geometry
                .advance(consumer.offset, ENTRY_HEADER_SIZE as u32),
            length as usize,
        );
        self.set_consumer(self.geometry.step(consumer, size as u32));
        Some((prefix, Message { header, mad }))
    }

    /// Writes among the entries, wrapping at the end.
    pub fn write(self, offset: u32, bytes: &[u8]) {
        let data = self.start + CONTROL_SIZE;
        let (before_end, wrapped) = bytes.split_at(self.before_end(offset, bytes.len()));
        self.memory.write(data + offset as usize, before_end);
        self.memory.write(data, wrapped);
    }

    pub fn read(self, offset: u32, length: usize) -> Vec<u8> {
        let (data, before_end) = (self.start + CONTROL_SIZE, self.before_end(offset, length));
        [
            self.memory.read(data + offset as usize, before_end),
            self.memory.read(data, length - before_end),
        ]
        .concat()
    }

    fn before_end(self, offset: u32, length: usize) -> usize {
        length.min((self.geometry.capacity() - offset) as usize)
    }
}
