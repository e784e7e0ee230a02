//! A handle's registered buffers, and the rings in them.
//!
//! Windows stops if a process exits with locked pages, and a handle that was duplicated into
//! another process outlives its owner. So a buffer goes with its handle or with its process,
//! whichever ends first. It is released under the handle's lock, so an exit cannot overtake a close.

use super::send_ring::SendRing;
use crate::inbox::{Inbox, Rings};
use crate::kernel::lock::{Mutex, SpinLock};
use crate::kernel::pinned::{Pinned, UserRange};
use crate::kernel::pool::{NoMemory, VecExt};
use crate::kernel::process::{ExitHandler, ProcessId};
use crate::kernel::registry::{Membership, Registry};
use crate::kernel::{revocable::Revocable, shared::Shared};
use crate::state::quota::{Charge, Priority};
use crate::state::{limits::Accounts, send::Outgoing};
use alloc::vec::Vec;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use winmad_abi::NtStatus;
use winmad_abi::ring::{AttachRings, MAX_BUFFERS, RegisterBuffer};

/// Ids are not repeated on the machine, so one handle's never names another's buffer.
static NEXT_ID: AtomicU64 = AtomicU64::new(1);

/// An estimate of the pool that a buffer and its rings take, beyond the MDL.
const BUFFER_COST: u64 = 512;

/// Every exit on the machine looks at one of this many lists.
const OWNER_LISTS: usize = 61;

/// Which process owns each buffer, listed by its id.
pub type BufferOwners = Registry<Owner, OWNER_LISTS>;

pub struct Owner {
    process: ProcessId,
    buffers: Shared<Buffers>,
}

pub struct Buffers {
    table: Mutex<Vec<Buffer>>,
    /// Its lock also keeps doorbells in order.
    send_ring: Mutex<Option<SendRing>>,
    inbox: Shared<Inbox>,
    owners: Option<Shared<BufferOwners>>,
    accounts: Accounts,
    limit: u64,
}

struct Buffer {
    id: u64,
    process: ProcessId,
    pages: Shared<Revocable<Pinned>>,
    pinned: Charge,
    _pool: Charge,
    _owner: Membership<Owner, OWNER_LISTS>,
}

impl Buffers {
    pub fn new(
        inbox: Shared<Inbox>,
        owners: Option<Shared<BufferOwners>>,
        accounts: Accounts,
        limit: u64,
    ) -> Result<Shared<Self>, NoMemory> {
        Shared::new(Self {
            table: Mutex::new(Vec::new())?,
            send_ring: Mutex::new(None)?,
            inbox,
            owners,
            accounts,
            limit,
        })
    }

    /// Pins memory of the current process, which therefore cannot exit meanwhile. Returns the id.
    pub fn register(this: &Shared<Self>, request: &RegisterBuffer) -> Result<u64, NtStatus> {
        let range = UserRange::new(request.address, request.length)?;
        let owners = this
            .owners
            .as_ref()
            .ok_or(NtStatus::INSUFFICIENT_RESOURCES)?;
        this.check_room(&this.table.lock(), range)?;
        let over_quota = |NoMemory| NtStatus::QUOTA_EXCEEDED;
        let Accounts { pinned, pool, .. } = this.accounts;
        let pinned = pinned
            .charge(range.span(), Priority::Essential)
            .map_err(over_quota)?;
        let pool = pool
            .charge(BUFFER_COST + range.mdl_size(), Priority::Normal)
            .map_err(over_quota)?;
        // The lock is free, since paging in a gigabyte must not hold up a close or an exit.
        let pages = Shared::new(Revocable::new(Pinned::new(range)?))?;

        let mut table = this.table.lock();
        this.check_room(&table, range)?;
        let process = ProcessId::current();
        let owner = Shared::new(Owner {
            process,
            buffers: this.clone(),
        })?;
        let owner = Registry::join_under(owners, process.0 as usize, owner)?;
        let id = NEXT_ID.fetch_add(1, Relaxed);
        table.try_push(Buffer {
            id,
            process,
            pages,
            pinned,
            _pool: pool,
            _owner: owner,
        })?;
        Ok(id)
    }

    pub fn deregister(&self, id: u64) -> Result<(), NtStatus> {
        match self.release(|buffer| buffer.id == id) {
            0 => Err(NtStatus::NOT_FOUND),
            _ => Ok(()),
        }
    }

    /// Releases every buffer of a handle whose inbox is already closed.
    pub fn release_all(&self) {
        self.release(|_| true);
    }

    pub fn attach_rings(&self, layout: &AttachRings) -> Result<(), NtStatus> {
        let table = self.table.lock();
        let buffer = table.iter().find(|buffer| buffer.id == layout.buffer);
        let pages = buffer.and_then(|buffer| Revocable::access_owned(&buffer.pages));
        let pages = pages.ok_or(NtStatus::NOT_FOUND)?;
        let mut send_ring = self.send_ring.lock();
        if send_ring
            .as_ref()
            .is_some_and(|ring| ring.rings().check().is_ok())
        {
            return Err(NtStatus::INVALID_DEVICE_STATE);
        }
        let rings = Rings::new(pages, layout)?;
        // Corrupt rings may lie in the same place, and must be out of use before it is cleared.
        self.inbox.set_rings(None);
        rings.clear();
        *send_ring = Some(SendRing::new(rings.clone()));
        self.inbox.set_rings(Some(rings));
        Ok(())
    }

    /// Gives `submit` each entry that is queued in the send ring.
    pub fn drain_send_ring(
        &self,
        submit: impl FnMut(&mut Outgoing, &SendRing) -> Result<(), NtStatus>,
    ) -> Result<(), NtStatus> {
        match &mut *self.send_ring.lock() {
            Some(ring) => ring.drain(submit),
            None => Err(NtStatus::INVALID_DEVICE_STATE),
        }
    }

    fn check_room(&self, table: &[Buffer], range: UserRange) -> Result<(), NtStatus> {
        self.inbox.check_open()?;
        let pinned: u64 = table.iter().map(|buffer| buffer.pinned.amount()).sum();
        if table.len() >= MAX_BUFFERS || pinned + range.span() > self.limit {
            return Err(NtStatus::QUOTA_EXCEEDED);
        }
        Ok(())
    }

    /// Unpins the buffers that match, and returns their number.
    fn release(&self, matches: impl Fn(&Buffer) -> bool) -> usize {
        let (mut table, mut released) = (self.table.lock(), 0);
        while let Some(buffer) = table.take_first(&matches) {
            self.detach_rings(buffer.id);
            drop(buffer.pages.take());
            released += 1;
        }
        released
    }

    /// Detaches the rings, if they are in this buffer.
    fn detach_rings(&self, buffer: u64) {
        let mut send_ring = self.send_ring.lock();
        if send_ring
            .take_if(|ring| ring.rings().buffer() == buffer)
            .is_some()
        {
            self.inbox.set_rings(None);
        }
    }
}

impl ExitHandler for BufferOwners {
    fn slot() -> &'static SpinLock<Option<Shared<Self>>> {
        static SLOT: SpinLock<Option<Shared<BufferOwners>>> = SpinLock::new(None);
        &SLOT
    }

    fn process_exiting(&self, process: ProcessId) {
        for owner in self.iter_under(process.0 as usize) {
            if owner.process == process {
                owner.buffers.release(|buffer| buffer.process == process);
            }
        }
    }
}
