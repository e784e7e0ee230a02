//! A caller's buffer: a [`Header`], and then the MAD.
//!
//! Callers often keep one in an array of bytes, so the header's types ask for no alignment.

use std::ffi::c_int;

use winmad_client::{Address, Grh};

use crate::errno::{INVALID, fail, say};
use crate::os::{self, Header, MadAddress};

impl MadAddress {
    pub fn decode(&self) -> Address {
        let mut address = Address::default();
        address.lid = u16::from_be(self.lid);
        address.qpn = u32::from_be(self.qpn);
        address.qkey = os::qkey(u32::from_be(self.qkey));
        address.service_level = self.sl;
        address.path_bits = self.path_bits;
        address.pkey_index = self.pkey_index;
        address.grh = (self.grh_present != 0).then(|| {
            let mut grh = Grh::new(self.gid);
            grh.gid_index = self.gid_index;
            grh.hop_limit = self.hop_limit;
            grh.traffic_class = self.traffic_class;
            grh.flow_label = os::swap_flow_label(self.flow_label);
            grh
        });
        address
    }

    pub fn encode(address: &Address) -> Self {
        let grh = address.grh.unwrap_or_default();
        Self {
            qpn: address.qpn.to_be(),
            qkey: address.qkey.to_be(),
            lid: address.lid.to_be(),
            sl: address.service_level,
            path_bits: address.path_bits,
            pkey_index: address.pkey_index,
            grh_present: address.grh.is_some().into(),
            gid: grh.gid,
            gid_index: grh.gid_index,
            hop_limit: grh.hop_limit,
            traffic_class: grh.traffic_class,
            flow_label: os::swap_flow_label(grh.flow_label),
            ..Self::default()
        }
    }
}

/// Edits a buffer's address, if there is a buffer.
fn edit(buffer: Option<&mut Header>, change: impl FnOnce(&mut MadAddress)) -> c_int {
    let Some(header) = buffer else {
        return fail(INVALID);
    };
    change(&mut header.address);
    0
}

#[cfg_attr(windows, unsafe(no_mangle))]
pub extern "C" fn umad_size() -> usize {
    size_of::<Header>()
}

#[cfg_attr(windows, unsafe(no_mangle))]
pub extern "C" fn umad_get_mad(buffer: *mut Header) -> *mut u8 {
    buffer.wrapping_add(1).cast()
}

#[cfg_attr(windows, unsafe(no_mangle))]
pub extern "C" fn umad_get_mad_addr(buffer: Option<&mut Header>) -> Option<&mut MadAddress> {
    buffer.map(|header| &mut header.address)
}

#[cfg_attr(windows, unsafe(no_mangle))]
pub extern "C" fn umad_status(buffer: Option<&Header>) -> c_int {
    buffer.map_or_else(|| fail(INVALID), |header| header.status as c_int)
}

#[cfg_attr(windows, unsafe(no_mangle))]
pub extern "C" fn umad_set_addr(
    buffer: Option<&mut Header>,
    lid: c_int,
    qpn: u32,
    sl: c_int,
    qkey: u32,
) -> c_int {
    umad_set_addr_net(buffer, (lid as u16).to_be(), qpn.to_be(), sl, qkey.to_be())
}

#[cfg_attr(windows, unsafe(no_mangle))]
pub extern "C" fn umad_set_addr_net(
    buffer: Option<&mut Header>,
    lid: u16,
    qpn: u32,
    sl: c_int,
    qkey: u32,
) -> c_int {
    edit(buffer, |address| {
        *address = MadAddress {
            lid,
            qpn,
            qkey,
            sl: sl as u8,
            ..*address
        }
    })
}

/// Takes the global part of `source`, whose flow label is in host order. Null removes the GRH.
/// The GID index is left alone: libibmad passes an address in which it has never set it.
#[cfg_attr(windows, unsafe(no_mangle))]
pub unsafe extern "C" fn umad_set_grh(buffer: *mut Header, source: *const MadAddress) -> c_int {
    // SAFETY: the caller's address. It is copied first, since it may lie in the buffer.
    let source = unsafe { source.as_ref() }.copied();
    // SAFETY: the caller's buffer.
    edit(unsafe { buffer.as_mut() }, |address| match source {
        Some(MadAddress {
            gid,
            hop_limit,
            traffic_class,
            flow_label,
            ..
        }) => {
            let flow_label = os::swap_flow_label(flow_label);
            *address = MadAddress {
                grh_present: 1,
                gid,
                hop_limit,
                traffic_class,
                flow_label,
                ..*address
            };
        }
        None => address.grh_present = 0,
    })
}

#[cfg_attr(windows, unsafe(no_mangle))]
pub extern "C" fn umad_set_pkey(buffer: Option<&mut Header>, index: c_int) -> c_int {
    edit(buffer, |address| address.pkey_index = index as u16)
}

#[cfg_attr(windows, unsafe(no_mangle))]
pub extern "C" fn umad_get_pkey(buffer: Option<&Header>) -> c_int {
    buffer.map_or_else(|| fail(INVALID), |header| header.address.pkey_index.into())
}

#[cfg_attr(windows, unsafe(no_mangle))]
pub extern "C" fn umad_addr_dump(address: Option<&MadAddress>) {
    if let Some(address) = address {
        os::without_cancellation(|| say(format_args!("{:x?}", address.decode())));
    }
}

#[cfg_attr(windows, unsafe(no_mangle))]
pub extern "C" fn umad_dump(buffer: Option<&Header>) {
    if let Some(&Header {
        agent_id,
        status,
        timeout_ms,
        ref address,
        ..
    }) = buffer
    {
        os::without_cancellation(|| {
            say(format_args!(
                "agent {agent_id}, status {status}, timeout {timeout_ms} ms"
            ))
        });
        umad_addr_dump(Some(address));
    }
}
