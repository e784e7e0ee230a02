//! An adapter's life under Plug and Play.
//!
//! `ibbus` waits without limit for its interface to be released before it sleeps or stops, so
//! everything is acquired on each power-up and released on each power-down. Agents outlast that.

use crate::adapter::Adapter;
use crate::driver::Driver;
use crate::ibal::{Ca, Interfaces, PortWatch, Unusable};
use crate::kernel::device::{Device, Filter, PhysicalDevice, PowerDown};
use crate::kernel::pool::VecExt;
use crate::kernel::{revocable::Revocable, shared::Shared};
use crate::port::Port;
use crate::roster::Roster;
use alloc::vec::Vec;
use winmad_abi::adapters::{AdapterInfo, AdapterState, UNKNOWN};
use winmad_abi::{NtStatus, log, notice::EventKind};

impl Filter for Adapter {
    fn attach() -> Result<Shared<Self>, NtStatus> {
        let adapter = Self::new(Driver::get()?)?;
        adapter.driver.add_adapter(&adapter)?;
        Ok(adapter)
    }

    fn not_attached(status: NtStatus) {
        if let Ok(driver) = Driver::get() {
            driver.system.log(log::NOT_ATTACHED, status.0);
        }
    }

    fn power_up(this: &Shared<Self>, device: Device<'_>) {
        this.driver.ensure_control_device();
        let mut roster = this.roster.lock();
        let (before, physical) = (this.info(), device.physical());
        let mut info = before;
        // Sleep moves nothing, and these calls may be paged out while the disk is still waking.
        if before.state != AdapterState::ASLEEP {
            info.pci_bus = physical.bus_number().unwrap_or(UNKNOWN);
            info.pci_address = physical.address().unwrap_or(UNKNOWN);
            info.numa_node = physical.numa_node().unwrap_or(UNKNOWN);
        }
        let opened = open(this, &mut roster, device, &physical, &mut info);
        (info.state, info.detail) = match opened {
            Ok(()) => (AdapterState::ACTIVE, 0),
            Err(Unusable { state, detail }) => (state, detail),
        };
        if opened.is_err() {
            this.close(&mut roster);
            if (info.state, info.detail) != (before.state, before.detail) {
                this.driver
                    .system
                    .log(log::adapter_inactive(info.state), info.detail);
            }
        }

        let mut status = this.status.lock();
        (status.info, status.device) = (info, opened.ok().map(|()| physical));
        status.announcing = true;
        let had_started = core::mem::replace(&mut status.has_started, true);
        drop(status);
        if !had_started {
            this.announce(EventKind::ADAPTER_ARRIVED);
        } else if info.state != before.state {
            this.announce(EventKind::ADAPTER_WOKE);
        }
        this.announce_port_changes();
    }

    fn power_down(&self, why: PowerDown) {
        let (state, event) = match why {
            PowerDown::Sleep => (AdapterState::ASLEEP, EventKind::ADAPTER_SLEPT),
            PowerDown::Stop => (AdapterState::STOPPED, EventKind::ADAPTER_STOPPED),
        };
        // An inactive adapter holds nothing, and goes on saying why.
        let Some(_device) = self.status.lock().device.take() else {
            return;
        };
        // Before the roster's lock, so that no new request waits for that.
        self.status.lock().info.state = state;
        self.announce(event);
        self.close(&mut self.roster.lock());
    }

    fn surprise_removal(&self) {
        self.mark_removed();
    }

    fn detach(&self) {
        self.mark_removed();
        self.driver.remove_adapter(self);
        if self.status.lock().has_started {
            self.announce(EventKind::ADAPTER_REMOVED);
        }
    }
}

/// After a failure, the caller closes whatever this has opened.
fn open(
    adapter: &Shared<Adapter>,
    roster: &mut Roster,
    device: Device<'_>,
    physical: &PhysicalDevice,
    info: &mut AdapterInfo,
) -> Result<(), Unusable> {
    // Only the first start shows this: later, `ibbus` answers as if it were running.
    if info.state == AdapterState::BELOW_IBBUS {
        return Err(Unusable::because(info.state));
    }
    let interfaces = Interfaces::query(device, &mut info.guid)?;
    if adapter
        .driver
        .adapters
        .iter()
        .any(|other| other.status.lock().device.as_ref() == Some(physical))
    {
        return Err(Unusable::because(AdapterState::DUPLICATE));
    }
    let ca = Ca::open(interfaces)?;
    let attributes = ca.query()?;
    attributes.describe(info);
    let mut ports = Vec::new();
    attributes
        .ports()
        .try_for_each(|port| ports.try_push(Port::new(&port)?))
        .map_err(NtStatus::from)?;
    if ports.is_empty() {
        return Err(Unusable::because(AdapterState::NO_INFINIBAND_PORT));
    }
    adapter.replace_ports(ports);
    adapter.ca.fill(ca);
    roster.watch = Revocable::lease(&adapter.ca)
        .map(|ca| PortWatch::new(ca, adapter.clone()))
        .transpose()?;
    roster.resume_all(adapter);
    Ok(())
}

impl Adapter {
    fn replace_ports(&self, mut ports: Vec<Port>) {
        let mut status = self.status.lock();
        for (port, earlier) in ports.iter_mut().zip(&status.ports) {
            port.note_differences(&earlier.attributes());
        }
        status.ports = ports;
    }

    fn close(&self, roster: &mut Roster) {
        roster.suspend_all();
        roster.watch = None;
        if let Some(abandoned @ 1..) = self.ca.take().map(|ca| ca.abandoned_services()) {
            self.driver.system.log(log::SENDS_ABANDONED, abandoned);
        }
    }
}
