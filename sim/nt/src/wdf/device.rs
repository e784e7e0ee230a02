//! Devices: the driver's filters in Plug and Play stacks, and its control devices.

use std::sync::Arc;

use super::driver::Driver;
use super::init::{DeviceInit, Role};
use super::layout::{Attributes, POWER_D3, POWER_D3_FINAL, PnpCallbacks, Query};
use super::lifetime::{dispose, notify};
use super::object::{Blueprint, Body, read_attributes};
use super::{Globals, WdfHandle, fallible, not_modelled};
use crate::cpu::{Ptr, Trace, export};
use crate::ntos::UnicodeString;
use crate::verifier::{Checked, Stop};
use crate::{InterfaceQuery, Irql, Kernel, LowerDriver, NtStatus, Rule};

pub(super) struct Device {
    pub init: DeviceInit,
    /// The structure that it was made from.
    origin: WdfHandle,
    link: Option<String>,
    pub default_queue: WdfHandle,
    pub open_files: usize,
    pub is_ready: bool,
}

impl Device {
    pub(super) fn is_control(&self) -> bool {
        matches!(self.init.role, Role::Control(_))
    }

    fn stack(&self) -> Checked<(Arc<dyn LowerDriver>, usize)> {
        match &self.init.role {
            Role::InStack { lower, pdo } => Ok((lower.clone(), *pdo)),
            Role::Control(_) => Err(Stop(
                Rule::InvalidHandle,
                "a control device has no stack".into(),
            )),
        }
    }

    /// The framework's link goes by name, even if it has since been made again for another device.
    pub(super) fn release_names(&self, kernel: &Kernel, handle: WdfHandle) {
        kernel.core.ntos.names.remove_device(handle);
        self.link
            .iter()
            .for_each(|link| _ = kernel.core.ntos.names.remove_link(link));
    }
}

pub(super) fn on_deletion(kernel: &Kernel, control_device: WdfHandle) {
    kernel.require_irql("the deletion of a control device", Irql::PASSIVE);
    if !kernel.core.options.device_name_lingers {
        kernel.core.ntos.names.remove_device(control_device);
    }
}

pub(super) extern "win64" fn create(
    _: Globals,
    init_slot: Ptr<WdfHandle>,
    attributes: Ptr<Attributes>,
    device: Ptr<WdfHandle>,
) -> NtStatus {
    fallible("WdfDeviceCreate", Irql::PASSIVE, |kernel| {
        let (origin, blueprint) = (
            init_slot.read()?,
            Blueprint::new(kernel, read_attributes(attributes)?),
        );
        let mut wdf = kernel.wdf();
        let init = wdf.get::<DeviceInit>(origin)?.clone();
        if matches!(init.role, Role::InStack { .. }) && !init.is_filter {
            return not_modelled("a function driver");
        }
        let (name, driver) = (init.name.clone(), wdf.driver);
        let body = Device {
            init,
            origin,
            link: None,
            default_queue: WdfHandle::NULL,
            open_files: 0,
            is_ready: false,
        };
        let handle = wdf.insert(blueprint, driver, Body::Device(Box::new(body)));
        let status = name.map_or(NtStatus::SUCCESS, |name| {
            kernel.core.ntos.names.add_device(&name, handle)
        });
        if !status.is_success() {
            wdf.remove(handle);
            return Ok(status);
        }
        wdf.remove(origin);
        init_slot.write(WdfHandle::NULL)?;
        device.write(handle).map(|()| status)
    })
}

pub(super) extern "win64" fn finish_initializing(_: Globals, device: WdfHandle) {
    export("WdfControlFinishInitializing", Irql::DISPATCH, |kernel| {
        kernel
            .wdf()
            .get::<Device>(device)
            .map(|device| device.is_ready = true)
    })
}

pub(super) extern "win64" fn create_symbolic_link(
    _: Globals,
    device: WdfHandle,
    name: Ptr<UnicodeString>,
) -> NtStatus {
    fallible("WdfDeviceCreateSymbolicLink", Irql::PASSIVE, |kernel| {
        let (link, mut wdf) = (name.text()?, kernel.wdf());
        let device = wdf.get::<Device>(device)?;
        let (Some(target), None) = (&device.init.name, &device.link) else {
            return Ok(NtStatus::INVALID_DEVICE_REQUEST);
        };
        let status = kernel.core.ntos.names.add_link(&link, target);
        device.link = status.is_success().then_some(link);
        Ok(status)
    })
}

pub(super) extern "win64" fn physical_device(_: Globals, device: WdfHandle) -> usize {
    export("WdfDeviceWdmGetPhysicalDevice", Irql::DISPATCH, |kernel| {
        Ok(kernel.wdf().get::<Device>(device)?.stack()?.1)
    })
}

pub(super) extern "win64" fn query_interface(
    _: Globals,
    device: WdfHandle,
    guid: Ptr<[u8; 16]>,
    interface: Ptr<u8>,
    size: u16,
    version: u16,
    specific_data: *mut u8,
) -> NtStatus {
    fallible("WdfFdoQueryForInterface", Irql::PASSIVE, |kernel| {
        let (lower, _) = kernel.wdf().get::<Device>(device)?.stack()?;
        let (guid, interface) = (guid.read()?, interface.required()?);
        // SAFETY: the driver vouches that `interface` has `size` bytes.
        Ok(unsafe {
            lower.query_interface(&InterfaceQuery {
                guid,
                size,
                version,
                interface,
                specific_data,
            })
        })
    })
}

