//! Starting, joining and pausing threads.

use std::panic::resume_unwind;
use std::sync::Arc;
use std::time::Duration;

use crate::scheduler::{self, Wait};
use crate::{Condvar, Mutex};

/// A thread that can be joined. Dropping the handle lets it run on.
pub struct JoinHandle<T>(Handle<T>);

enum Handle<T> {
    Real(std::thread::JoinHandle<T>),
    Seeded(Arc<(Mutex<Option<T>>, Condvar)>),
}

/// Starts a thread in the ambient runtime. The name appears in reports of deadlocks and panics.
pub fn spawn<T: Send + 'static>(
    name: &str,
    body: impl FnOnce() -> T + Send + 'static,
) -> JoinHandle<T> {
    let Some(scheduler) = scheduler::current() else {
        let thread = std::thread::Builder::new().name(name.into()).spawn(body);
        return JoinHandle(Handle::Real(
            thread.expect("the system should allow another thread"),
        ));
    };
    let outcome = Arc::new((Mutex::new(None), Condvar::new()));
    let handle = JoinHandle(Handle::Seeded(outcome.clone()));
    scheduler.spawn(
        name,
        Box::new(move || {
            let value = body();
            *outcome.0.lock() = Some(value);
            outcome.1.notify_all();
        }),
    );
    handle
}

impl<T> JoinHandle<T> {
    /// Waits for the thread's result. Its panic becomes the caller's.
    #[track_caller]
    pub fn join(self) -> T {
        self.try_join().unwrap_or_else(|panic| resume_unwind(panic))
    }

    /// Waits for the thread's result or its panic. In a seeded run a panic ends the run instead.
    #[track_caller]
    pub fn try_join(self) -> std::thread::Result<T> {
        match self.0 {
            Handle::Real(thread) => thread.join(),
            Handle::Seeded(outcome) => {
                let mut value = outcome
                    .1
                    .wait_while(outcome.0.lock(), |value| value.is_none());
                Ok(value.take().expect("the wait ended"))
            }
        }
    }

    /// Whether the thread's body has returned.
    pub fn is_finished(&self) -> bool {
        match &self.0 {
            Handle::Real(thread) => thread.is_finished(),
            Handle::Seeded(outcome) => outcome.0.lock().is_some(),
        }
    }
}

/// Work for [`concurrently`], which may borrow from the caller.
pub type Job<'a> = Box<dyn FnOnce() + Send + 'a>;

/// Runs each job on a thread of its own, and waits for them all.
#[track_caller]
pub fn concurrently<'a>(jobs: impl IntoIterator<Item = Job<'a>>) {
    let jobs: Vec<_> = jobs.into_iter().collect();
    if !scheduler::is_seeded() {
        return std::thread::scope(|scope| jobs.into_iter().for_each(|job| drop(scope.spawn(job))));
    }
    let start = |job| {
        // SAFETY: the job is joined below, unless the run ends first and never resumes it.
        spawn("job", unsafe {
            std::mem::transmute::<Job<'a>, Job<'static>>(job)
        })
    };
    for thread in jobs.into_iter().map(start).collect::<Vec<_>>() {
        thread.join();
    }
}

/// Lets `duration` pass on the ambient clock.
#[track_caller]
pub fn sleep(duration: Duration) {
    match scheduler::current() {
        Some(scheduler) => scheduler.block(Wait::Time, Some(scheduler.now() + duration)),
        None => std::thread::sleep(duration),
    }
}

/// Offers the processor to other threads. The virtual clock does not move.
pub fn yield_now() {
    match scheduler::current() {
        Some(scheduler) => scheduler.suspend(),
        None => std::thread::yield_now(),
    }
}

/// From now on this real thread, and those that it starts, let the thread that wakes them keep its
/// processor. With few cores, a burst of messages then costs one context switch and not one each.
pub fn wake_without_preempting() {
    let parameters = libc::sched_param { sched_priority: 0 };
    // SAFETY: the call only reads `parameters`. If it is refused, only speed is lost.
    unsafe { libc::sched_setscheduler(0, libc::SCHED_BATCH, &parameters) };
}
