//! The 256 bytes on the wire, and what can be told from them alone.

use super::table::{Id, Key};
use crate::state::send::unstamp;
use winmad_abi::mad::{self, MadHeader, RmppHeader, class, method};
use winmad_abi::record::Address;
use winmad_abi::register::RmppMode;
use zerocopy::{
    FromBytes, FromZeros, Immutable, IntoBytes, KnownLayout, transmute_mut, transmute_ref,
};

/// The bytes of a packet after its RMPP header, which RMPP's lengths count.
pub const PAYLOAD: usize = mad::SIZE - RmppHeader::END;
/// The bytes after the RMPP header that a vendor's class header takes.
pub const OUI_WORD: usize = 4;
/// The longest class header.
const CLASS_HEADER: usize = 28;
/// Byte 26 of IBAL's ACKs: Active, with the response time "none".
const IBAL_ACK_FLAGS: u8 = 0xF9;
const RESPONSE_TIME: u8 = 0xF8;
const BUSY: u16 = 1;

#[derive(Clone, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Packet {
    pub common: MadHeader,
    pub rmpp: RmppHeader,
    pub payload: [u8; PAYLOAD],
}

/// A packet's headers, in any class that has RMPP.
#[derive(Clone, Copy, FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
pub struct Headers {
    pub common: MadHeader,
    pub rmpp: RmppHeader,
    class: [u8; CLASS_HEADER],
}

#[derive(FromBytes, IntoBytes, Immutable, KnownLayout)]
#[repr(C)]
struct Split(Headers, [u8; PAYLOAD - CLASS_HEADER]);

/// A control packet: its type, and what it says.
#[derive(Clone, Copy)]
pub enum Control {
    Ack { segment: u32, window: u32 },
    Stop,
    Abort(Violation),
}

/// The RMPP status of an ABORT.
#[derive(Clone, Copy)]
pub enum Violation {
    TookTooLong = 118,
    FirstFlag = 120,
    UnknownType = 121,
    WindowBelowSegment = 122,
    SegmentTooHigh = 123,
    BadStatus = 124,
    BadVersion = 125,
}

/// The only RMPP status of a STOP.
const NO_RESOURCES: u8 = 1;

impl Packet {
    pub fn bytes(&self) -> &[u8; mad::SIZE] {
        transmute_ref!(self)
    }

    pub fn headers(&self) -> &Headers {
        let Split(headers, _) = transmute_ref!(self);
        headers
    }

    pub fn headers_mut(&mut self) -> &mut Headers {
        let Split(headers, _) = transmute_mut!(self);
        headers
    }

    /// Copies the packet without the half of its TID that IBAL is to stamp.
    #[inline(always)]
    pub fn copy_unstamped(&self, to: &mut Self) {
        to.clone_from(self);
        unstamp(&mut to.common);
    }

    /// Bytes 36 to 39, which end in the OUI of a vendor's MAD.
    pub fn oui_word(&self) -> [u8; OUI_WORD] {
        self.headers().oui_word()
    }

    /// Whether the packet is part of an RMPP transfer, in a class that can have one.
    pub fn is_active(&self) -> bool {
        self.rmpp.flags & RmppHeader::ACTIVE != 0
            && class::standard_rmpp_header_size(self.common.class).is_some()
    }

    pub fn is_last(&self) -> bool {
        self.rmpp.flags & RmppHeader::LAST != 0
    }

    /// Whether this ACK is from IBAL's own RMPP, which lays out vendor messages in its own way.
    pub fn is_ibals_ack(&self) -> bool {
        self.rmpp.flags == IBAL_ACK_FLAGS && self.oui_word() == [0; OUI_WORD]
    }

    /// Checks what can be checked without a transfer.
    pub fn check(&self) -> Result<(), Violation> {
        let rmpp = &self.rmpp;
        if rmpp.version != RmppHeader::VERSION {
            return Err(Violation::BadVersion);
        }
        let good_status = match rmpp.kind {
            RmppHeader::DATA | RmppHeader::ACK => rmpp.status == 0,
            RmppHeader::STOP => rmpp.status == NO_RESOURCES,
            RmppHeader::ABORT => matches!(rmpp.status, 118..=127),
            _ => return Err(Violation::UnknownType),
        };
        let (segment, first) = (rmpp.segment.get(), rmpp.flags & RmppHeader::FIRST != 0);
        match rmpp.kind {
            _ if !good_status => Err(Violation::BadStatus),
            RmppHeader::DATA if first != (segment == 1) => Err(Violation::FirstFlag),
            RmppHeader::ACK if rmpp.payload_length.get() < segment => {
                Err(Violation::WindowBelowSegment)
            }
            _ => Ok(()),
        }
    }
}

