//! Changes to adapters and ports, for handles that ask.
//!
//! An event can be lost, and the next one says how many were. A removal cannot: every subscriber
//! keeps a record for each adapter, from before the adapter attaches.

use super::Inbox;
use super::record::{Kind, Payload, RecordInfo, RecordRef};
use crate::kernel::registry::{Membership, Registry};
use crate::kernel::{lock::Mutex, pool::NoMemory, shared::Shared};
use winmad_abi::ioctl::Options;
use winmad_abi::notice::{Event, EventKind};
use winmad_abi::record::{Header, Status};
use zerocopy::IntoBytes;

/// All of it needs passive level.
pub struct Events {
    subscribers: Shared<Registry<Inbox>>,
    /// The number of [`RemovalReserve`]s. Its lock keeps new ones and new subscribers apart.
    adapters: Mutex<usize>,
}

/// While this lives, every subscriber has a record for one adapter's removal.
pub struct RemovalReserve(Shared<Events>);

impl Events {
    pub fn new() -> Result<Shared<Self>, NoMemory> {
        Shared::new(Self {
            subscribers: Registry::new()?,
            adapters: Mutex::new(0)?,
        })
    }

    /// Offers an inbox every event, until the membership is dropped.
    pub fn subscribe(&self, inbox: &Shared<Inbox>) -> Result<Membership<Inbox>, NoMemory> {
        let adapters = self.adapters.lock();
        inbox.reserve_for_removals(*adapters)?;
        Registry::join(&self.subscribers, inbox.clone())
    }

    pub fn reserve_removal(this: &Shared<Self>) -> Result<RemovalReserve, NoMemory> {
        let mut adapters = this.adapters.lock();
        for inbox in this.subscribers.iter() {
            inbox.reserve_for_removals(*adapters + 1)?;
        }
        *adapters += 1;
        Ok(RemovalReserve(this.clone()))
    }

    /// Tells every subscriber. A removal needs its reserve to be still alive.
    pub fn announce(&self, event: &Event) {
        for inbox in self.subscribers.iter() {
            inbox.notify(event);
        }
    }
}

impl Drop for RemovalReserve {
    fn drop(&mut self) {
        *self.0.adapters.lock() -= 1;
    }
}

impl Shared<Inbox> {
    fn reserve_for_removals(&self, adapters: usize) -> Result<(), NoMemory> {
        // One record at a time keeps each hold of the lock short.
        for count in 1..=adapters {
            self.state.lock().records.reserve_for_removals(count)?;
        }
        Ok(())
    }

    fn notify(&self, event: &Event) {
        let mut state = self.state.lock();
        if !state.records.options().contains(Options::EVENTS) {
            return;
        }
        let header = Header {
            status: Status::EVENT,
            retries: state.records.lost_events(),
            ..Default::default()
        };
        let info = RecordInfo {
            header,
            kind: Kind::Event,
            context: 0,
        };
        let record = || RecordRef::new(info, None, Payload::Mad(event.as_bytes()));
        if event.kind == EventKind::ADAPTER_REMOVED {
            state.records.enqueue_removal(&record());
            return self.nudge(state, None);
        }
        self.deliver(state, record, None);
    }
}
