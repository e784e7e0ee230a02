//! Where a MAD goes, or where it came from.

use winmad_abi::record;

/// The peer of a MAD, and the path to it. Start from a constructor and change the fields.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Address {
    /// The peer's LID.
    pub lid: u16,
    /// The peer's queue pair.
    pub qpn: u32,
    /// The peer's Q_Key.
    pub qkey: u32,
    /// The service level.
    pub service_level: u8,
    /// Which of this port's LIDs is used.
    pub path_bits: u8,
    /// The index in this port's P_Key table.
    pub pkey_index: u16,
    /// The global route, if the packet has one.
    pub grh: Option<Grh>,
}

/// The global part of an [`Address`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Grh {
    /// The peer's GID. The C driver wrongly reports this port's on a received MAD.
    pub gid: [u8; 16],
    /// The index in this port's GID table.
    pub gid_index: u8,
    /// How many routers the packet may pass.
    pub hop_limit: u8,
    /// The traffic class.
    pub traffic_class: u8,
    /// The flow label, of 20 bits.
    pub flow_label: u32,
}

const FLOW_LABEL_MASK: u32 = 0xF_FFFF;

impl Address {
    /// For a directed-route SMP, whose path is in the MAD.
    pub fn directed() -> Self {
        Self::smp(record::Address::PERMISSIVE_LID)
    }

    /// QP0 at `lid`, for a LID-routed SMP.
    pub fn smp(lid: u16) -> Self {
        Self {
            lid,
            ..Self::default()
        }
    }

    /// QP1 at `lid`, with the well-known Q_Key, for every other class.
    pub fn gsi(lid: u16) -> Self {
        Self {
            lid,
            qpn: 1,
            qkey: record::Address::GSI_QKEY,
            ..Self::default()
        }
    }

    /// The usual address of `class` at `lid`.
    pub fn for_class(class: u8, lid: u16) -> Self {
        if crate::mad::class::is_subnet_management(class) {
            Self::smp(lid)
        } else {
            Self::gsi(lid)
        }
    }
}

impl Grh {
    /// A route to `gid` from this port's first GID, through any number of routers.
    pub fn new(gid: [u8; 16]) -> Self {
        Self {
            gid,
            hop_limit: u8::MAX,
            ..Self::default()
        }
    }
}

impl From<Address> for record::Address {
    fn from(address: Address) -> Self {
        let grh = address.grh.unwrap_or_default();
        let first_word =
            6 << 28 | u32::from(grh.traffic_class) << 20 | grh.flow_label & FLOW_LABEL_MASK;
        Self {
            qpn: address.qpn.into(),
            qkey: address.qkey.into(),
            version_class_flow: address.grh.map_or(0, |_| first_word).into(),
            pkey_index: address.pkey_index,
            hop_limit: grh.hop_limit,
            gid_index: grh.gid_index,
            gid: grh.gid,
            lid: address.lid.into(),
            service_level: address.service_level,
            path_bits: address.path_bits,
            grh_valid: address.grh.is_some().into(),
            ..Self::default()
        }
    }
}

impl From<record::Address> for Address {
    fn from(raw: record::Address) -> Self {
        Self {
            lid: raw.lid.get(),
            qpn: raw.qpn.get(),
            qkey: raw.qkey.get(),
            service_level: raw.service_level,
            path_bits: raw.path_bits,
            pkey_index: raw.pkey_index,
            grh: (raw.grh_valid != 0).then(|| Grh {
                gid: raw.gid,
                gid_index: raw.gid_index,
                hop_limit: raw.hop_limit,
                traffic_class: (raw.grh_word() >> 20) as u8,
                flow_label: raw.grh_word() & FLOW_LABEL_MASK,
            }),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_field_survives_the_record_form() {
        // The driver would misread this flow label in the other form of an address.
        let grh = Grh {
            gid: [9; 16],
            gid_index: 1,
            hop_limit: 2,
            traffic_class: 0x42,
            flow_label: 0xA_BC6D,
        };
        let address = Address {
            service_level: 3,
            path_bits: 4,
            pkey_index: 5,
            grh: Some(grh),
            ..Address::gsi(6)
        };
        let raw = record::Address::from(address);
        assert_eq!(raw.version_class_flow.to_bytes(), [0x64, 0x2A, 0xBC, 0x6D]);
        assert_eq!(Address::from(raw), address);
    }
}