impl Headers {
    pub fn oui_word(&self) -> [u8; OUI_WORD] {
        let [a, b, c, d, ..] = self.class;
        [a, b, c, d]
    }

    pub fn is_busy(&self) -> bool {
        self.common.status.get() & BUSY != 0
    }

    /// The control packet that answers the packet with these headers.
    pub fn answer(&self, control: Control) -> Packet {
        let (kind, status, segment, window) = match control {
            Control::Ack { segment, window } => (RmppHeader::ACK, 0, segment, window),
            Control::Stop => (RmppHeader::STOP, NO_RESOURCES, 0, 0),
            Control::Abort(violation) => (RmppHeader::ABORT, violation as u8, 0, 0),
        };
        let mut packet = Packet::new_zeroed();
        packet.common = self.common;
        packet.common.method ^= method::RESPONSE;
        packet.rmpp = RmppHeader {
            version: RmppHeader::VERSION,
            kind,
            flags: self.rmpp.flags & RESPONSE_TIME | RmppHeader::ACTIVE,
            status,
            segment: segment.into(),
            payload_length: window.into(),
        };
        // Linux routes an ACK by its OUI.
        let echoed = class_header_size(self.common.class).min(CLASS_HEADER);
        packet.payload[..echoed].copy_from_slice(&self.class[..echoed]);
        if packet.is_ibals_ack() {
            // Another instance of this driver would go on in IBAL's layout.
            packet.rmpp.flags = RmppHeader::ACTIVE;
        }
        packet
    }
}

/// The bytes after the RMPP header that each segment of a class repeats.
pub fn class_header_size(class: u8) -> usize {
    class::standard_rmpp_header_size(class).map_or(0, |size| size - RmppHeader::END)
}

/// Whether the engine does RMPP in this class for an agent in this mode.
pub fn has_rmpp(mode: RmppMode, class: u8) -> bool {
    match mode {
        RmppMode::DEFAULT => class::rmpp_header_size(class).is_some(),
        RmppMode::STANDARD => class::standard_rmpp_header_size(class).is_some(),
        _ => false,
    }
}

pub fn high_half(header: &MadHeader) -> u32 {
    (header.tid.get() >> 32) as u32
}

pub fn set_high_half(header: &mut MadHeader, high: u32) {
    let low = header.tid.get() & u64::from(u32::MAX);
    header.tid.set(u64::from(high) << 32 | low);
}

/// What a request has in common with its response, and with the control packets for it.
pub fn request_key(agent: Id, mode: RmppMode, header: &MadHeader) -> Key {
    if header.class == class::COMMUNICATION {
        return connection_key(header);
    }
    let class = match mode {
        RmppMode::DEFAULT => 0,
        _ => header.class,
    };
    let low_half = header.tid.get() & u64::from(u32::MAX);
    [
        low_half,
        u64::from(agent.number()) << 8 | u64::from(class),
        0,
    ]
}

/// The key of a request of the connection manager's class, whose response comes to no agent's service.
pub fn connection_key(header: &MadHeader) -> Key {
    [header.tid.get(), u64::from(class::COMMUNICATION), 0]
}

/// What a response has in common with the control packets for it.
pub fn response_key(header: &MadHeader, peer: &Address) -> Key {
    let kind = 1 << 63 | u64::from(peer.grh_valid != 0) << 8;
    let peer = match peer.grh_valid {
        0 => peer.lid.get().into(),
        _ => folded_gid(peer),
    };
    [header.tid.get(), kind | u64::from(header.class), peer]
}

/// What the segments of one message have in common. `requester` stands for a response's high half.
pub fn transfer_key(requester: Id, header: &MadHeader, source: &Address) -> Key {
    let kind = u32::from_be_bytes([0, header.class, header.class_version, header.method]);
    let queue_pair = u64::from(source.lid.get()) << 32 | u64::from(source.qpn.get());
    let gid = if source.grh_valid == 0 {
        0
    } else {
        folded_gid(source)
    };
    [
        header.tid.get(),
        u64::from(requester.number()) << 32 | u64::from(kind),
        queue_pair.rotate_left(16) ^ gid,
    ]
}

/// The host that sent a packet. It can put any GID in a GRH, so that counts only where there is no LID.
pub fn host(source: &Address) -> u64 {
    match source.lid.get() {
        0 => folded_gid(source),
        lid => lid.into(),
    }
}

fn folded_gid(address: &Address) -> u64 {
    let gid = u128::from_be_bytes(address.gid);
    ((gid >> 64) as u64).wrapping_mul(0x9E37_79B9_7F4A_7C15) ^ gid as u64
}
