//! NodeInfo and PortInfo in wire format.

use crate::mad::Fields;
use crate::{Gid, NodeAttributes, PortAttributes, PortState};

pub const LINK_LOCAL_PREFIX: u64 = 0xFE80 << 48;
pub const POLLING: u8 = 2;
pub const LINK_UP: u8 = 5;

pub fn gid(prefix: u64, guid: u64) -> Gid {
    (u128::from(prefix) << 64 | u128::from(guid)).to_be_bytes()
}

impl NodeAttributes {
    /// Writes NodeInfo as seen through port `number`.
    pub(crate) fn encode(
        &self,
        is_switch: bool,
        number: u8,
        port: &PortAttributes,
        info: &mut [u8],
    ) {
        info.put(0, [1, 1, if is_switch { 2 } else { 1 }, self.port_count]);
        info.put(4, self.system_guid.to_be_bytes());
        info.put(12, self.guid.to_be_bytes());
        info.put(20, port.guid.to_be_bytes());
        info.put(28, (port.pkeys.len() as u16).to_be_bytes());
        info.put(30, self.device_id.to_be_bytes());
        info.put(32, self.revision.to_be_bytes());
        info.put(36, (u32::from(number) << 24 | self.vendor_id).to_be_bytes());
    }

    pub(crate) fn decode(info: &[u8]) -> Self {
        Self {
            guid: info.be64(12),
            system_guid: info.be64(4),
            vendor_id: info.be32(36) & 0xFF_FFFF,
            device_id: info.be16(30),
            revision: info.be32(32),
            port_count: info[3],
        }
    }
}

impl PortState {
    fn decode(nibble: u8) -> Option<Self> {
        [Self::Down, Self::Init, Self::Armed, Self::Active]
            .into_iter()
            .find(|&state| state as u8 == nibble)
    }
}

impl PortAttributes {
    /// Writes PortInfo for a request that came in through port `arrival`.
    pub(crate) fn encode(&self, arrival: u8, info: &mut [u8]) {
        const VL0_TO_7: u8 = 4 << 4;
        let (widths, speeds) = (self.width | 1, self.speed | self.speed.saturating_sub(1));
        info.put(
            8,
            self.gids
                .first()
                .map_or(LINK_LOCAL_PREFIX, |gid| gid.be64(0))
                .to_be_bytes(),
        );
        info.put(16, self.lid.to_be_bytes());
        info.put(18, self.sm_lid.to_be_bytes());
        info.put(20, self.capability_mask.to_be_bytes());
        info.put(28, [arrival, widths, widths, self.width]);
        info[32] = speeds << 4 | self.state as u8;
        info[33] = self.phys_state << 4 | POLLING;
        info[34] = self.lmc;
        info[35] = self.speed << 4 | speeds;
        info[36] = self.mtu << 4 | self.sm_sl;
        info[37] = VL0_TO_7;
        info[41] = self.mtu;
        info[43] = VL0_TO_7;
        info[50] = self.gids.len() as u8;
        info[51] = self.subnet_timeout;
        info[62] = self.extended_speed << 4 | self.extended_speed;
    }

    pub(crate) fn decode(guid: u64, info: &[u8], pkeys: Vec<u16>) -> Self {
        // Until a subnet manager sets the prefix, it is the default one.
        let prefix = Some(info.be64(8))
            .filter(|&prefix| prefix != 0)
            .unwrap_or(LINK_LOCAL_PREFIX);
        Self {
            guid,
            state: PortState::decode(info[32] & 0xF).unwrap_or(PortState::Down),
            phys_state: info[33] >> 4,
            lid: info.be16(16),
            lmc: info[34] & 7,
            sm_lid: info.be16(18),
            sm_sl: info[36] & 0xF,
            subnet_timeout: info[51] & 0x1F,
            capability_mask: info.be32(20),
            width: info[31],
            speed: info[35] >> 4,
            extended_speed: info[62] >> 4,
            mtu: info[41] & 0xF,
            pkeys,
            gids: vec![gid(prefix, guid)],
        }
    }

    /// Takes what a subnet manager may set from PortInfo. A state of 0 means no change.
    pub(crate) fn configure(&mut self, info: &[u8]) {
        for gid in &mut self.gids {
            gid.put(0, info.array::<8>(8));
        }
        self.lid = info.be16(16);
        self.sm_lid = info.be16(18);
        self.state = PortState::decode(info[32] & 0xF).unwrap_or(self.state);
        self.lmc = info[34] & 7;
        self.sm_sl = info[36] & 0xF;
        self.subnet_timeout = info[51] & 0x1F;
    }
}
