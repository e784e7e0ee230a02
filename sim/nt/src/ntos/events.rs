//! Events.

use winmad_sim_sched::{Condvar, Mutex};

use crate::cpu::{Ptr, Thread, export};
use crate::verifier::{Checked, Stop};
use crate::{Irql, NtStatus, Rule};

const SYNCHRONIZATION: u8 = 1;
const SIZE_IN_LONGS: u8 = 6;

/// `KEVENT`. Its fields are read and written under the waiters' lock.
#[repr(C)]
pub(super) struct Event {
    kind: u8,
    flags: u8,
    size: u8,
    reserved: u8,
    is_set: i32,
    /// On Windows a list head that points to itself, which is why an event cannot move.
    wait_list: [usize; 2],
}

#[derive(Default)]
pub(super) struct Waiters {
    /// Each waiting thread's event and id, oldest first. Setting an event removes its waiters.
    list: Mutex<Vec<(usize, u64)>>,
    released: Condvar,
}

fn initialized(event: Ptr<Event>) -> Checked<Event> {
    let found = event.read()?;
    if found.size == SIZE_IN_LONGS && found.wait_list == [event.address() + 8; 2] {
        return Ok(found);
    }
    Err(Stop(
        Rule::InvalidArgument,
        "an event that is uninitialized, moved or freed".into(),
    ))
}

pub(super) extern "win64" fn initialize(event: Ptr<Event>, kind: u32, is_set: u8) {
    export("KeInitializeEvent", Irql::HIGH, |kernel| {
        kernel.require_nonpaged("an event", event.address());
        event.write(Event {
            kind: kind as u8,
            flags: 0,
            size: SIZE_IN_LONGS,
            reserved: 0,
            is_set: (is_set != 0).into(),
            wait_list: [event.address() + 8; 2],
        })
    })
}

pub(super) extern "win64" fn set(event: Ptr<Event>, _boost: i32, then_wait: u8) -> i32 {
    export("KeSetEvent", Irql::DISPATCH, |kernel| {
        if then_wait != 0 {
            return Err(Stop(Rule::NotModelled, "KeSetEvent with Wait".into()));
        }
        let waiters = &kernel.core.ntos.parking.events;
        let mut list = waiters.list.lock();
        let before = initialized(event)?;
        let most = if before.kind == SYNCHRONIZATION {
            1
        } else {
            usize::MAX
        };
        let woken = list
            .extract_if(.., |waiter| waiter.0 == event.address())
            .take(most)
            .count();
        if woken < most {
            event.write(Event {
                is_set: 1,
                ..before
            })?;
        }
        drop(list);
        if woken > 0 {
            waiters.released.notify_all();
        }
        Ok(before.is_set)
    })
}

pub(super) extern "win64" fn clear(event: Ptr<Event>) {
    export("KeClearEvent", Irql::DISPATCH, |kernel| {
        let _list = kernel.core.ntos.parking.events.list.lock();
        event.write(Event {
            is_set: 0,
            ..initialized(event)?
        })
    })
}

pub(super) extern "win64" fn wait(
    event: Ptr<Event>,
    _reason: u32,
    mode: u8,
    alertable: u8,
    timeout: Ptr<i64>,
) -> NtStatus {
    export("KeWaitForSingleObject", Irql::DISPATCH, |kernel| {
        let timeout = timeout.optional().map(Ptr::read).transpose()?;
        if mode != 0 || alertable != 0 || timeout > Some(0) {
            let message = "a wait that is alertable, in user mode, or until an absolute time";
            return Err(Stop(Rule::NotModelled, message.into()));
        }
        if timeout != Some(0) {
            kernel.require_irql("a wait", Irql::APC);
        }

        let waiters = &kernel.core.ntos.parking.events;
        let mut list = waiters.list.lock();
        let before = initialized(event)?;
        if before.kind == SYNCHRONIZATION {
            kernel.count_lock();
            event.write(Event {
                is_set: 0,
                ..before
            })?;
        }
        if before.is_set != 0 {
            return Ok(NtStatus::SUCCESS);
        }

        let me = (event.address(), Thread::with(Thread::id));
        list.push(me);
        let waiting = |list: &mut Vec<_>| list.contains(&me);
        let Some(due_time) = timeout else {
            drop(kernel.wait("an event", &waiters.released, list, waiting));
            return Ok(NtStatus::SUCCESS);
        };
        let deadline = super::expiry(due_time)?;
        let (mut list, timed_out) = waiters.released.wait_while_until(list, deadline, waiting);
        list.retain(|waiter| *waiter != me);
        Ok(if timed_out {
            NtStatus::TIMEOUT
        } else {
            NtStatus::SUCCESS
        })
    })
}
