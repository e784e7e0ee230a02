//! Getting records to a handle's reader, in order and in bounded steps.
//!
//! One spin lock covers the records and the readers. A record is paired with its read, or its
//! place in the ring, under that lock, which fixes the order. Completions, and the copying and
//! freeing of heavy records, happen outside it.
//!
//! Whoever adds a record or a reader then moves what can move. The handle's own requests *pump*
//! until nothing is left. Anyone else may be at dispatch level, or serving another client, and so
//! only *nudges*: a few light steps, with the rest left to a work item.

use super::readers::{self, Readers};
use super::receive_ring::Space;
use super::record::{Record, RecordRef};
use super::records::Records;
use crate::kernel::lock::{SpinGuard, SpinLock};
use crate::kernel::queue::{DeviceReference, Opening};
use crate::kernel::request::{Completion, Reply};
use crate::kernel::work::{Work, WorkItem};
use crate::kernel::{driver::System, list::Node, pool::NoMemory, shared::Shared};
use crate::state::{limits::Limits, quota::Account};
use core::hint::cold_path;
use winmad_abi::{NtStatus, notice::Capture};

/// How many steps a pump takes before others get a turn at the lock.
const STEPS_PER_HOLD: u32 = 16;
/// How many steps a nudge may take. One DPC can nudge many inboxes.
const STEPS_PER_NUDGE: u32 = 4;

pub struct Inbox {
    pub(super) state: SpinLock<State>,
    /// The serial of the handle.
    pub(super) handle: u32,
    pub(super) limits: Limits,
    pub(super) account: Account,
    work: WorkItem<Self>,
    /// Whoever completes one of the handle's requests holds its inbox.
    _device: DeviceReference,
}

pub(super) struct State {
    pub records: Records,
    /// It is `None` once the handle is closed.
    pub readers: Option<Readers>,
    pub capture: Option<Capture>,
    /// Whether the work item is to pump, which leaves nothing for a nudge to do.
    deferred: bool,
}

pub(super) type Guard<'a> = SpinGuard<'a, State>;

impl State {
    /// Whether a step could do nothing, whatever the readers.
    pub fn is_idle(&self) -> bool {
        self.records.backlog().is_empty() && !self.records.has_litter()
    }

    /// Whether the next step may have to copy or free a heavy record.
    fn needs_passive_level(&self) -> bool {
        let has_reader = self.readers.as_ref().is_some_and(Readers::any);
        let front = self.records.backlog().front();
        self.records.has_litter() || has_reader && front.is_some_and(|record| !record.is_light())
    }
}

impl Inbox {
    pub fn new(
        system: System,
        opening: &Opening<'_>,
        handle: u32,
        limits: Limits,
        account: Account,
    ) -> Result<Shared<Self>, NoMemory> {
        let state = State {
            records: Records::new(limits, account)?,
            readers: Some(Readers::new(opening)),
            capture: None,
            deferred: false,
        };
        Shared::new(Self {
            state: SpinLock::new(state),
            handle,
            limits,
            account,
            work: WorkItem::new(system)?,
            _device: opening.device(),
        })
    }
}

impl Work for Inbox {
    fn run(this: &Shared<Self>) {
        this.pump(this.state.lock(), None);
    }
}

