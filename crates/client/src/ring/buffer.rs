//! A registered buffer with the two rings laid in it.

use std::sync::Arc;

use winmad_abi::ring::{AttachRings, DeregisterBuffer, MIN_RING_SIZE, RegisterBuffer};
use winmad_abi::{Query, ioctl};

use super::circle::Circle;
use crate::transport::Memory;
use crate::{Device, Error, NtStatus, Result};

/// Pinned memory, which is released before it is freed.
pub struct Buffer {
    device: Device,
    id: u64,
    memory: Arc<dyn Memory>,
}

impl Buffer {
    pub fn register(device: &Device, size: u32) -> Result<Self> {
        let memory: Arc<dyn Memory> = device.transport().allocate(size as usize)?.into();
        let request = RegisterBuffer {
            query: Query::of::<RegisterBuffer>(0),
            address: memory.bytes().cast::<u8>().as_ptr().expose_provenance() as u64,
            length: size.into(),
        };
        let id = device.ioctl("registering a buffer", ioctl::REGISTER_BUFFER, &request)?;
        Ok(Self {
            device: device.clone(),
            id,
            memory,
        })
    }

    /// Gives the send ring and the receive ring. Sending can always make room by ringing the
    /// doorbell, so its ring gets only a quarter.
    pub fn attach_rings(&self, size: u32) -> Result<(Circle, Circle)> {
        const CACHE_LINE: u32 = 64;
        let send_size = (size / 4 / CACHE_LINE * CACHE_LINE).max(MIN_RING_SIZE);
        let receive_size = size.saturating_sub(send_size) / 8 * 8;
        let circles = Circle::new(&self.memory, 0, send_size).zip(Circle::new(
            &self.memory,
            send_size,
            receive_size,
        ));
        let circles = circles
            .ok_or_else(|| Error::Invalid("the transport allocated too little memory".into()))?;
        let request = AttachRings {
            query: Query::of::<AttachRings>(0),
            buffer: self.id,
            send_offset: 0,
            send_size,
            receive_offset: send_size,
            receive_size,
        };
        match self
            .device
            .ioctl("attaching rings", ioctl::ATTACH_RINGS, &request)
        {
            Err(Error::Driver {
                status: NtStatus::INVALID_DEVICE_STATE,
                ..
            }) => Err(Error::Invalid(
                "the handle already has a ring: share it, or open another handle".into(),
            )),
            other => other.map(|()| circles),
        }
    }
}

impl Drop for Buffer {
    fn drop(&mut self) {
        let request = DeregisterBuffer {
            query: Query::of::<DeregisterBuffer>(0),
            buffer: self.id,
        };
        // If this fails, the driver keeps the pages but not their addresses, which harms nobody.
        let _ =
            self.device
                .ioctl::<()>("deregistering a buffer", ioctl::DEREGISTER_BUFFER, &request);
    }
}
