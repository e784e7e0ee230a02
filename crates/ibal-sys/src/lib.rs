//! The raw x64 layouts of IBAL 19 and verbs 2.7, the interfaces of OFED for Windows 3.2.
//!
//! Names are the upstream ones. Every structure's default is all zeros.

#![no_std]
#![allow(non_camel_case_types, non_snake_case, non_upper_case_globals)]

macro_rules! zero_by_default {
    ($($name:ty),*) => {$(
        impl Default for $name {
            fn default() -> Self {
                // SAFETY: every member is an integer, a raw pointer or an optional function.
                unsafe { core::mem::zeroed() }
            }
        }
    )*};
}

mod attributes;
mod constants;
mod mad;
mod tables;

pub use attributes::*;
pub use constants::*;
pub use mad::*;
pub use tables::*;

use core::ffi::c_void;

/// Network order, as loaded: convert with `from_be` and `to_be`.
pub type be16 = u16;
/// See [`be16`].
pub type be32 = u32;
/// See [`be16`].
pub type be64 = u64;
/// Any value but 0 is true.
pub type bool32 = u32;
/// One of IBAL's objects.
pub type Handle = *mut c_void;
/// A table entry whose signature is not declared here.
pub type Slot = *const c_void;

pub type PINTERFACE_REFERENCE = Option<unsafe extern "win64" fn(context: *mut c_void)>;
pub type ib_pfn_event_cb_t = Option<unsafe extern "win64" fn(event: *mut c_void)>;
pub type ib_pfn_mad_comp_cb_t = Option<
    unsafe extern "win64" fn(h_svc: Handle, context: *mut c_void, element: *mut ib_mad_element_t),
>;
pub type ib_pfn_pnp_cb_t =
    Option<unsafe extern "win64" fn(record: *mut ib_pnp_rec_t) -> ib_api_status_t>;

/// 0 to destroy in the background, [`ib_sync_destroy`] to wait, or the address of a function that
/// takes the object's context.
pub type ib_pfn_destroy_cb_t = usize;
pub const ib_sync_destroy: ib_pfn_destroy_cb_t = usize::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct GUID {
    pub Data1: u32,
    pub Data2: u16,
    pub Data3: u16,
    pub Data4: [u8; 8],
}

impl GUID {
    /// From the digits in the order in which they are written.
    pub const fn from_u128(digits: u128) -> Self {
        Self {
            Data1: (digits >> 96) as u32,
            Data2: (digits >> 80) as u16,
            Data3: (digits >> 64) as u16,
            Data4: (digits as u64).to_be_bytes(),
        }
    }
}

pub const GUID_IB_AL_INTERFACE: GUID = GUID::from_u128(0x96234E89_496F_4DFB_AA90_FCE82BCEC8A8);
/// Under which version 12 of IBAL was exported.
pub const GUID_IB_AL_INTERFACE_2008: GUID = GUID::from_u128(0x707A1BDE_BF9F_4565_8FDD_144EF6514FE8);
pub const GUID_RDMA_INTERFACE_VERBS: GUID = GUID::from_u128(0xF0EBAE86_EDB5_4B40_A10A_44D5DB3B964E);