impl Shared<Inbox> {
    /// Hands a light record straight to a reader if it can, and else queues a copy.
    /// `reserved` is the record of the send that it answers.
    ///
    /// Each way out makes the `record` afresh, so that its header is built where it is needed.
    #[inline(always)]
    pub(super) fn deliver<'a>(
        &self,
        mut state: Guard<'_>,
        record: impl Fn() -> RecordRef<'a>,
        reserved: Option<Node<Record>>,
    ) {
        let State {
            records, readers, ..
        } = &mut *state;
        let Some(readers) = readers.as_mut().filter(|_| records.wants(record().agent)) else {
            cold_path();
            return;
        };
        let mut refused = None;
        if !records.backlog().is_empty() || !record().is_light() {
            // It takes its turn in the backlog.
        } else if let Some(read) = readers.take_read() {
            if readers::fits(&read, &record().info) {
                if let Some(unused) = reserved {
                    records.release(unused);
                }
                drop(state);
                return readers::fill(read, &record()).complete();
            }
            // It may see the header only once the record is safely queued.
            refused = readers.put_back(read).err();
        } else if let Some(ring) = readers.ring()
            && ring.push(&record)
        {
            let needs_finish = !readers.keeps_doorbell_waiting();
            if let Some(unused) = reserved {
                records.release(unused);
            }
            if needs_finish {
                finish(state, None);
            }
            return;
        }
        self.enqueue(state, &record(), reserved, refused);
    }

    #[cold]
    #[inline(never)]
    fn enqueue(
        &self,
        mut state: Guard<'_>,
        record: &RecordRef<'_>,
        reserved: Option<Node<Record>>,
        refused: Option<Completion>,
    ) {
        state.records.enqueue(record, reserved);
        self.nudge(state, refused);
    }

    /// Moves records to the readers until one side runs out, and lets go of the lock. It needs
    /// passive level. `served` is a read that the caller has yet to complete.
    pub(super) fn pump(&self, mut state: Guard<'_>, mut served: Option<Completion>) {
        let mut steps = 0;
        while !state.is_idle() && step(&mut state, &mut served) {
            steps += 1;
            if steps % STEPS_PER_HOLD == 0 {
                state.unlocked(|| complete(served.take()));
            }
        }
        state.deferred = false;
        finish(state, served);
    }

    /// As [`pump`](Self::pump), but at any level and with little work.
    pub(super) fn nudge(&self, mut state: Guard<'_>, mut served: Option<Completion>) {
        let mut steps = 0;
        while !state.is_idle() && !state.deferred {
            if steps == STEPS_PER_NUDGE || state.needs_passive_level() {
                state.deferred = true;
                self.work.queue(self);
            } else if !step(&mut state, &mut served) {
                break;
            }
            steps += 1;
        }
        finish(state, served);
    }
}

/// Lets go of the lock, and completes `served` and a doorbell whose wait is over.
fn finish(mut state: Guard<'_>, served: Option<Completion>) {
    let (backlog_waits, is_moving) = (!state.records.backlog().is_empty(), state.deferred);
    let doorbell = match &mut state.readers {
        Some(readers) => readers.due_doorbell(backlog_waits, is_moving),
        None => None,
    };
    drop(state);
    complete(served);
    complete(doorbell);
}

fn complete(request: Option<Completion>) {
    if let Some(request) = request {
        request.complete();
    }
}

/// Moves, discards or frees one record, and returns whether there may be more to do.
fn step(state: &mut Guard<'_>, served: &mut Option<Completion>) -> bool {
    if state.records.has_litter() {
        let litter = state.records.take_litter();
        state.unlocked(|| {
            complete(served.take());
            drop(litter);
        });
        return true;
    }
    let State {
        records,
        readers: Some(readers),
        ..
    } = &mut **state
    else {
        return false;
    };
    if records.discard_one() {
        return true;
    }
    let Some(front) = records.backlog().front() else {
        return false;
    };
    if let Some(read) = readers.take_read() {
        if let Some(earlier) = served.replace(serve(state, read)) {
            state.unlocked(|| earlier.complete());
        }
        return true;
    }
    let Some(space) = readers.claim_space(&front.info) else {
        readers.mark_if_too_large(front);
        return false;
    };
    if let Some(record) = records.dequeue() {
        fill_space(state, space, &record.as_ref());
        state.records.recycle(record);
    }
    true
}

/// Gives a read the backlog's first record, which the caller has seen to be there and to be wanted.
pub(super) fn serve(state: &mut Guard<'_>, read: Reply) -> Completion {
    if let Some(front) = state.records.backlog().front()
        && !readers::fits(&read, &front.info)
    {
        return readers::peek(read, &front.info);
    }
    let Some(record) = state.records.dequeue() else {
        return read.finish(NtStatus::CANCELLED);
    };
    if !record.is_light() {
        return state.unlocked(move || readers::fill(read, &record.as_ref()));
    }
    let served = readers::fill(read, &record.as_ref());
    state.records.recycle(record);
    served
}

fn fill_space(state: &mut Guard<'_>, space: Space, record: &RecordRef<'_>) {
    let filled = if record.is_light() {
        space.fill(record)
    } else {
        state.unlocked(|| space.fill(record))
    };
    // After a failure the rings are shut down, which their client sees.
    if let Ok(entry) = filled {
        entry.publish(state.readers.as_mut().and_then(Readers::ring));
    }
}
