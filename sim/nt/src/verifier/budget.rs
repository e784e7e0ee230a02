//! How much the driver may do while it keeps a processor from everything else.
//!
//! Windows allows about 25 µs under a spin lock and 100 µs in a DPC. Time on a shared machine says
//! little, so the verifier counts calls and bytes, and a benchmark counts instructions.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use winmad_sim_sched::Mutex;

use crate::cpu::Thread;
use crate::{Irql, Kernel, Rule};

/// Freeing a block above this size takes too long for a spin lock.
pub(crate) const LARGE_BLOCK: usize = 64 << 10;

const UNDER_LOCK: Budget = Budget {
    place: "under one spin lock",
    calls: 500,
    bytes: 64 << 10,
};

const AT_DISPATCH: Budget = Budget {
    place: "in one stay at DISPATCH_LEVEL",
    calls: 2000,
    bytes: 256 << 10,
};

struct Budget {
    place: &'static str,
    calls: u64,
    bytes: u64,
}

/// What the driver did in a span of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Work {
    /// Its own instructions, while [`Kernel::count_instructions`] was on.
    pub instructions: u64,
    /// Its calls to the kernel, to KMDF and to lower drivers.
    pub calls: u64,
    /// The bytes that it copied or filled, or had the kernel zero.
    pub bytes: u64,
}

impl Work {
    fn combine(self, other: Self, operation: fn(u64, u64) -> u64) -> Self {
        Self {
            instructions: operation(self.instructions, other.instructions),
            calls: operation(self.calls, other.calls),
            bytes: operation(self.bytes, other.bytes),
        }
    }
}

/// The most of each kind of work that any one stay has had.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Stays {
    /// From taking a spin lock to holding none.
    pub under_lock: Work,
    /// From reaching `DISPATCH_LEVEL` to leaving it.
    pub at_dispatch: Work,
}

#[derive(Default)]
pub(crate) struct Longest {
    is_wanted: AtomicBool,
    stays: Mutex<Stays>,
}

/// The work of the stays that one thread is in.
#[derive(Default)]
pub(crate) struct Meter {
    under_lock: Cell<Option<Work>>,
    pub at_dispatch: Cell<Option<Work>>,
}

impl Meter {
    /// This takes no lock, so a signal handler may call it.
    pub(crate) fn count_instruction(&self) {
        for stay in [&self.under_lock, &self.at_dispatch] {
            if let Some(mut work) = stay.get() {
                work.instructions += 1;
                stay.set(Some(work));
            }
        }
    }

    pub(crate) fn reset(&self) {
        self.under_lock.take();
        self.at_dispatch.take();
    }
}

impl Kernel {
    /// Runs `action`, and returns the longest stays that ended meanwhile on any thread. It needs the verifier.
    pub fn longest_stays(&self, action: impl FnOnce()) -> Stays {
        let longest = &self.core.longest;
        longest.is_wanted.store(true, Relaxed);
        action();
        longest.is_wanted.store(false, Relaxed);
        std::mem::take(&mut longest.stays.lock())
    }

    /// Begins and ends stays, once the thread's IRQL or its count of spin locks has changed.
    #[inline]
    pub(crate) fn follow_stays(&self, thread: &Thread) {
        if self.verifies() {
            self.begin_and_end_stays(thread);
        }
    }

    fn begin_and_end_stays(&self, thread: &Thread) {
        let follow = |stay: &Cell<Option<Work>>, is_in: bool| match (stay.get(), is_in) {
            (None, true) => stay.replace(Some(Work::default())),
            (Some(_), false) => stay.take(),
            _ => None,
        };
        if let Some(ended) = follow(&thread.meter.under_lock, thread.spin_locks.get() > 0) {
            self.note_longest(ended, Work::default());
        }
        let is_at_dispatch = thread.irql.get() >= Irql::DISPATCH;
        if let Some(ended) = follow(&thread.meter.at_dispatch, is_at_dispatch) {
            self.note_longest(Work::default(), ended);
        }
    }

    /// Takes note of stays that have ended.
    #[inline]
    pub(crate) fn note_longest(&self, under_lock: Work, at_dispatch: Work) {
        if self.core.longest.is_wanted.load(Relaxed) {
            let mut longest = self.core.longest.stays.lock();
            longest.under_lock = longest.under_lock.combine(under_lock, u64::max);
            longest.at_dispatch = longest.at_dispatch.combine(at_dispatch, u64::max);
        }
    }

    /// Adds to the thread's stays, and reports the call or the copy that breaks a budget.
    pub(crate) fn spend(&self, thread: &Thread, calls: u64, bytes: usize) {
        let more = Work {
            instructions: 0,
            calls,
            bytes: bytes as u64,
        };
        for (stay, budget) in [
            (&thread.meter.under_lock, UNDER_LOCK),
            (&thread.meter.at_dispatch, AT_DISPATCH),
        ] {
            let Some(before) = stay.get() else {
                continue;
            };
            let after = before.combine(more, u64::saturating_add);
            stay.set(Some(after));
            let Budget {
                place,
                calls,
                bytes,
            } = budget;
            if (before.calls..after.calls).contains(&calls) {
                self.report(Rule::Budget, format!("more than {calls} calls {place}"));
            }
            if (before.bytes..after.bytes).contains(&bytes) {
                let message = format!("more than {} KiB copied or filled {place}", bytes >> 10);
                self.report(Rule::Budget, message);
            }
        }
    }
}
