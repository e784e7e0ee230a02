//! Getting records to a handle's reader, in order.
//!
//! One spin lock covers the ledger and the outlets. A record is paired with its read, or its
//! place in the ring, under that lock, which fixes the order. Large copies and completions happen
//! outside it. Whoever adds a record or an outlet then [pumps](pump), so no read waits beside a
//! queued record, and there is no thread to wake.

use crate::agent::Agent;
use crate::books::ledger::{Ledger, Loss};
use crate::books::limits::Limits;
use crate::books::message::Outgoing;
use crate::books::record::{Kind, Label, Large, Parcel, Record};
use crate::books::sends::Token;
use crate::driver::POOL;
use crate::kernel::lock::{SpinGuard, SpinLock};
use crate::kernel::request::{Request, Unqueued};
use crate::kernel::{list::Node, shared::Shared};
use crate::outlets::{Filled, Outlets, Read};
use crate::rings::{ReceiveRing, Space};
use winmad_abi::notice::{Captured, Event};
use winmad_abi::record::{Address, Header, Status};
use winmad_abi::{NtStatus, ioctl::Options};
use zerocopy::IntoBytes;

/// How many small records move to the ring before others get a turn at the lock.
const RECORDS_PER_HOLD: u32 = 64;

pub struct Inbox {
    state: SpinLock<State>,
}

struct State {
    ledger: Ledger<Shared<Agent>>,
    /// `None` once the handle is closed.
    outlets: Option<Outlets>,
}

type Guard<'a> = SpinGuard<'a, State>;

/// What the handle's owner asks for.
impl Inbox {
    pub fn new(outlets: Outlets, limits: Limits) -> Self {
        let state = State {
            ledger: Ledger::new(limits, &POOL),
            outlets: Some(outlets),
        };
        Self {
            state: SpinLock::new(state),
        }
    }

    /// For changes that move no record.
    pub fn with_ledger<R>(&self, change: impl FnOnce(&mut Ledger<Shared<Agent>>) -> R) -> R {
        change(&mut self.state.lock().ledger)
    }

    /// Cancels the waiting requests and frees the backlog.
    pub fn close(&self) {
        let mut state = self.state.lock();
        let remains = (state.ledger.close(), state.outlets.take());
        drop(state);
        drop(remains);
    }

    pub fn read(&self, read: Read) {
        let mut state = self.state.lock();
        let State {
            ledger,
            outlets: Some(outlets),
        } = &mut *state
        else {
            return complete(state, Unqueued(read.0, NtStatus::FILE_CLOSED));
        };
        if outlets.reads.at_most() > 0 || ledger.backlog().is_empty() {
            return match outlets.reads.park(read.0) {
                Ok(()) => pump(state, None),
                Err(refused) => complete(state, refused),
            };
        }
        let filled = serve(&mut state, read);
        pump(state, filled);
    }

    pub fn cancel_reads(&self) {
        let mut state = self.state.lock();
        // Later reads can join the queue while the lock is free. They are cancelled too, as they
        // were issued before this call returned, but only as many as were waiting.
        let waiting = state
            .outlets
            .as_ref()
            .map_or(0, |outlets| outlets.reads.at_most());
        for _ in 0..waiting {
            let Some(read) = state.outlets.as_mut().and_then(Outlets::take_read) else {
                break;
            };
            state.unlocked(|| read.0.complete(NtStatus::CANCELLED, 0));
        }
    }

    pub fn set_ring(&self, ring: Option<ReceiveRing>) {
        let mut state = self.state.lock();
        if let Some(doorbell) = state
            .outlets
            .as_mut()
            .and_then(|outlets| outlets.set_ring(ring))
        {
            state.unlocked(|| doorbell.complete());
        }
        pump(state, None);
    }

    /// Moves what the ring now has room for.
    pub fn refill_ring(&self) -> Result<(), NtStatus> {
        let mut state = self.state.lock();
        let refreshed = state
            .outlets
            .as_mut()
            .map_or(Err(NtStatus::FILE_CLOSED), Outlets::refresh_ring);
        pump(state, None);
        refreshed
    }

    pub fn wait_for_ring(&self, doorbell: Request, wanted: u32) {
        let mut state = self.state.lock();
        let Some(outlets) = &mut state.outlets else {
            return complete(state, Unqueued(doorbell, NtStatus::FILE_CLOSED));
        };
        let ended = outlets.park_doorbell(doorbell, wanted);
        pump(state, None);
        ended.into_iter().flatten().for_each(Unqueued::complete);
    }

