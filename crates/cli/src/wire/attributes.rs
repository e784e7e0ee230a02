//! The attributes that `query` and `discover` read. Their fields are the keys of `--json`.

use serde::Serialize;

use super::link::{PhysicalState, Speed, State, Width, mtu_bytes};
use super::{Fields, Guid, Hex};

pub const CLASS_PORT_INFO: u16 = 0x01;
pub const NODE_DESCRIPTION: u16 = 0x10;
pub const NODE_INFO: u16 = 0x11;
pub const SWITCH_INFO: u16 = 0x12;
pub const PORT_INFO: u16 = 0x15;
pub const SM_INFO: u16 = 0x20;
pub const MELLANOX_PORT_INFO: u16 = 0xff90;
pub const PORT_COUNTERS: u16 = 0x12;
pub const PORT_COUNTERS_EXTENDED: u16 = 0x1d;

/// The 64 bytes that hold an attribute in an SMP, and all that is read of a performance MAD.
pub type Attribute = [u8; 64];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeType {
    Switch,
    Ca,
    Router,
    Unknown,
}

impl NodeType {
    pub fn name(self) -> &'static str {
        match self {
            Self::Switch => "switch",
            Self::Ca => "ca",
            Self::Router => "router",
            Self::Unknown => "unknown",
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct NodeInfo {
    pub node_type: NodeType,
    pub node_guid: Guid,
    pub port_guid: Guid,
    pub system_image_guid: Guid,
    pub port_count: u8,
    /// The port at which the request arrived.
    pub local_port: u8,
    pub vendor_id: Hex<u32>,
    pub device_id: Hex<u16>,
    pub revision: Hex<u32>,
    pub partition_capacity: u16,
}

impl NodeInfo {
    pub const SIZE: usize = 40;

    pub fn decode(data: &[u8]) -> Self {
        Self {
            node_type: match data[2] {
                1 => NodeType::Ca,
                2 => NodeType::Switch,
                3 => NodeType::Router,
                _ => NodeType::Unknown,
            },
            port_count: data[3],
            system_image_guid: Hex(data.u64(4)),
            node_guid: Hex(data.u64(12)),
            port_guid: Hex(data.u64(20)),
            partition_capacity: data.u16(28),
            device_id: Hex(data.u16(30)),
            revision: Hex(data.u32(32)),
            local_port: data[36],
            vendor_id: Hex(data.u32(36) & 0x00ff_ffff),
        }
    }

    pub fn is_switch(&self) -> bool {
        self.node_type == NodeType::Switch
    }

    /// Whether the vendor's own port attribute is worth asking for.
    pub fn is_mellanox(&self) -> bool {
        self.vendor_id.0 == 0x0002c9
    }
}

/// PortInfo, less the M_Key, which does not belong in a terminal's history.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct PortInfo {
    pub state: State,
    pub physical_state: PhysicalState,
    pub width: Width,
    pub speed: Speed,
    pub lid: u16,
    pub lmc: u8,
    pub sm_lid: u16,
    pub sm_sl: u8,
    pub is_sm: bool,
    pub gid_prefix: Guid,
    pub capability_mask: Hex<u32>,
    /// The port at which the request arrived.
    pub local_port: u8,
    pub mtu: Option<u16>,
    pub mtu_capacity: Option<u16>,
    pub m_key_violations: u16,
    pub p_key_violations: u16,
    pub q_key_violations: u16,
    pub subnet_timeout: u8,
}

impl PortInfo {
    const IS_SM: u32 = 1 << 1;
    const HAS_EXTENDED_SPEEDS: u32 = 1 << 14;

