//! Requests that their sender waits for.

use std::sync::Arc;
use std::time::Duration;

use winmad_sim_sched::{self as sched, Condvar, Instant, Mutex};

use crate::wdf::{self, File};
use crate::{Handle, Io, Kernel, NtStatus, RequestId};

/// How a request ended.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Completion {
    /// Its status.
    pub status: NtStatus,
    /// Its count of bytes.
    pub information: usize,
    /// What reached the caller's output buffer.
    pub data: Vec<u8>,
}

/// A request that has been sent. Dropping this does not cancel it.
pub struct Pending {
    kernel: Kernel,
    file: Arc<File>,
    id: RequestId,
    outcome: Arc<Outcome>,
}

#[derive(Default)]
struct Outcome {
    completion: Mutex<Option<Completion>>,
    arrived: Condvar,
}

impl Handle {
    /// Sends a request.
    pub fn start(&self, io: Io) -> Pending {
        let outcome = Arc::<Outcome>::default();
        let theirs = outcome.clone();
        let id = self.submit(io, move |status, information, data| {
            *theirs.completion.lock() = Some(Completion {
                status,
                information,
                data: data.into(),
            });
            theirs.arrived.notify_all();
        });
        Pending {
            kernel: self.process.0.kernel.clone(),
            file: self.entry.file.clone(),
            id,
            outcome,
        }
    }

    /// Sends a read.
    pub fn read(&self, length: usize) -> Pending {
        self.start(Io::Read { length })
    }

    /// Sends a write.
    pub fn write(&self, bytes: &[u8]) -> Pending {
        self.start(Io::Write(bytes))
    }

    /// Sends an ioctl.
    pub fn ioctl(&self, code: u32, input: &[u8], output_length: usize) -> Pending {
        self.start(Io::Control {
            code,
            input,
            output_length,
        })
    }
}

impl Pending {
    /// Waits for the end. On the real clock, passing the machine's hang limit is a panic.
    #[track_caller]
    pub fn wait(&self) -> Completion {
        let limit = self.kernel.core.options.hang_limit;
        match self.wait_until((!sched::is_seeded()).then(|| sched::now() + limit)) {
            Some(completion) => completion,
            None => panic!("a request is still pending after {limit:?}"),
        }
    }

    /// Waits for the end, but no longer than `limit`.
    #[track_caller]
    pub fn wait_for(&self, limit: Duration) -> Option<Completion> {
        self.wait_until(Some(sched::now() + limit))
    }

    #[track_caller]
    fn wait_until(&self, deadline: Option<Instant>) -> Option<Completion> {
        let Outcome {
            completion,
            arrived,
        } = &*self.outcome;
        let pending =
            |completion: &mut Option<_>| completion.is_none() && !self.kernel.is_crashed();
        let completion = arrived
            .wait_while_until(completion.lock(), deadline, pending)
            .0
            .clone();
        if completion.is_none() && self.kernel.is_crashed() {
            self.kernel.leave_crashed();
        }
        completion
    }

    /// Whether the request has ended.
    pub fn is_done(&self) -> bool {
        self.outcome.completion.lock().is_some()
    }

    /// `CancelIoEx`. False if the request has ended already.
    pub fn cancel(&self) -> bool {
        sched::switch_point();
        wdf::cancel(&self.kernel, &self.file, self.id.0)
    }
}
