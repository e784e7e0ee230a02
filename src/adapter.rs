//! One adapter, as programs see it.

use crate::driver::Driver;
use crate::ibal::{Ca, IBAL_VERSION, PortAttributes, PortHandler};
use crate::kernel::device::PhysicalDevice;
use crate::kernel::lock::{Mutex, SpinLock};
use crate::kernel::{pool::NoMemory, revocable::Revocable, shared::Shared, system};
use crate::port::Port;
use crate::roster::Roster;
use alloc::vec::Vec;
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use winmad_abi::adapters::{AdapterInfo, AdapterState, UNKNOWN};
use winmad_abi::notice::{Event, EventKind};

pub struct Adapter {
    pub driver: Shared<Driver>,
    /// Open while the adapter is active.
    pub ca: Shared<Revocable<Ca>>,
    /// Its lock also keeps registration and power changes apart.
    pub roster: Mutex<Roster>,
    pub status: SpinLock<Status>,
    removed: AtomicBool,
}

pub struct Status {
    /// Its `port_count` is not kept.
    pub info: AdapterInfo,
    /// Kept through sleep, to tell what changed meanwhile.
    pub ports: Vec<Port>,
    /// While active.
    pub device: Option<PhysicalDevice>,
    pub has_started: bool,
    /// One thread at a time announces the ports' changes, so that they stay in order.
    pub announcing: bool,
}

impl Adapter {
    pub fn new(driver: Shared<Driver>) -> Result<Shared<Self>, NoMemory> {
        let info = AdapterInfo {
            size: size_of::<AdapterInfo>() as u32,
            state: AdapterState::STOPPED,
            ibal_version: IBAL_VERSION,
            pci_bus: UNKNOWN,
            pci_address: UNKNOWN,
            numa_node: UNKNOWN,
            serial: driver.adapter_serials.next(),
            ..Default::default()
        };
        Shared::new(Self {
            driver,
            ca: Shared::new(Revocable::empty())?,
            roster: Mutex::new(Roster::default())?,
            status: SpinLock::new(Status {
                info,
                ports: Vec::new(),
                device: None,
                has_started: false,
                announcing: false,
            }),
            removed: AtomicBool::new(false),
        })
    }

    pub fn info(&self) -> AdapterInfo {
        self.status.lock().info
    }

    pub fn is_active(&self) -> bool {
        self.info().state == AdapterState::ACTIVE
    }

    pub fn is_removed(&self) -> bool {
        self.removed.load(SeqCst)
    }

    pub fn mark_removed(&self) {
        self.removed.store(true, SeqCst);
    }

    /// Looks at a port, under a spin lock.
    pub fn with_port<R>(&self, number: u8, look: impl FnOnce(&Port) -> R) -> Option<R> {
        self.status
            .lock()
            .ports
            .get(usize::from(number.checked_sub(1)?))
            .map(look)
    }

    pub fn announce(&self, kind: EventKind) {
        self.driver.announce(&event(&self.info(), kind));
    }

    /// For the thread that has set `announcing`, which this clears.
    pub fn announce_port_changes(&self) {
        while let Some(event) = self.take_port_change() {
            self.driver.announce(&event);
        }
    }

    fn take_port_change(&self) -> Option<Event> {
        let status = &mut *self.status.lock();
        let active = status.info.state == AdapterState::ACTIVE;
        let change = status
            .ports
            .iter_mut()
            .filter(|_| active)
            .find_map(|port| Some((port.take_change()?, port.info)));
        status.announcing = change.is_some();
        let (kind, port) = change?;
        let (lid, sm_lid, lmc, sm_sl) = (port.lid, port.sm_lid, port.lmc, port.sm_sl);
        Some(Event {
            port: port.number,
            port_state: port.state,
            lid,
            sm_lid,
            lmc,
            sm_sl,
            ..event(&status.info, kind)
        })
    }
}

fn event(adapter: &AdapterInfo, kind: EventKind) -> Event {
    Event {
        size: size_of::<Event>() as u32,
        kind,
        time: system::now(),
        guid: adapter.guid,
        serial: adapter.serial,
        adapter_state: adapter.state,
        ..Default::default()
    }
}

impl PortHandler for Adapter {
    fn port_reported(&self, reported: &PortAttributes<'_>) {
        let mut status = self.status.lock();
        let Some(port) = status
            .ports
            .iter_mut()
            .find(|port| port.info.guid == reported.info.guid)
        else {
            return;
        };
        port.update(reported);
        let active = status.info.state == AdapterState::ACTIVE;
        if active && !core::mem::replace(&mut status.announcing, true) {
            drop(status);
            self.announce_port_changes();
        }
    }
}
