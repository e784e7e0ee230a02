//! Holding a thread at a chosen call, to force one interleaving.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use winmad_sim_sched::{self as sched, Condvar, Mutex};

use crate::Kernel;
use crate::cpu::Thread;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Moment {
    Before,
    After,
}

#[derive(Default)]
pub(crate) struct Pauses {
    any_armed: AtomicBool,
    armed: Mutex<Vec<Arc<Point>>>,
}

struct Point {
    moment: Moment,
    name: &'static str,
    progress: Mutex<Progress>,
    changed: Condvar,
}

#[derive(Default)]
struct Progress {
    is_reached: bool,
    is_resumed: bool,
}

/// Holds the next thread to reach a call, until it is resumed or dropped.
#[must_use]
pub struct Pause {
    kernel: Kernel,
    point: Arc<Point>,
}

impl Kernel {
    /// Pauses the next thread about to run the routine or callback of this name.
    pub fn pause_before(&self, name: &'static str) -> Pause {
        self.pause(Moment::Before, name)
    }

    /// Pauses the next thread to have run the routine or callback of this name.
    pub fn pause_after(&self, name: &'static str) -> Pause {
        self.pause(Moment::After, name)
    }

    fn pause(&self, moment: Moment, name: &'static str) -> Pause {
        let point = Point {
            moment,
            name,
            progress: Mutex::default(),
            changed: Condvar::new(),
        };
        let point = Arc::new(point);
        self.core.pauses.change(|armed| armed.push(point.clone()));
        Pause {
            kernel: self.clone(),
            point,
        }
    }

    #[inline]
    pub(crate) fn hold_if_paused(&self, moment: Moment, name: &str) {
        if self.core.pauses.any_armed.load(Relaxed) {
            self.hold_if_named(moment, name);
        }
    }

    #[cold]
    fn hold_if_named(&self, moment: Moment, name: &str) {
        let reached = self.core.pauses.change(|armed| {
            armed
                .extract_if(.., |point| point.moment == moment && point.name == name)
                .next()
        });
        if let Some(point) = reached {
            let since = sched::now();
            let mut progress = point.progress.lock();
            progress.is_reached = true;
            point.changed.notify_all();
            drop(
                self.wait("a pause to be resumed", &point.changed, progress, |p| {
                    !p.is_resumed
                }),
            );
            Thread::with(|thread| thread.paused.update(|total| total + since.elapsed()));
        }
    }
}

impl Pauses {
    fn change<R>(&self, change: impl FnOnce(&mut Vec<Arc<Point>>) -> R) -> R {
        let mut armed = self.armed.lock();
        let result = change(&mut armed);
        self.any_armed.store(!armed.is_empty(), Relaxed);
        result
    }
}

impl Pause {
    /// Waits until a thread is held.
    #[track_caller]
    pub fn wait_until_reached(&self) {
        let Point {
            name,
            progress,
            changed,
            ..
        } = &*self.point;
        let what = format!("a thread to reach {name}");
        drop(
            self.kernel
                .wait(&what, changed, progress.lock(), |progress| {
                    !progress.is_reached
                }),
        );
    }

    /// Whether a thread is held.
    pub fn is_reached(&self) -> bool {
        self.point.progress.lock().is_reached
    }

    /// Lets the thread go on.
    pub fn resume(self) {}
}

impl Drop for Pause {
    fn drop(&mut self) {
        self.kernel
            .core
            .pauses
            .change(|armed| armed.retain(|p| !Arc::ptr_eq(p, &self.point)));
        self.point.progress.lock().is_resumed = true;
        self.point.changed.notify_all();
    }
}