/// The driver's device in one stack, as the Plug and Play manager sees it.
#[derive(Clone, Copy)]
pub(crate) struct Filter {
    handle: WdfHandle,
    callbacks: PnpCallbacks,
    has_hardware: bool,
    is_powered: bool,
}

/// Calls `EvtDriverDeviceAdd`. A filter that fails there is left out of the stack.
pub(crate) fn add_filter(
    kernel: &Kernel,
    lower: Arc<dyn LowerDriver>,
    pdo: usize,
) -> Option<Filter> {
    let mut wdf = kernel.wdf();
    let driver = wdf.driver;
    let add = wdf
        .get::<Driver>(driver)
        .ok()?
        .config
        .evt_driver_device_add?;
    let body = DeviceInit::body(Role::InStack { lower, pdo });
    let init = wdf.insert(Blueprint::default(), WdfHandle::NULL, body);
    drop(wdf);

    let status = kernel.call_driver("EvtDriverDeviceAdd", Irql::PASSIVE, || add(driver, init));
    let mut wdf = kernel.wdf();
    wdf.remove(init);
    let (handle, device) = wdf
        .all::<Device>()
        .find(|(_, device)| device.origin == init)?;
    let filter = Filter {
        handle,
        callbacks: device.init.pnp,
        has_hardware: false,
        is_powered: false,
    };
    drop(wdf);
    if !status.is_success() {
        filter.remove(kernel);
    }
    status.is_success().then_some(filter)
}

/// Runs a Plug and Play callback, if the driver has it.
fn call<F>(
    kernel: &Kernel,
    name: &'static str,
    callback: Option<F>,
    with: impl FnOnce(F) -> NtStatus,
) -> Result<(), NtStatus> {
    let run = |callback| kernel.call_driver(name, Irql::PASSIVE, || with(callback));
    callback.map_or(NtStatus::SUCCESS, run).into_result()
}

impl Filter {
    pub(crate) fn power_up(&mut self, kernel: &Kernel) -> Result<(), NtStatus> {
        let Self {
            handle, callbacks, ..
        } = *self;
        let from = if self.has_hardware {
            POWER_D3
        } else {
            POWER_D3_FINAL
        };
        if !std::mem::replace(&mut self.has_hardware, true) {
            let prepare = callbacks.evt_device_prepare_hardware;
            call(kernel, "EvtDevicePrepareHardware", prepare, |prepare| {
                prepare(handle, 0, 0)
            })?;
        }
        call(
            kernel,
            "EvtDeviceD0Entry",
            callbacks.evt_device_d0_entry,
            |enter| enter(handle, from),
        )?;
        self.is_powered = true;
        Ok(())
    }

    /// Leaves D0 if the device is there and, unless this is for sleep, releases the hardware.
    pub(crate) fn power_down(&mut self, kernel: &Kernel, for_sleep: bool) {
        let Self {
            handle, callbacks, ..
        } = *self;
        let to = if for_sleep { POWER_D3 } else { POWER_D3_FINAL };
        let mut outcome = Ok(());
        if std::mem::take(&mut self.is_powered) {
            outcome = call(
                kernel,
                "EvtDeviceD0Exit",
                callbacks.evt_device_d0_exit,
                |exit| exit(handle, to),
            );
        }
        if !for_sleep && std::mem::take(&mut self.has_hardware) {
            let release = callbacks.evt_device_release_hardware;
            let released = call(kernel, "EvtDeviceReleaseHardware", release, |release| {
                release(handle, 0)
            });
            outcome = outcome.and(released);
        }
        if let Err(status) = outcome {
            kernel.report_from(
                Trace::default(),
                Rule::NotModelled,
                format!("powering down failed with {status}"),
            );
        }
    }

    pub(crate) fn query_stop(&self, kernel: &Kernel) {
        self.query(
            kernel,
            "EvtDeviceQueryStop",
            self.callbacks.evt_device_query_stop,
        );
    }

    pub(crate) fn query_remove(&self, kernel: &Kernel) {
        self.query(
            kernel,
            "EvtDeviceQueryRemove",
            self.callbacks.evt_device_query_remove,
        );
    }

    fn query(&self, kernel: &Kernel, name: &'static str, callback: Query) {
        if call(kernel, name, callback, |query| query(self.handle)).is_err() {
            kernel.report_from(
                Trace::default(),
                Rule::NotModelled,
                format!("a veto from {name}"),
            );
        }
    }

    pub(crate) fn surprise(&self, kernel: &Kernel) {
        let callback = self.callbacks.evt_device_surprise_removal;
        notify(
            kernel,
            "EvtDeviceSurpriseRemoval",
            Irql::PASSIVE,
            callback,
            self.handle,
        );
    }

    pub(crate) fn remove(&self, kernel: &Kernel) {
        dispose(kernel, self.handle);
    }
}
