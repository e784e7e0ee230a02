//! Safe wrappers over IBAL: handles that close themselves.
//!
//! Each child holds a lease on its [`Ca`], so the `Ca` is dropped last, as IBAL requires. Opening
//! and dropping anything here needs passive level.

mod attributes;
mod ca;
mod element;
mod interface;
mod service;

pub use attributes::{PortAttributes, PortHandler, PortWatch};
pub use ca::Ca;
pub use element::{Arrival, Envelope};
pub use interface::{IBAL_VERSION, Interfaces, Unusable};
pub use service::{MadHandler, Service, ServiceError, free_abandoned_contexts};

use crate::kernel::pool::NoMemory;
use winmad_ibal_sys::{
    IB_INSUFFICIENT_MEMORY, IB_INSUFFICIENT_RESOURCES, IB_SUCCESS, ib_api_status_t,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror_no_std::Error)]
#[error("IBAL status {0}")]
pub struct IbalError(pub ib_api_status_t);

fn check(status: ib_api_status_t) -> Result<(), IbalError> {
    if status == IB_SUCCESS {
        Ok(())
    } else {
        Err(IbalError(status))
    }
}

impl IbalError {
    pub fn is_shortage(self) -> bool {
        matches!(self.0, IB_INSUFFICIENT_MEMORY | IB_INSUFFICIENT_RESOURCES)
    }
}

impl From<NoMemory> for IbalError {
    fn from(_: NoMemory) -> Self {
        Self(IB_INSUFFICIENT_MEMORY)
    }
}
