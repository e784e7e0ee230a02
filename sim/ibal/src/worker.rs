//! A queue of jobs for threads of IBAL's own.

use std::collections::VecDeque;
use std::sync::Arc;

use winmad_sim_sched::{Condvar, Mutex};

use crate::engine::Model;

type Job = Box<dyn FnOnce(&Model) + Send>;

#[derive(Default)]
pub(crate) struct Worker {
    /// The jobs, and whether the queue is closed.
    queue: Mutex<(VecDeque<Job>, bool)>,
    changed: Condvar,
}

impl Worker {
    pub fn post(&self, job: impl FnOnce(&Model) + Send + 'static) {
        self.queue.lock().0.push_back(Box::new(job));
        self.changed.notify_one();
    }

    /// Posts a job and waits until it has run.
    pub fn run(&self, job: impl FnOnce(&Model) + Send + 'static) {
        let done = Arc::new((Mutex::new(false), Condvar::new()));
        let signal = done.clone();
        self.post(move |model| {
            job(model);
            *signal.0.lock() = true;
            signal.1.notify_one();
        });
        drop(done.1.wait_while(done.0.lock(), |done| !*done));
    }

    /// The body of a thread: runs jobs until the queue is closed and empty.
    pub fn serve(&self, model: &Model) {
        loop {
            let idle =
                |(jobs, is_closed): &mut (VecDeque<Job>, bool)| jobs.is_empty() && !*is_closed;
            let Some(job) = self
                .changed
                .wait_while(self.queue.lock(), idle)
                .0
                .pop_front()
            else {
                return;
            };
            job(model);
        }
    }

    pub fn close(&self) {
        self.queue.lock().1 = true;
        self.changed.notify_all();
    }
}
