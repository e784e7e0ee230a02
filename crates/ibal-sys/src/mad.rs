//! MAD services and their elements.

use crate::*;
use core::ffi::c_void;

/// The public head of a MAD that IBAL has allocated.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ib_mad_element_t {
    pub p_next: *mut ib_mad_element_t,
    pub context1: *mut c_void,
    pub context2: *mut c_void,
    pub p_mad_buf: *mut u8,
    pub size: u32,
    pub immediate_data: u32,
    pub remote_qp: be32,
    pub h_av: Handle,
    pub send_opt: u32,
    pub remote_qkey: be32,
    pub resp_expected: bool32,
    pub timeout_ms: u32,
    pub retry_cnt: u32,
    pub rmpp_version: u8,
    pub status: u32,
    pub grh_valid: bool32,
    pub p_grh: *mut ib_grh_t,
    pub recv_opt: u32,
    pub remote_lid: be16,
    pub remote_sl: u8,
    pub pkey_index: u16,
    pub path_bits: u8,
    pub send_context1: *mut c_void,
    pub send_context2: *mut c_void,
}

/// The request of `reg_mad_svc`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ib_mad_svc_t {
    pub mad_svc_context: *mut c_void,
    pub pfn_mad_send_cb: ib_pfn_mad_comp_cb_t,
    pub pfn_mad_recv_cb: ib_pfn_mad_comp_cb_t,
    pub support_unsol: bool32,
    pub mgmt_class: u8,
    pub mgmt_version: u8,
    pub method_array: [bool32; 128],
    pub svc_type: u32,
}

/// The request of `get_spl_qp`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ib_qp_create_t {
    pub qp_type: u32,
    pub sq_max_inline: u32,
    pub sq_depth: u32,
    pub rq_depth: u32,
    pub sq_sge: u32,
    pub rq_sge: u32,
    pub h_sq_cq: Handle,
    pub h_rq_cq: Handle,
    pub h_srq: Handle,
    pub sq_signaled: bool32,
}

/// A global route header.
#[derive(Clone, Copy)]
#[repr(C, packed)]
pub struct ib_grh_t {
    pub ver_class_flow: be32,
    pub resv1: u16,
    pub resv2: u8,
    pub hop_limit: u8,
    pub src_gid: ib_gid_t,
    pub dest_gid: ib_gid_t,
}

/// The request of `create_av`.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct ib_av_attr_t {
    pub port_num: u8,
    pub sl: u8,
    pub dlid: be16,
    pub grh_valid: bool32,
    pub grh: ib_grh_t,
    pub static_rate: u8,
    pub path_bits: u8,
    pub conn_path_mtu: u8,
    pub conn_local_ack_timeout: u8,
    pub conn_seq_err_retry_cnt: u8,
    pub conn_rnr_retry_cnt: u8,
}

zero_by_default!(
    ib_mad_element_t,
    ib_mad_svc_t,
    ib_qp_create_t,
    ib_grh_t,
    ib_av_attr_t
);
