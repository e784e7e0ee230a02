//! The fields of a MAD that the wire and the firmware read.

use crate::Mad;

pub const CLASS: usize = 1;
pub const METHOD: usize = 3;
pub const STATUS: usize = 4;
pub const HOP_POINTER: usize = 6;
pub const HOP_COUNT: usize = 7;
pub const TRANSACTION: usize = 8;
pub const ATTRIBUTE: usize = 16;
pub const MODIFIER: usize = 20;
pub const DR_SLID: usize = 32;
pub const DR_DLID: usize = 34;
/// Where the attribute starts, in an SMP and in a performance MAD alike.
pub const DATA: usize = 64;
pub const INITIAL_PATH: usize = 128;
pub const RETURN_PATH: usize = 192;

pub const MAX_HOPS: u8 = 63;
/// The size of an SMP's attribute.
pub const SMP_DATA_SIZE: usize = 64;
/// The bit of a directed-route SMP's status that says it is on its way back.
pub const RETURNING: u16 = 0x8000;

pub mod class {
    pub const LID_ROUTED: u8 = 0x01;
    pub const PERFORMANCE: u8 = 0x04;
    pub const DIRECTED: u8 = 0x81;
}

pub mod method {
    pub const GET: u8 = 0x01;
    pub const SET: u8 = 0x02;
    pub const GET_RESPONSE: u8 = 0x81;
    pub const RESPONSE_BIT: u8 = 0x80;
}

pub mod status {
    pub const UNSUPPORTED: u16 = 0x000C;
    pub const INVALID_VALUE: u16 = 0x001C;
}

pub mod attribute {
    pub const NODE_DESCRIPTION: u16 = 0x10;
    pub const NODE_INFO: u16 = 0x11;
    pub const SWITCH_INFO: u16 = 0x12;
    pub const GUID_INFO: u16 = 0x14;
    pub const PORT_INFO: u16 = 0x15;
    pub const PKEY_TABLE: u16 = 0x16;
    pub const LINEAR_FORWARDING: u16 = 0x19;

    pub const CLASS_PORT_INFO: u16 = 0x01;
    pub const PORT_COUNTERS: u16 = 0x12;
    pub const PORT_COUNTERS_EXTENDED: u16 = 0x1D;
}

/// Big-endian fields at byte offsets.
pub trait Fields {
    fn array<const N: usize>(&self, offset: usize) -> [u8; N];
    fn put(&mut self, offset: usize, bytes: impl AsRef<[u8]>);

    fn be16(&self, offset: usize) -> u16 {
        u16::from_be_bytes(self.array(offset))
    }

    fn be32(&self, offset: usize) -> u32 {
        u32::from_be_bytes(self.array(offset))
    }

    fn be64(&self, offset: usize) -> u64 {
        u64::from_be_bytes(self.array(offset))
    }
}

impl Fields for [u8] {
    fn array<const N: usize>(&self, offset: usize) -> [u8; N] {
        *self[offset..]
            .first_chunk()
            .expect("the field lies within the buffer")
    }

    fn put(&mut self, offset: usize, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        self[offset..offset + bytes.len()].copy_from_slice(bytes);
    }
}

pub fn is_response(mad: &Mad) -> bool {
    mad[METHOD] & method::RESPONSE_BIT != 0
}

/// Turns a request into its GetResp.
pub fn respond(mad: &mut Mad, status: u16) {
    let direction = if mad[CLASS] == class::DIRECTED {
        RETURNING
    } else {
        0
    };
    mad[METHOD] = method::GET_RESPONSE;
    mad.put(STATUS, (status | direction).to_be_bytes());
}
