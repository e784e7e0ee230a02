//! The descriptor behind `umad_get_fd`, which is readable while `umad_recv` has something.
//!
//! A ring has no descriptor, so a thread watches it. Ports that are never asked for one have neither.

use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::thread;

use rustix::event::{EventfdFlags, eventfd};

use crate::errno::{Errno, Result};
use crate::port::{Port, lock};

#[derive(Default)]
pub struct Readiness {
    state: Mutex<State>,
    cleared: Condvar,
}

#[derive(Default)]
struct State {
    event: Option<OwnedFd>,
    is_readable: bool,
    is_closed: bool,
}

impl Readiness {
    pub fn descriptor(port: Arc<Port>) -> Result<RawFd> {
        let mut state = lock(&port.readiness.state);
        if let Some(event) = &state.event {
            return Ok(event.as_raw_fd());
        }
        let initial = state.is_readable.into();
        let event = eventfd(initial, EventfdFlags::CLOEXEC | EventfdFlags::NONBLOCK)
            .map_err(|error| Errno(error.raw_os_error()))?;
        let watched = port.clone();
        thread::Builder::new()
            .spawn(move || watch(&watched))
            .map_err(|_| Errno(libc::EAGAIN))?;
        Ok(state.event.insert(event).as_raw_fd())
    }

    /// Notes whether the port holds an arrival. If it does not, the watcher looks at the ring again.
    pub fn update(&self, has_arrival: bool) {
        let mut state = lock(&self.state);
        state.set(has_arrival);
        if state.event.is_some() {
            self.cleared.notify_one();
        }
    }

    /// False once the port is closed.
    fn wait_until_cleared(&self) -> bool {
        let state = self.cleared.wait_while(lock(&self.state), |state| {
            state.is_readable && !state.is_closed
        });
        !state.unwrap_or_else(PoisonError::into_inner).is_closed
    }

    pub fn close(&self) {
        lock(&self.state).is_closed = true;
        self.cleared.notify_one();
    }
}

impl State {
    fn set(&mut self, is_readable: bool) {
        if std::mem::replace(&mut self.is_readable, is_readable) != is_readable
            && let Some(event) = &self.event
        {
            // The count only moves between 0 and 1, so neither can fail.
            let _ = if is_readable {
                rustix::io::write(event, &1_u64.to_ne_bytes())
            } else {
                rustix::io::read(event, &mut [0; 8])
            };
        }
    }
}

fn watch(port: &Port) {
    while port.readiness.wait_until_cleared() {
        // The ring also has records that are for no caller, so only the head can tell.
        let head = port.head();
        // An error is worth a wake-up too: `umad_recv` reports it.
        let has_arrival = !head.as_ref().is_ok_and(|head| head.is_none());
        port.readiness.update(has_arrival);
        drop(head);
        if !has_arrival && port.ring.wait(1, None).is_err() {
            port.readiness.update(true);
        }
    }
}
