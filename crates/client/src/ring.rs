//! Moving MADs in batches.

mod buffer;
mod circle;
mod polling;
mod shared;

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use std::{fmt, mem};

use winmad_abi::record::HEADER_SIZE;
use winmad_abi::ring::MIN_RING_SIZE;

use self::{buffer::Buffer, polling::Polling, shared::Shared};
use crate::deadline::Deadline;
use crate::error::SENDING;
use crate::transport::{Request, Ticket};
use crate::{Device, Error, NtStatus, Record, Result, SendBuffer, lock};

/// Sends and receives through memory that the driver shares, so that one request moves any number
/// of MADs. Where no buffer can be registered, as with the C driver, it uses write and read instead.
///
/// Queued sends leave when [`receive`](Self::receive) runs out of records, so the obvious loop
/// batches by itself:
///
/// ```no_run
/// # use winmad_client::{Device, Record, Ring, SendBuffer};
/// # fn serve(device: &Device) -> winmad_client::Result<()> {
/// let ring = Ring::new(device)?;
/// while let Some(record) = ring.receive(None)? {
///     if let Record::Mad(request) = record {
///         ring.queue(&SendBuffer::reply_to(&request))?;
///     }
/// }
/// # Ok(()) }
/// ```
///
/// A handle has one ring, which takes all its records, of any size. Threads may share it, and
/// sending does not wait for a thread that is waiting. Dropping it submits what is queued and
/// discards the unread records in its memory.
pub struct Ring {
    device: Device,
    /// The rings, or why there are none.
    shared: Result<Shared>,
    polling: Polling,
    waiting: Mutex<Waiting>,
    turn_ended: Condvar,
}

/// One request at a time waits in the driver for records, and consumes none: a doorbell, or without
/// rings a read with room for a header only. It outlives a timeout, to serve the next wait.
#[derive(Default)]
struct Waiting {
    /// The request, and the number of records that it waits for.
    request: Option<(Ticket, u32)>,
    /// Whether a thread is waiting for that request. Others wait for their turn.
    attended: bool,
    /// Whether any does, which saves a system call when none does.
    contended: bool,
    interrupted: bool,
    stopped: bool,
}

impl Ring {
    /// The memory that [`new`](Self::new) pins: room for 2,300 received MADs.
    pub const DEFAULT_SIZE: usize = 1 << 20;
    /// The least memory that holds both rings.
    pub const MIN_SIZE: usize = 2 * MIN_RING_SIZE as usize;

    /// Makes a ring of the default size, or falls back to write and read.
    pub fn new(device: &Device) -> Result<Self> {
        Self::with_size(device, Self::DEFAULT_SIZE)
    }

    /// Makes a ring in `size` bytes of pinned memory, or falls back to write and read.
    pub fn with_size(device: &Device, size: usize) -> Result<Self> {
        let size = u32::try_from(size)
            .ok()
            .filter(|_| size >= Self::MIN_SIZE)
            .ok_or_else(|| {
                Error::Invalid(format!(
                    "a ring needs at least {} bytes and less than 4 GiB, not {size}",
                    Self::MIN_SIZE
                ))
            })?;
        let shared = match Buffer::register(device, size) {
            Ok(buffer) => Ok(Shared::attach(device, buffer, size)?),
            Err(Error::Disconnected) => return Err(Error::Disconnected),
            Err(reason) => Err(reason),
        };
        Ok(Self {
            device: device.clone(),
            shared,
            polling: Polling::default(),
            waiting: Mutex::default(),
            turn_ended: Condvar::new(),
        })
    }

    /// Makes a wait for one record watch the ring's memory for up to `limit` before it sleeps, which
    /// spends processor time to save a wake-up. The ring stops doing so while it does not pay.
    #[must_use]
    pub fn with_polling(mut self, limit: Duration) -> Self {
        self.polling = Polling::new(limit);
        self
    }

    /// Why this ring uses write and read, if it does.
    pub fn fallback_reason(&self) -> Option<&Error> {
        self.shared.as_ref().err()
    }

