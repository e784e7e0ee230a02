//! What the whole driver shares.

use crate::adapter::Adapter;
use crate::books::limits::{Limits, from_mib};
use crate::books::quota::Quota;
use crate::buffers::Buffers;
use crate::client::Client;
use crate::kernel::control::ControlDevice;
use crate::kernel::lock::{Mutex, SpinLock};
use crate::kernel::pool::NoMemory;
use crate::kernel::{shared::Shared, system::System};
use crate::registry::Registry;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use winmad_abi::parameters::{
    ALLOW_ALL_USERS, MAX_TOTAL_PINNED_MIB, MAX_TOTAL_POOL_MIB, Parameter,
};
use winmad_abi::{NtStatus, log, notice::Event};

/// Whoever can open the device can reconfigure the fabric.
const ADMINISTRATORS_ONLY: &str = "D:P(A;;GA;;;SY)(A;;GA;;;BA)";
/// The C driver's.
const ALL_USERS: &str = "D:P(A;;GA;;;SY)(A;;GRGWGX;;;BA)(A;;GRGW;;;WD)(A;;GR;;;RC)";

/// Pool for records, sends and agents.
pub static POOL: Quota = Quota::new(0);

/// For the callbacks that come with no object of ours.
static LOADED: SpinLock<Option<Shared<Driver>>> = SpinLock::new(None);

pub struct Driver {
    pub system: System,
    pub limits: Limits,
    pub adapters: Registry<Adapter>,
    pub clients: Registry<Client>,
    pub capturing: Registry<Client>,
    pub buffers: Buffers,
    pub adapter_serials: Serials,
    pub client_serials: Serials,
    /// Its lock also covers changes to `adapters`, so that it exists exactly while one does.
    control: Mutex<Option<ControlDevice>>,
    sddl: &'static str,
}

pub struct Serials(AtomicU32);

impl Serials {
    pub fn next(&self) -> u32 {
        self.0.fetch_add(1, Relaxed)
    }
}

impl Driver {
    pub fn load(system: System) -> Result<(), NtStatus> {
        let value = |parameter: Parameter| match system.parameter(parameter.name) {
            Some(value) if (parameter.min..=parameter.max).contains(&value) => value,
            Some(value) => {
                system.log(log::BAD_PARAMETER, value);
                parameter.default
            }
            None => parameter.default,
        };
        POOL.set_limit(from_mib(value(MAX_TOTAL_POOL_MIB)));
        let driver = Shared::new(Self {
            system,
            limits: Limits::read(value),
            adapters: Registry::new(),
            clients: Registry::new(),
            capturing: Registry::new(),
            buffers: Buffers::new(system, from_mib(value(MAX_TOTAL_PINNED_MIB)))?,
            adapter_serials: Serials(AtomicU32::new(0)),
            client_serials: Serials(AtomicU32::new(1)),
            control: Mutex::new(None)?,
            sddl: if value(ALLOW_ALL_USERS) == 1 {
                ALL_USERS
            } else {
                ADMINISTRATORS_ONLY
            },
        })?;
        *LOADED.lock() = Some(driver);
        Ok(())
    }

    pub fn unload() {
        let driver = LOADED.lock().take();
        if let Some(driver) = driver {
            driver.buffers.stop_watching_exits();
        }
    }

    pub fn get() -> Result<Shared<Self>, NtStatus> {
        LOADED.lock().clone().ok_or(NtStatus::INVALID_DEVICE_STATE)
    }

    pub fn add_adapter(&self, adapter: &Shared<Adapter>) -> Result<(), NoMemory> {
        let _control = self.control.lock();
        self.adapters.insert(adapter)
    }

    /// For an adapter that has been added. After a failure, the next call tries again.
    pub fn ensure_control_device(&self) {
        let mut control = self.control.lock();
        if control.is_none() {
            match ControlDevice::new::<Client>(self.system, self.sddl) {
                Ok(device) => *control = Some(device),
                Err(status) => self.system.log(log::NO_CONTROL_DEVICE, status.0),
            }
        }
    }

    /// The driver cannot unload while it has a control device, so that goes with the last adapter.
    pub fn remove_adapter(&self, adapter: &Adapter) {
        let mut control = self.control.lock();
        self.adapters.remove(adapter);
        if self.adapters.is_empty() {
            *control = None;
        }
    }

    pub fn announce(&self, event: &Event) {
        self.clients
            .iter()
            .for_each(|client| client.inbox.notify(event));
    }
}
