//! The registered buffers of all handles.
//!
//! Windows stops if a process exits with locked pages, and a handle that was duplicated into
//! another process outlives its owner. So a buffer goes with its handle or with its process,
//! whichever ends first. It is released under the lock, so that an exit cannot overtake a close.

use crate::books::quota::{Charge, Priority, Quota};
use crate::client::Client;
use crate::driver::Driver;
use crate::kernel::lock::Mutex;
use crate::kernel::pinned::{Pinned, UserRange};
use crate::kernel::pool::{NoMemory, VecExt};
use crate::kernel::process::{ExitHandler, ExitWatch, ProcessId};
use crate::kernel::{revocable::Revocable, shared::Shared, system::System};
use crate::registry::Registry;
use alloc::vec::Vec;
use winmad_abi::ring::{AttachRings, MAX_BUFFERS, RegisterBuffer};
use winmad_abi::{NtStatus, log};

static PINNED: Quota = Quota::new(0);

pub struct Buffers {
    table: Mutex<Table>,
    /// Each buffer's process, so that no other has to wait for the table as it exits.
    owners: Registry<ProcessId>,
}

struct Table {
    buffers: Vec<Buffer>,
    next_id: u64,
    /// Without it, nothing may be pinned.
    exits: Option<ExitWatch>,
}

struct Buffer {
    id: u64,
    client: Shared<Client>,
    process: Shared<ProcessId>,
    pages: Shared<Revocable<Pinned>>,
    charge: Charge,
}

impl Drop for Buffer {
    fn drop(&mut self) {
        self.client.detach_rings(self.id);
        drop(self.pages.take());
        self.client.driver.buffers.owners.remove(&self.process);
    }
}

impl Buffers {
    pub fn new(system: System, total_limit: u64) -> Result<Self, NoMemory> {
        PINNED.set_limit(total_limit);
        let exits = ExitWatch::new::<Self>()
            .inspect_err(|status| system.log(log::NO_PROCESS_NOTIFICATION, status.0));
        let table = Mutex::new(Table {
            buffers: Vec::new(),
            next_id: 1,
            exits: exits.ok(),
        })?;
        Ok(Self {
            table,
            owners: Registry::new(),
        })
    }

    pub fn stop_watching_exits(&self) {
        // Dropped after the lock, which a running notification may be waiting for.
        let exits = self.table.lock().exits.take();
        drop(exits);
    }

    /// Pins memory of the current process, which therefore cannot exit meanwhile. Returns the id.
    pub fn register(
        &self,
        client: &Shared<Client>,
        request: &RegisterBuffer,
    ) -> Result<u64, NtStatus> {
        let range = UserRange::new(request.address, request.length)?;
        self.table.lock().check_room(client, range)?;
        let charge = PINNED
            .charge(range.span(), Priority::Essential)
            .map_err(|NoMemory| NtStatus::QUOTA_EXCEEDED)?;
        // Outside the lock: paging in a gigabyte must not hold up every exit on the machine.
        let pages = Shared::new(Revocable::new(Pinned::new(range)?))?;
        let mut table = self.table.lock();
        table.check_room(client, range)?;
        let process = Shared::new(ProcessId::current())?;
        self.owners.insert(&process)?;
        let id = table.next_id;
        table.next_id += 1;
        table.buffers.try_push(Buffer {
            id,
            client: client.clone(),
            process,
            pages,
            charge,
        })?;
        Ok(id)
    }

    pub fn attach_rings(&self, client: &Client, layout: &AttachRings) -> Result<(), NtStatus> {
        let table = self.table.lock();
        let buffer = table
            .buffers
            .iter()
            .find(|buffer| buffer.id == layout.buffer && buffer.client.is(client));
        client.attach_rings(
            buffer
                .and_then(|buffer| Revocable::lease(&buffer.pages))
                .ok_or(NtStatus::NOT_FOUND)?,
            layout,
        )
    }

    pub fn deregister(&self, client: &Client, id: u64) -> Result<(), NtStatus> {
        let released = self.release(|buffer| buffer.id == id && buffer.client.is(client));
        if released {
            Ok(())
        } else {
            Err(NtStatus::NOT_FOUND)
        }
    }

    /// For a handle that is already marked as closed.
    pub fn release_all(&self, client: &Client) {
        self.release(|buffer| buffer.client.is(client));
    }

    /// Returns whether any matched.
    fn release(&self, matches: impl Fn(&Buffer) -> bool) -> bool {
        let buffers = &mut self.table.lock().buffers;
        let before = buffers.len();
        buffers.retain(|buffer| !matches(buffer));
        buffers.len() < before
    }
}

impl Table {
    fn check_room(&self, client: &Client, range: UserRange) -> Result<(), NtStatus> {
        let theirs = || {
            self.buffers
                .iter()
                .filter(|buffer| buffer.client.is(client))
        };
        let bytes = theirs().map(|buffer| buffer.charge.bytes()).sum::<u64>() + range.span();
        client.check_open()?;
        if self.exits.is_none() {
            Err(NtStatus::INSUFFICIENT_RESOURCES)
        } else if theirs().count() >= MAX_BUFFERS || bytes > client.driver.limits.pinned_bytes {
            Err(NtStatus::QUOTA_EXCEEDED)
        } else {
            Ok(())
        }
    }
}

impl ExitHandler for Buffers {
    fn process_exiting(process: ProcessId) {
        // Every exit on the machine comes here, and usually nothing is pinned.
        if PINNED.used() > 0
            && let Ok(driver) = Driver::get()
            && driver.buffers.owners.iter().any(|owner| *owner == process)
        {
            driver.buffers.release(|buffer| *buffer.process == process);
        }
    }
}
