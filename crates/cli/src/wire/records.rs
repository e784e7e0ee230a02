//! The subnet administrator's records, and the tables that hold them.

use std::net::Ipv6Addr;
use std::slice::Chunks;

use anyhow::{Result, ensure};
use serde::Serialize;

use super::attributes::NodeInfo;
use super::link::mtu_bytes;
use super::{Fields, Hex};
use crate::output::Row;
use crate::text::Text;

/// The bytes before the first record of a table.
pub const HEADER_SIZE: usize = 56;
const STRIDE_OFFSET: usize = 44;
const COMPONENT_MASK_OFFSET: usize = 48;

/// A record of one of the administrator's tables.
pub trait Record: Row + Serialize {
    const ATTRIBUTE: u16;
    const SIZE: usize;

    /// The fields by which people expect a table to be sorted.
    fn sort_key(data: &[u8]) -> (u16, u16);

    /// Decodes at least `SIZE` bytes.
    fn decode(data: &[u8]) -> Self;
}

/// A LID in a record by which a table can be narrowed.
#[derive(Clone, Copy)]
pub struct LidField {
    offset: usize,
    component: u32,
}

impl LidField {
    /// Makes the GetTable in `request` match only records with this LID.
    pub fn select(self, request: &mut [u8], lid: u16) {
        let mask = request.u64(COMPONENT_MASK_OFFSET) | 1 << self.component;
        request[COMPONENT_MASK_OFFSET..][..8].copy_from_slice(&mask.to_be_bytes());
        request[HEADER_SIZE + self.offset..][..2].copy_from_slice(&lid.to_be_bytes());
    }
}

/// Splits a GetTableResp into its records, each of at least `size` bytes.
pub fn split(message: &[u8], size: usize) -> Result<Chunks<'_, u8>> {
    ensure!(
        message.len() >= HEADER_SIZE,
        "its {} bytes do not hold a header",
        message.len()
    );
    let records = &message[HEADER_SIZE..];
    let stride = usize::from(message.u16(STRIDE_OFFSET)) * 8;
    if stride == 0 && records.iter().all(|&byte| byte == 0) {
        return Ok([].chunks(size));
    }
    ensure!(
        stride >= size,
        "its records have {stride} bytes, not {size}"
    );
    // The last record need not be padded to the stride.
    let rest = records.len() % stride;
    ensure!(
        rest == 0 || rest >= size,
        "it ends {rest} bytes into a record"
    );
    Ok(records.chunks(stride))
}

#[derive(Serialize)]
pub struct NodeRecord {
    lid: u16,
    description: Text,
    #[serde(flatten)]
    info: NodeInfo,
}

impl NodeRecord {
    pub const LID: LidField = LidField {
        offset: 0,
        component: 0,
    };
}

impl Record for NodeRecord {
    const ATTRIBUTE: u16 = 0x11;
    const SIZE: usize = 108;

    fn sort_key(data: &[u8]) -> (u16, u16) {
        (data.u16(Self::LID.offset), 0)
    }

    fn decode(data: &[u8]) -> Self {
        Self {
            lid: data.u16(0),
            info: NodeInfo::decode(&data[4..]),
            description: Text::from_field(&data[4 + NodeInfo::SIZE..Self::SIZE]),
        }
    }
}

impl Row for NodeRecord {
    const COLUMNS: &[&str] = &[
        "LID",
        "TYPE",
        "NODE GUID",
        "PORT",
        "PORT GUID",
        "DESCRIPTION",
    ];

    fn cells(&self) -> Vec<String> {
        vec![
            self.lid.to_string(),
            self.info.node_type.name().into(),
            self.info.node_guid.to_string(),
            self.info.local_port.to_string(),
            self.info.port_guid.to_string(),
            self.description.to_string(),
        ]
    }
}

#[derive(Serialize)]
pub struct PathRecord {
    slid: u16,
    dlid: u16,
    sgid: Ipv6Addr,
    dgid: Ipv6Addr,
    sl: u8,
    pkey: Hex<u16>,
    mtu: Option<u16>,
    rate_gbps: Option<f32>,
    reversible: bool,
}

impl PathRecord {
    pub const FROM: LidField = LidField {
        offset: 42,
        component: 5,
    };
    pub const TO: LidField = LidField {
        offset: 40,
        component: 4,
    };

    /// Rates from code 2 on, in the order in which they joined the standard.
    const RATES: [f32; 23] = [
        2.5, 10.0, 30.0, 5.0, 20.0, 40.0, 60.0, 80.0, 120.0, 14.0, 56.0, 112.0, 168.0, 25.0, 100.0,
        200.0, 300.0, 28.0, 50.0, 400.0, 600.0, 800.0, 1200.0,
    ];
}