    /// The handle that the ring belongs to.
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Adds a send, which leaves no later than the next [`flush`](Self::flush) or wait.
    ///
    /// A send that the driver refuses comes back as a [`Record::Failed`]. If it had to go by a
    /// write, being too large for the ring or for lack of one, the refusal is this call's error.
    pub fn queue(&self, send: &SendBuffer) -> Result<()> {
        match &self.shared {
            Ok(shared) => shared.queue(send),
            Err(_) => self.device.send(send),
        }
    }

    /// Has the driver take the queued sends, without waiting for it to finish.
    pub fn flush(&self) -> Result<()> {
        self.shared.as_ref().map_or(Ok(()), Shared::flush)
    }

    /// Queues one send and flushes.
    pub fn send(&self, send: &SendBuffer) -> Result<()> {
        self.send_all([send])
    }

    /// Queues a [`Batch`](crate::Batch), or any other sends, and flushes. After an error the sends
    /// before the failed one have gone, and those after it have not.
    pub fn send_all<'a>(&self, sends: impl IntoIterator<Item = &'a SendBuffer>) -> Result<()> {
        let queued = sends.into_iter().try_for_each(|send| self.queue(send));
        queued.and(self.flush())
    }

    /// Takes the next record if there is one, and never waits for one.
    pub fn try_receive(&self) -> Result<Option<Record>> {
        match &self.shared {
            Ok(shared) => shared.take(),
            Err(_) => self.device.receive(Some(Duration::ZERO)),
        }
    }

    /// Takes the next record. If there is none, flushes and waits, for ever if `timeout` is `None`.
    /// Gives `None` when the time is up, or after [`interrupt`](Self::interrupt).
    pub fn receive(&self, timeout: Option<Duration>) -> Result<Option<Record>> {
        let deadline = Deadline::after(timeout);
        loop {
            if let Some(record) = self.try_receive()? {
                return Ok(Some(record));
            }
            if !self.wait(1, deadline.left())? {
                return Ok(None);
            }
        }
    }

    /// Flushes, and waits until `count` records can be taken, all in one request. False when the
    /// time is up, or after [`interrupt`](Self::interrupt).
    ///
    /// It returns with fewer if the ring can hold no more, if another thread has taken some, or if
    /// it has fallen back to reads, which wait for one.
    pub fn wait(&self, count: u32, timeout: Option<Duration>) -> Result<bool> {
        let deadline = Deadline::after(timeout);
        if count == 1 && self.poll(timeout)? {
            return Ok(true);
        }
        loop {
            let mut waiting = self.waiting();
            if waiting.attended {
                self.flush()?;
                let patience = deadline.left().unwrap_or(Duration::MAX);
                let turn = self
                    .turn_ended
                    .wait_timeout_while(waiting, patience, |waiting| {
                        waiting.contended |= waiting.attended;
                        waiting.attended
                    });
                (waiting, _) = turn.unwrap_or_else(PoisonError::into_inner);
            }
            if self.has_unread(count)? {
                return self.flush().map(|()| true);
            }
            if waiting.attended || waiting.stopped || mem::take(&mut waiting.interrupted) {
                return self.flush().map(|()| false);
            }
            let is_fresh = waiting.request.is_none_or(|(_, awaited)| awaited != count);
            let ticket = self.arm(&mut waiting, count)?;
            match self.attend(waiting, ticket, deadline)? {
                None => return Ok(false),
                Some(NtStatus::CANCELLED) => {}
                Some(status) if status.is_success() && is_fresh => return Ok(true),
                // A request from an earlier wait may have ended for records that have been taken since.
                Some(status) if status.is_success() => {}
                Some(_) if self.has_unread(1)? => return Ok(true),
                Some(status) if self.shared.is_ok() => {
                    return Err(Error::from_status(SENDING, status));
                }
                Some(status) => return Err(Error::from_status("receiving", status)),
            }
        }
    }

    /// The first part of a wait for one record, as [`with_polling`](Self::with_polling) has set it.
    /// True if a record can be taken. It never sleeps, and while polling rests it does nothing.
    pub fn poll(&self, timeout: Option<Duration>) -> Result<bool> {
        if self.shared.is_err() || timeout == Some(Duration::ZERO) || !self.polling.is_due() {
            return Ok(false);
        }
        self.flush()?;
        self.polling.poll(timeout, || self.has_unread(1))
    }

    /// Ends one wait early, from another thread: the present one, or else the next.
    pub fn interrupt(&self) -> Result<()> {
        self.end_waits(|waiting| waiting.interrupted = true)
    }

    /// Ends every thread's wait, and lets no later one sleep. Records can still be taken.
    pub fn stop_waiting(&self) -> Result<()> {
        self.end_waits(|waiting| waiting.stopped = true)
    }

    fn end_waits(&self, mark: fn(&mut Waiting)) -> Result<()> {
        let mut waiting = self.waiting();
        mark(&mut waiting);
        waiting
            .request
            .map_or(Ok(()), |(ticket, _)| self.device.transport().cancel(ticket))
    }

    /// Flushes, and gives the calling thread a way to sleep outside this crate until there may be a
    /// record. `None` means that there may be one now.
    ///
    /// Alternate it with a [`receive`](Self::receive) whose timeout is zero.
    #[cfg(target_os = "linux")]
    pub fn wakeup(&self) -> Result<Option<crate::transport::Wakeup>> {
        let mut waiting = self.waiting();
        if waiting.stopped || self.has_unread(1)? {
            return self.flush().map(|()| None);
        }
        let ticket = match waiting.request {
            Some((ticket, _)) if waiting.attended => self.flush().map(|()| ticket)?,
            _ => self.arm(&mut waiting, 1)?,
        };
        Ok(self.device.transport().wakeup(ticket))
    }

    fn has_unread(&self, count: u32) -> Result<bool> {
        Ok(self.shared.as_ref().map_or(Ok(0), Shared::unread)? >= count)
    }

    /// Sees that the queued sends leave, and that a request waits for `count` records.
    fn arm(&self, waiting: &mut Waiting, count: u32) -> Result<Ticket> {
        if let Some((ticket, awaited)) = waiting.request
            && awaited == count
        {
            return self
                .shared
                .as_ref()
                .map_or(Ok(()), Shared::flush_again)
                .map(|()| ticket);
        }
        self.disarm(waiting)?;
        let ticket = match &self.shared {
            Ok(shared) => shared.start_waiting(count)?,
            Err(_) => self.device.transport().start(Request::Read {
                capacity: HEADER_SIZE as u32,
            })?,
        };
        waiting.request = Some((ticket, count));
        Ok(ticket)
    }

    fn disarm(&self, waiting: &mut Waiting) -> Result<()> {
        let Some((ticket, _)) = waiting.request.take() else {
            return Ok(());
        };
        let cancelled = self.device.transport().cancel(ticket);
        self.device.transport().forget(ticket);
        cancelled
    }

    /// Waits for the request with the lock released. Gives its status, or `None` at the deadline.
    fn attend(
        &self,
        mut waiting: MutexGuard<'_, Waiting>,
        ticket: Ticket,
        deadline: Deadline,
    ) -> Result<Option<NtStatus>> {
        waiting.attended = true;
        drop(waiting);
        let outcome = self.device.transport().wait(ticket, deadline.left());
        let mut waiting = self.waiting();
        waiting.attended = false;
        if let Ok(Some(_)) = outcome {
            waiting.request = None;
        }
        if mem::take(&mut waiting.contended) {
            self.turn_ended.notify_all();
        }
        Ok(outcome?.map(|completion| completion.status))
    }

    fn waiting(&self) -> MutexGuard<'_, Waiting> {
        lock(&self.waiting)
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        // If the request cannot be cancelled, it ends with the handle.
        let _ = self.disarm(&mut self.waiting());
    }
}

impl fmt::Debug for Ring {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Ring")
            .field("fallback_reason", &self.fallback_reason())
            .finish_non_exhaustive()
    }
}
