//! Adapters, ports and their events.

use crate::*;
use core::ffi::c_void;

/// The answer of `query_ca`. Its ports and their tables follow in the same buffer.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ib_ca_attr_t {
    pub ca_guid: be64,
    pub vend_id: u32,
    pub dev_id: u16,
    pub revision: u16,
    pub fw_ver: u64,
    pub size: u32,
    pub max_qps: u32,
    pub max_wrs: u32,
    pub max_sges: u32,
    pub max_rd_sges: u32,
    pub max_cqs: u32,
    pub max_cqes: u32,
    pub max_pds: u32,
    pub init_regions: u32,
    pub init_region_size: u64,
    pub init_windows: u32,
    pub max_addr_handles: u64,
    pub max_partitions: u32,
    pub atomicity: u32,
    pub max_qp_resp_res: u8,
    pub max_resp_res: u8,
    pub max_qp_init_depth: u8,
    pub max_ipv6_qps: u32,
    pub max_ether_qps: u32,
    pub max_mcast_grps: u32,
    pub max_mcast_qps: u32,
    pub max_qps_per_mcast_grp: u32,
    pub max_fmr: u32,
    pub max_map_per_fmr: u32,
    pub max_srq: u32,
    pub max_srq_wrs: u32,
    pub max_srq_sges: u32,
    pub bf_reg_size: u32,
    pub bf_regs_per_page: u32,
    pub max_sq_desc_sz: u32,
    pub local_ack_delay: u8,
    pub bad_pkey_ctr_support: bool32,
    pub bad_qkey_ctr_support: bool32,
    pub raw_mcast_support: bool32,
    pub apm_support: bool32,
    pub av_port_check: bool32,
    pub change_primary_port: bool32,
    pub modify_wr_depth: bool32,
    pub modify_srq_depth: bool32,
    pub current_qp_state_support: bool32,
    pub shutdown_port_capability: bool32,
    pub init_type_support: bool32,
    pub port_active_event_support: bool32,
    pub system_image_guid_support: bool32,
    pub hw_agents: bool32,
    pub ipoib_csum: bool32,
    pub system_image_guid: be64,
    pub num_page_sizes: u32,
    pub num_ports: u8,
    pub p_page_size: *mut u32,
    pub p_port_attr: *mut ib_port_attr_t,
}

/// One port.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ib_port_attr_t {
    pub port_guid: be64,
    pub port_num: u8,
    pub mtu: u8,
    pub transport: u32,
    pub max_msg_size: u64,
    pub lid: be16,
    pub lmc: u8,
    pub active_width: u8,
    pub max_vls: u16,
    pub sm_lid: be16,
    pub sm_sl: u8,
    pub link_state: u8,
    pub init_type_reply: u8,
    pub subnet_timeout: u8,
    pub active_speed: u8,
    pub phys_state: u8,
    pub ext_active_speed: u8,
    pub link_encoding: u8,
    pub cap: ib_port_cap_t,
    pub pkey_ctr: u16,
    pub qkey_ctr: u16,
    pub num_gids: u16,
    pub num_pkeys: u16,
    pub p_gid_table: *mut ib_gid_t,
    pub p_pkey_table: *mut be16,
}

/// The request of `modify_ca`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ib_port_attr_mod_t {
    pub cap: ib_port_cap_t,
    pub pkey_ctr: u16,
    pub qkey_ctr: u16,
    pub init_type: u8,
    pub system_image_guid: be64,
}

/// A port's capabilities.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ib_port_cap_t {
    pub cm: bool32,
    pub snmp: bool32,
    pub dev_mgmt: bool32,
    pub vend: bool32,
    pub sm: bool32,
    pub sm_disable: bool32,
    pub qkey_ctr: bool32,
    pub pkey_ctr: bool32,
    pub notice: bool32,
    pub trap: bool32,
    pub apm: bool32,
    pub slmap: bool32,
    pub pkey_nvram: bool32,
    pub mkey_nvram: bool32,
    pub sysguid: bool32,
    pub dr_notice: bool32,
    pub boot_mgmt: bool32,
    pub capm_notice: bool32,
    pub reinit: bool32,
    pub ledinfo: bool32,
    pub port_active: bool32,
    pub ipd: bool32,
    pub pkey_switch_ext_port: bool32,
    pub bm: bool32,
    pub link_rtl: bool32,
    pub client_reregister: bool32,
}

/// A global address.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ib_gid_t {
    pub raw: [u8; 16],
}

/// The request of `reg_pnp`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ib_pnp_req_t {
    pub pnp_class: u32,
    pub pnp_context: *mut c_void,
    pub pfn_pnp_cb: ib_pfn_pnp_cb_t,
}

/// What every Plug and Play event begins with.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ib_pnp_rec_t {
    pub pnp_event: u32,
    pub h_pnp: Handle,
    pub h_ioc_event: Handle,
    pub pnp_context: *mut c_void,
    pub context: *mut c_void,
    pub guid: be64,
    pub ca_guid: be64,
}

/// A port's event.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ib_pnp_port_rec_t {
    pub pnp_rec: ib_pnp_rec_t,
    pub p_ca_attr: *mut ib_ca_attr_t,
    pub p_port_attr: *mut ib_port_attr_t,
}

zero_by_default!(
    ib_ca_attr_t,
    ib_port_attr_t,
    ib_port_attr_mod_t,
    ib_port_cap_t,
    ib_gid_t,
    ib_pnp_req_t,
    ib_pnp_rec_t,
    ib_pnp_port_rec_t
);