    /// Discards an agent's records, now and from now on.
    pub fn silence(&self, id: u32) {
        let mut state = self.state.lock();
        let purged = state.ledger.silence(id);
        // One of them may have been holding up the rest.
        pump(state, None);
        drop(purged);
    }
}

/// How sends end.
impl Inbox {
    /// Reports a send that the ledger did not admit.
    pub fn reject(&self, send: &Outgoing, cause: Status) -> Result<(), NtStatus> {
        let mut state = self.state.lock();
        state.ledger.reject(send, cause)?;
        pump(state, None);
        Ok(())
    }

    /// Does nothing for a send that has already had its outcome.
    pub fn end_send(&self, token: Token, failure: Option<Status>) {
        let mut state = self.state.lock();
        let Some(record) = state.ledger.settle(token) else {
            return;
        };
        let unanswered = (record.label.header.timeout > 0).then_some(Status::TIMEOUT);
        match failure.or(unanswered) {
            Some(cause) => {
                state.ledger.fail(record, cause);
                pump(state, None);
            }
            None => state.ledger.recycle(record),
        }
    }

    /// Ends a send with no record. Returns false if it has already had its outcome.
    pub fn withdraw_send(&self, token: Token) -> bool {
        self.with_ledger(|ledger| {
            ledger
                .settle(token)
                .map(|record| ledger.recycle(record))
                .is_some()
        })
    }

    /// Ends an agent's sends without waiting for IBAL, which may never report them.
    pub fn fail_sends(&self, id: u32, cause: Status) {
        let mut previous = None;
        while let Some(token) = self.with_ledger(|ledger| ledger.send_after(previous, id)) {
            self.end_send(token, Some(cause));
            previous = Some(token);
        }
    }
}

/// What arrives.
impl Inbox {
    /// A MAD from IBAL, or the reason to drop it. `token` is that of the send that it answers.
    pub fn receive(&self, mut label: Label, message: Result<&[u8], Loss>, token: Option<Token>) {
        let mut state = self.state.lock();
        if let Some(counters) = state.ledger.counters(label.agent) {
            counters.received += 1;
        }
        let reserved = token.and_then(|token| state.ledger.settle(token));
        match &reserved {
            Some(request) => answer(&mut label, &request.label),
            None if token.is_some() => return state.ledger.count_loss(&label, Loss::Late),
            None => {}
        }
        match message {
            Ok(message) => deliver(state, &Parcel::new(label, [message, &[]]), reserved),
            Err(loss) => lose(state, &label, loss, reserved),
        }
    }

    pub fn notify(&self, event: &Event) {
        let state = self.state.lock();
        if state.ledger.options.contains(Options::EVENTS) {
            let header = Header {
                status: Status::EVENT,
                ..Default::default()
            };
            deliver(
                state,
                &Parcel::new(
                    Label {
                        header,
                        kind: Kind::Event,
                        ..Default::default()
                    },
                    [event.as_bytes(), &[]],
                ),
                None,
            );
        }
    }

    pub fn capture(&self, peer: &Address, mut captured: Captured, message: &[u8]) {
        let mut state = self.state.lock();
        state.ledger.captures.matched += 1;
        captured.lost = state.ledger.captures.lost;
        let header = Header {
            status: Status::CAPTURE,
            address: *peer,
            ..Default::default()
        };
        let label = Label {
            header,
            kind: Kind::Capture,
            ..Default::default()
        };
        deliver(
            state,
            &Parcel::new(label, [captured.as_bytes(), message]),
            None,
        );
    }
}

/// Gives a response what it inherits from its request.
fn answer(response: &mut Label, request: &Label) {
    response.context = request.context;
    // Between two of this port's own GIDs, only the request tells a firmware reply's GRH from a swapped one.
    let (from, to) = (&mut response.header.address, &request.header.address);
    if from.grh_valid != 0 && to.grh_valid != 0 && from.lid == to.lid {
        (from.gid, from.gid_index) = (to.gid, to.gid_index);
    }
}

