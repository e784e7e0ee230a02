//! Records: what a write carries and a read returns. Each is a [`Header`], then `length` bytes.

use crate::be;

/// The size of a [`Header`].
pub const HEADER_SIZE: usize = size_of::<Header>();
/// Longer timeouts are cut to this, above which IBAL's arithmetic overflows.
pub const MAX_TIMEOUT_MS: u32 = 0x5555_5555;

plain! {
    /// `WM_IO_MAD`.
    ///
    /// A write fails with `BUFFER_TOO_SMALL` below 88 bytes, `NOT_FOUND` for an unknown id or a
    /// removed adapter, `INVALID_PARAMETER` for an index out of range or an RMPP message shorter
    /// than its header, `UNSUCCESSFUL` if IBAL refuses the address, `NO_MEMORY` if not even a
    /// failure record can be had, and `QUOTA_EXCEEDED` while the backlog is full of the handle's
    /// own outcomes. Any other failure is a record with up to 256 bytes of the MAD.
    pub struct Header {
        /// The agent. 0 in a [notice](crate::notice).
        pub id: u64,
        /// The peer: the destination of a send, the source of a received MAD.
        pub address: Address,
        pub status: Status,
        /// Milliseconds for each attempt. Above 0, a response is expected.
        pub timeout: u32,
        /// Attempts after the first.
        pub retries: u32,
        /// The bytes that follow. A write ignores it; a ring does not.
        pub length: u32,
    }

    /// `WM_IO_MAD_AV`, and on a write `WM_IO_UMAD_AV` too.
    #[repr(align(4))]
    pub struct Address {
        pub qpn: be::U32,
        pub qkey: be::U32,
        /// The GRH's first word. On a write, unless its version is 6: a host-order flow label.
        pub version_class_flow: be::U32,
        pub pkey_index: u16,
        pub hop_limit: u8,
        /// Which of this port's GIDs the packet uses.
        pub gid_index: u8,
        /// The peer's GID.
        pub gid: [u8; 16],
        /// Used only with a host-order flow label.
        pub traffic_class: u8,
        pub reserved: u8,
        pub lid: be::U16,
        pub service_level: u8,
        pub path_bits: u8,
        /// Ignored: IBAL uses one rate.
        pub static_rate: u8,
        /// Not zero if there is a GRH.
        pub grh_valid: u8,
    }
}

code! {
    /// What a record is.
    ///
    /// Without `Options::EXACT_STATUS`, every failed send is a `TIMEOUT`. A received MAD can also
    /// carry IBAL's completion status, a number below 32.
    Status(u32) {
        /// A received MAD.
        RECEIVED = 0,
        /// No response came. `ETIMEDOUT` in the Windows headers.
        TIMEOUT = 138,
        /// IBAL cancelled the send, or the peer stopped or aborted the RMPP transfer.
        CANCELLED = 0x101,
        /// The directed route or the address is not valid.
        INVALID_ROUTE = 0x102,
        /// The message, or its response, passed a limit or found no memory.
        OVER_LIMIT = 0x103,
        /// The adapter is removed, stopped or asleep.
        ADAPTER_GONE = 0x104,
        /// The send is malformed, or is one that IBAL cannot carry or match a response to.
        INVALID = 0x105,
        /// The adapter failed to transmit it.
        HARDWARE_ERROR = 0x106,
        /// The data is an [`Event`](crate::notice::Event).
        EVENT = 0x1_0000,
        /// The data is a [`Captured`](crate::notice::Captured), then the MAD.
        CAPTURE = 0x1_0001,
    }
}

impl Status {
    /// Whether the record reports a failed send.
    pub const fn is_failure(self) -> bool {
        self.0 >= Self::TIMEOUT.0 && self.0 < Self::EVENT.0
    }
}

impl Address {
    /// The Q_Key of QP1.
    pub const GSI_QKEY: u32 = 0x8001_0000;
    /// The LID of a directed route.
    pub const PERMISSIVE_LID: u16 = 0xFFFF;

    /// The first word of the GRH that a write with this address sends.
    pub const fn grh_word(&self) -> u32 {
        let native = self.version_class_flow.get();
        if native >> 28 == 6 {
            return native;
        }
        6 << 28 | (self.traffic_class as u32) << 20 | native.swap_bytes() & 0xF_FFFF
    }
}
