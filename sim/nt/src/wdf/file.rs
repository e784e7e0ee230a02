//! Open files: create, cleanup at the last handle, and close at the last reference.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use super::device::Device;
use super::init::{DeviceInit, Role};
use super::layout::{Attributes, FileConfig, OnRequest};
use super::lifetime::{dispose, notify};
use super::object::{Blueprint, Body, FileObject, Phase};
use super::{WdfHandle, queue, request};
use crate::cpu::{Caller, Token};
use crate::{Irql, Kernel, NtStatus};

/// What a handle may do, or what a request needs.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Access {
    pub read: bool,
    pub write: bool,
}

impl Access {
    pub(super) fn covers(self, wanted: Self) -> bool {
        self.read >= wanted.read && self.write >= wanted.write
    }
}

pub(crate) struct File {
    pub(super) object: WdfHandle,
    pub(super) device: WdfHandle,
    pub(super) access: Access,
    pub(super) request_attributes: Attributes,
    pub(super) in_caller_context: OnRequest,
    config: FileConfig,
    handles: AtomicUsize,
    /// One for each handle, each request, and each call that is submitting one.
    references: AtomicUsize,
}

impl File {
    /// Opens a device, with one handle.
    pub(crate) fn open(
        kernel: &Kernel,
        caller: Caller,
        path: &str,
        access: Access,
    ) -> Result<Arc<Self>, NtStatus> {
        let file = Arc::new(Self::admit(kernel, caller, path, access)?);
        if let Some(create) = file.config.evt_device_file_create {
            let status = request::create(kernel, &file, |request| {
                let call = || create(file.device, request, file.object);
                caller.attach(|| kernel.call_driver("EvtDeviceFileCreate", Irql::PASSIVE, call));
            });
            status.into_result().inspect_err(|_| file.delete(kernel))?;
        }
        Ok(file)
    }

    fn admit(
        kernel: &Kernel,
        caller: Caller,
        path: &str,
        access: Access,
    ) -> Result<Self, NtStatus> {
        let handle = kernel
            .core
            .ntos
            .names
            .resolve(path)
            .ok_or(NtStatus::OBJECT_NAME_NOT_FOUND)?;
        let mut wdf = kernel.wdf();
        let alive = wdf
            .find(handle)
            .filter(|device| device.phase == Phase::Alive);
        let Some(Body::Device(device)) = alive.map(|device| &mut device.body) else {
            return Err(NtStatus::NO_SUCH_DEVICE);
        };
        let (Role::Control(descriptor), true) = (&device.init.role, device.is_ready) else {
            return Err(NtStatus::NO_SUCH_DEVICE);
        };
        let client = caller.impersonation.map(|client| Token {
            administrator: client.administrator,
        });
        if !descriptor.admits(client.unwrap_or(caller.token), access)
            || device.init.is_exclusive && device.open_files > 0
        {
            return Err(NtStatus::ACCESS_DENIED);
        }
        device.open_files += 1;
        let DeviceInit {
            file,
            file_attributes,
            request_attributes,
            in_caller_context,
            ..
        } = device.init;
        let blueprint = Blueprint::new(kernel, file_attributes);
        Ok(Self {
            object: wdf.insert(blueprint, handle, Body::FileObject(FileObject)),
            device: handle,
            access,
            request_attributes,
            in_caller_context,
            config: file,
            handles: AtomicUsize::new(1),
            references: AtomicUsize::new(1),
        })
    }

    /// Counts another handle. The caller holds one.
    pub(crate) fn add_handle(&self) {
        self.reference();
        self.handles.fetch_add(1, SeqCst);
    }

    pub(crate) fn close_handle(&self, kernel: &Kernel, caller: Caller) {
        if self.handles.fetch_sub(1, SeqCst) == 1 {
            let cleanup = self.config.evt_file_cleanup;
            caller.attach(|| {
                notify(
                    kernel,
                    "EvtFileCleanup",
                    Irql::PASSIVE,
                    cleanup,
                    self.object,
                )
            });
            queue::cancel_queued_of(kernel, self.object);
        }
        self.dereference(kernel);
    }

    /// Puts the close off. The caller holds a reference.
    pub(crate) fn reference(&self) {
        self.references.fetch_add(1, SeqCst);
    }

    pub(crate) fn dereference(&self, kernel: &Kernel) {
        if self.references.fetch_sub(1, SeqCst) == 1 {
            self.close(kernel);
        }
    }

    /// For a completing request, which leaves the close to a worker as the I/O manager does.
    pub(super) fn dereference_later(self: Arc<Self>, kernel: &Kernel) {
        if self.references.fetch_sub(1, SeqCst) == 1 {
            kernel.defer(move |kernel| self.close(kernel));
        }
    }

    fn close(&self, kernel: &Kernel) {
        notify(
            kernel,
            "EvtFileClose",
            Irql::PASSIVE,
            self.config.evt_file_close,
            self.object,
        );
        self.delete(kernel);
    }

    /// Ends the file object, and a deleted device that was waiting for it.
    fn delete(&self, kernel: &Kernel) {
        dispose(kernel, self.object);
        let mut wdf = kernel.wdf();
        let device = wdf.known::<Device>(self.device);
        device.open_files -= 1;
        if device.open_files == 0
            && wdf
                .find(self.device)
                .is_some_and(|d| d.phase == Phase::Deleted)
        {
            drop(wdf);
            dispose(kernel, self.device);
        }
    }
}
