//! Where threads wait for objects that live in the driver's memory.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use winmad_sim_sched::{Condvar, Mutex};

use crate::Kernel;

/// One condition for each kind of object. Their waiters are few, and sharing keeps a seeded run
/// independent of addresses.
#[derive(Default)]
pub(super) struct Parking {
    pub locks: Lot,
    pub rundowns: Lot,
    pub events: super::events::Waiters,
}

/// Threads that wait for an atomic word to change.
#[derive(Default)]
pub(super) struct Lot {
    parked: AtomicUsize,
    gate: Mutex<()>,
    changed: Condvar,
}

impl Lot {
    pub(super) fn park_until(&self, kernel: &Kernel, what: &str, mut done: impl FnMut() -> bool) {
        self.parked.fetch_add(1, SeqCst);
        drop(kernel.wait(what, &self.changed, self.gate.lock(), |()| !done()));
        self.parked.fetch_sub(1, SeqCst);
    }

    /// To be called after a sequentially consistent change to a word.
    pub(super) fn unpark(&self) {
        if self.parked.load(SeqCst) != 0 {
            drop(self.gate.lock());
            self.changed.notify_all();
        }
    }
}