    /// Only port 0 of a switch has a capability mask, so its other ports need
    /// `switch_capabilities`.
    pub fn decode(data: &Attribute, switch_capabilities: u32) -> Self {
        let capabilities = data.u32(20);
        let has_extended = (capabilities | switch_capabilities) & Self::HAS_EXTENDED_SPEEDS != 0;
        Self {
            gid_prefix: Hex(data.u64(8)),
            lid: data.u16(16),
            sm_lid: data.u16(18),
            capability_mask: Hex(capabilities),
            is_sm: capabilities & Self::IS_SM != 0,
            local_port: data[28],
            width: Width(data[31]),
            state: State(data[32] & 0xf),
            physical_state: PhysicalState(data[33] >> 4),
            lmc: data[34] & 7,
            speed: Speed(match data[62] & 0xf0 {
                extended if has_extended && extended != 0 => extended,
                _ => data[35] >> 4,
            }),
            mtu: mtu_bytes(data[36] >> 4),
            sm_sl: data[36] & 0xf,
            mtu_capacity: mtu_bytes(data[41] & 0xf),
            m_key_violations: data.u16(44),
            p_key_violations: data.u16(46),
            q_key_violations: data.u16(48),
            subnet_timeout: data[51] & 0x1f,
        }
    }
}

/// Whether SwitchInfo says that port 0 is a full end port.
pub fn has_enhanced_port_0(switch_info: &Attribute) -> bool {
    switch_info[16] & 0x08 != 0
}

/// Whether Mellanox's port attribute says that a link which PortInfo calls QDR runs at FDR10.
pub fn is_fdr10(mellanox_port_info: &Attribute) -> bool {
    mellanox_port_info[15] & 1 != 0
}

/// Whether a performance agent's ClassPortInfo promises 64-bit traffic counters.
pub fn has_extended_counters(class_port_info: &Attribute) -> bool {
    class_port_info.u16(2) & 0x0600 != 0
}

#[derive(Debug, Serialize)]
pub struct PortCounters {
    pub port: u8,
    /// The width of the byte and packet counters. At 32 bits they soon fill on a busy link,
    /// and stop.
    pub traffic_counter_bits: u8,
    #[serde(flatten)]
    pub counts: Counts,
}

#[derive(Debug, Serialize)]
pub struct Counts {
    pub transmitted_bytes: u64,
    pub received_bytes: u64,
    pub transmitted_packets: u64,
    pub received_packets: u64,
    pub transmit_wait: u32,
    pub symbol_errors: u16,
    pub link_error_recoveries: u8,
    pub link_downed: u8,
    pub receive_errors: u16,
    pub receive_remote_physical_errors: u16,
    pub receive_switch_relay_errors: u16,
    pub transmit_discards: u16,
    pub transmit_constraint_errors: u8,
    pub receive_constraint_errors: u8,
    pub local_link_integrity_errors: u8,
    pub excessive_buffer_overruns: u8,
    pub vl15_dropped: u16,
}

impl PortCounters {
    pub fn decode(data: &Attribute, extended: Option<&Attribute>) -> Self {
        let traffic = |index: usize| match extended {
            Some(extended) => extended.u64(8 + 8 * index),
            None => data.u32(24 + 4 * index).into(),
        };
        let counts = Counts {
            // The hardware counts data in units of four bytes.
            transmitted_bytes: traffic(0).saturating_mul(4),
            received_bytes: traffic(1).saturating_mul(4),
            transmitted_packets: traffic(2),
            received_packets: traffic(3),
            symbol_errors: data.u16(4),
            link_error_recoveries: data[6],
            link_downed: data[7],
            receive_errors: data.u16(8),
            receive_remote_physical_errors: data.u16(10),
            receive_switch_relay_errors: data.u16(12),
            transmit_discards: data.u16(14),
            transmit_constraint_errors: data[16],
            receive_constraint_errors: data[17],
            local_link_integrity_errors: data[19] >> 4,
            excessive_buffer_overruns: data[19] & 0xf,
            vl15_dropped: data.u16(22),
            transmit_wait: data.u32(40),
        };
        Self {
            port: data[1],
            traffic_counter_bits: if extended.is_some() { 64 } else { 32 },
            counts,
        }
    }
}