/// Hands a parcel straight to an outlet if it can, and else queues a copy.
fn deliver(mut state: Guard<'_>, parcel: &Parcel<'_>, reserved: Option<Node<Record>>) {
    let label = &parcel.label;
    let State { ledger, outlets } = &mut *state;
    let Some(outlets) = outlets.as_mut().filter(|_| ledger.wants(label)) else {
        return;
    };
    if !ledger.backlog().is_empty() {
        return enqueue(state, parcel, reserved);
    }
    if let Some(mut read) = outlets.take_read() {
        if read.fits(label) {
            reserved
                .into_iter()
                .for_each(|record| ledger.recycle(record));
            drop(state);
            return read.fill(parcel).complete();
        }
        // It may see the header only once the record is safely queued.
        let refused = outlets.reads.put_back(read.0);
        enqueue(state, parcel, reserved);
        return refused.unwrap_or_else(Unqueued::complete);
    }
    let Some(space) = outlets.claim_space(label) else {
        return enqueue(state, parcel, reserved);
    };
    reserved
        .into_iter()
        .for_each(|record| ledger.recycle(record));
    fill_space(&mut state, space, parcel);
    pump(state, None);
}

fn enqueue(mut state: Guard<'_>, parcel: &Parcel<'_>, reserved: Option<Node<Record>>) {
    let label = &parcel.label;
    let mut large = None;
    if !label.is_small() && state.ledger.has_room(label) {
        let Ok(copy) = state.unlocked(|| Large::copy(parcel, &POOL)) else {
            return lose(state, label, Loss::NoMemory, reserved);
        };
        large = Some(copy);
    }
    // Asked again for a large one, as the lock was free meanwhile.
    if !state.ledger.has_room(label) {
        return lose(state, label, Loss::BacklogFull, reserved);
    }
    let Ok(mut record) =
        reserved.map_or_else(|| state.ledger.blank_record(label.kind.priority()), Ok)
    else {
        return lose(state, label, Loss::NoMemory, None);
    };
    record.fill(parcel, large);
    state.ledger.enqueue(record);
    pump(state, None);
}

/// A lost response still ends its send, as a failure.
fn lose(mut state: Guard<'_>, label: &Label, loss: Loss, reserved: Option<Node<Record>>) {
    state.ledger.count_loss(label, loss);
    if let Some(record) = reserved {
        state.ledger.fail(record, Status::OVER_LIMIT);
    }
    pump(state, None);
}

/// Moves records from the backlog to the outlets until one side runs out, then lets go of the lock.
/// `filled` is a read that the caller has served.
fn pump(mut state: Guard<'_>, mut filled: Option<Filled>) {
    let mut moved = 0;
    while let State {
        ledger,
        outlets: Some(outlets),
    } = &mut *state
        && let Some(front) = ledger.backlog().front()
    {
        if let Some(read) = outlets.take_read() {
            let served = serve(&mut state, read);
            if let Some(earlier) = core::mem::replace(&mut filled, served) {
                state.unlocked(|| earlier.complete());
            }
        } else if let Some(space) = outlets.claim_space(&front.label) {
            let Some(record) = ledger.dequeue() else {
                break;
            };
            fill_space(&mut state, space, &record.parcel());
            state.ledger.recycle(record);
            moved += 1;
            if moved % RECORDS_PER_HOLD == 0 {
                state.unlocked(|| ());
            }
        } else {
            outlets.mark_if_too_large(front);
            break;
        }
    }
    let backlog_waits = !state.ledger.backlog().is_empty();
    let doorbell = state
        .outlets
        .as_mut()
        .and_then(|outlets| outlets.due_doorbell(backlog_waits));
    drop(state);
    filled.into_iter().for_each(Filled::complete);
    doorbell.into_iter().for_each(Unqueued::complete);
}

/// Gives a read the backlog's first record. The caller has seen that there is one.
fn serve(state: &mut Guard<'_>, mut read: Read) -> Option<Filled> {
    let label = state.ledger.backlog().front()?.label;
    if !read.fits(&label) {
        return Some(read.peek(&label));
    }
    let record = state.ledger.dequeue()?;
    if !label.is_small() {
        return Some(state.unlocked(move || read.fill(&record.parcel())));
    }
    let filled = read.fill(&record.parcel());
    state.ledger.recycle(record);
    Some(filled)
}

fn fill_space(state: &mut Guard<'_>, space: Space, parcel: &Parcel<'_>) {
    if parcel.label.is_small() {
        space.fill(parcel);
    } else {
        state.unlocked(|| space.fill(parcel));
    }
    space.publish(
        state
            .outlets
            .as_mut()
            .and_then(|outlets| outlets.ring.as_mut()),
    );
}

fn complete(state: Guard<'_>, request: Unqueued) {
    drop(state);
    request.complete();
}
