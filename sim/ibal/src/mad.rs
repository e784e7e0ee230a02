//! The fields of a MAD that IBAL looks at.

/// Management classes.
pub(crate) mod class {
    pub const SUBNET: u8 = 0x01;
    pub const SUBNET_ADMIN: u8 = 0x03;
    pub const PERFORMANCE: u8 = 0x04;
    pub const BASEBOARD: u8 = 0x05;
    pub const CONNECTION: u8 = 0x07;
    pub const MELLANOX_1: u8 = 0x09;
    pub const MELLANOX_2: u8 = 0x0A;
    pub const DIRECTED: u8 = 0x81;

    /// The vendor classes that carry an RMPP header.
    pub fn is_vendor(class: u8) -> bool {
        (0x30..=0x4F).contains(&class)
    }
}

/// Methods.
pub(crate) mod method {
    pub const GET: u8 = 0x01;
    pub const SET: u8 = 0x02;
    pub const SEND: u8 = 0x03;
    pub const TRAP_REPRESS: u8 = 0x07;
    pub const GET_TABLE: u8 = 0x12;
    pub const GET_MULTI: u8 = 0x14;
    pub const RESPONSE: u8 = 0x80;
}

/// Named access to a MAD's bytes. IBAL's buffers are never shorter than 256, whatever their `size`.
pub(crate) trait Fields {
    fn bytes(&self) -> &[u8];
    fn bytes_mut(&mut self) -> &mut [u8];

    fn be16(&self, at: usize) -> u16 {
        u16::from_be_bytes([self.bytes()[at], self.bytes()[at + 1]])
    }

    fn be32(&self, at: usize) -> u32 {
        u32::from(self.be16(at)) << 16 | u32::from(self.be16(at + 2))
    }

    fn set_be32(&mut self, at: usize, value: u32) {
        self.bytes_mut()[at..at + 4].copy_from_slice(&value.to_be_bytes());
    }

    fn class(&self) -> u8 {
        self.bytes()[1]
    }

    fn class_version(&self) -> u8 {
        self.bytes()[2]
    }

    fn method(&self) -> u8 {
        self.bytes()[3]
    }

    fn is_response(&self) -> bool {
        self.method() & method::RESPONSE != 0 || self.method() == method::TRAP_REPRESS
    }

    fn is_smp(&self) -> bool {
        matches!(self.class(), class::SUBNET | class::DIRECTED)
    }

    fn is_busy(&self) -> bool {
        self.be16(4) & 1 != 0
    }

    /// IBAL's half of the transaction id.
    fn client_number(&self) -> u32 {
        self.be32(8)
    }

    fn set_client_number(&mut self, number: u32) {
        self.set_be32(8, number);
    }

    /// The client's half of the transaction id.
    fn client_tid(&self) -> u32 {
        self.be32(12)
    }

    fn attribute(&self) -> u16 {
        self.be16(16)
    }
}

impl Fields for [u8] {
    fn bytes(&self) -> &[u8] {
        self
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        self
    }
}