impl Record for PathRecord {
    const ATTRIBUTE: u16 = 0x35;
    const SIZE: usize = 64;

    fn sort_key(data: &[u8]) -> (u16, u16) {
        (data.u16(Self::FROM.offset), data.u16(Self::TO.offset))
    }

    fn decode(data: &[u8]) -> Self {
        let rate = usize::from(data[55] & 0x3f).checked_sub(2);
        Self {
            dgid: data.array::<16>(8).into(),
            sgid: data.array::<16>(24).into(),
            dlid: data.u16(40),
            slid: data.u16(42),
            reversible: data[49] & 0x80 != 0,
            pkey: Hex(data.u16(50)),
            sl: data[53] & 0xf,
            mtu: mtu_bytes(data[54] & 0x3f),
            rate_gbps: rate.and_then(|index| Self::RATES.get(index).copied()),
        }
    }
}

impl Row for PathRecord {
    const COLUMNS: &[&str] = &["SLID", "DLID", "SL", "P_KEY", "MTU", "GB/S", "SGID", "DGID"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.slid.to_string(),
            self.dlid.to_string(),
            self.sl.to_string(),
            self.pkey.to_string(),
            self.mtu.map_or("?".into(), |mtu| mtu.to_string()),
            self.rate_gbps.map_or("?".into(), |rate| rate.to_string()),
            self.sgid.to_string(),
            self.dgid.to_string(),
        ]
    }
}

#[derive(Serialize)]
pub struct LinkRecord {
    from_lid: u16,
    from_port: u8,
    to_lid: u16,
    to_port: u8,
}

impl LinkRecord {
    pub const FROM: LidField = LidField {
        offset: 0,
        component: 0,
    };
    pub const TO: LidField = LidField {
        offset: 4,
        component: 3,
    };
}

impl Record for LinkRecord {
    const ATTRIBUTE: u16 = 0x20;
    const SIZE: usize = 6;

    fn sort_key(data: &[u8]) -> (u16, u16) {
        (data.u16(Self::FROM.offset), data[2].into())
    }

    fn decode(data: &[u8]) -> Self {
        Self {
            from_lid: data.u16(0),
            from_port: data[2],
            to_port: data[3],
            to_lid: data.u16(4),
        }
    }
}

impl Row for LinkRecord {
    const COLUMNS: &[&str] = &["FROM LID", "FROM PORT", "TO LID", "TO PORT"];

    fn cells(&self) -> Vec<String> {
        vec![
            self.from_lid.to_string(),
            self.from_port.to_string(),
            self.to_lid.to_string(),
            self.to_port.to_string(),
        ]
    }
}

#[cfg(test)]
mod tests {
    use proptest::collection::vec;
    use proptest::prelude::*;

    use super::*;

    fn table(stride: u16, records: &[u8]) -> Vec<u8> {
        let mut message = vec![0; HEADER_SIZE];
        message[STRIDE_OFFSET..][..2].copy_from_slice(&(stride / 8).to_be_bytes());
        message.extend(records);
        message
    }

    fn count(message: &[u8]) -> Result<usize> {
        Ok(split(message, NodeRecord::SIZE)?.count())
    }

    #[test]
    fn the_last_record_may_lack_its_padding() {
        assert_eq!(count(&table(112, &[1; 224])).unwrap(), 2);
        assert_eq!(count(&table(112, &[1; 220])).unwrap(), 2);
    }

    #[test]
    fn an_empty_table_need_not_give_a_stride() {
        assert_eq!(count(&table(0, &[])).unwrap(), 0);
        assert_eq!(count(&table(0, &[0; 200])).unwrap(), 0);
    }

    #[test]
    fn a_cut_table_is_refused_rather_than_shortened() {
        let error = count(&table(112, &[1; 200])).unwrap_err();
        assert_eq!(error.to_string(), "it ends 88 bytes into a record");
    }

    fn fills_its_columns<R: Record>(message: &[u8]) -> bool {
        let mut records = split(message, R::SIZE).into_iter().flatten();
        records.all(|data| R::decode(data).cells().len() == R::COLUMNS.len())
    }

    proptest! {
        #[test]
        fn any_table_is_decoded_or_refused(
            stride in 0..160u16, records in vec(any::<u8>(), 0..400), length in 0..460usize,
        ) {
            let mut message = table(stride, &records);
            message.truncate(length);
            prop_assert!(fills_its_columns::<NodeRecord>(&message));
            prop_assert!(fills_its_columns::<PathRecord>(&message));
            prop_assert!(fills_its_columns::<LinkRecord>(&message));
        }
    }
}
