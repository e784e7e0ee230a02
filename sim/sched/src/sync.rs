//! A mutex and a condition variable that block through the ambient runtime.

use std::ops::{Deref, DerefMut};
use std::ptr;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{self, OnceLock, PoisonError, TryLockError};
use std::time::Duration;

use crate::scheduler::{self, Scheduler, Wait};
use crate::{Instant, now};

/// A mutex without poisoning. Taking a free one is not a switch point.
#[derive(Debug, Default)]
pub struct Mutex<T: ?Sized> {
    has_seeded_waiters: AtomicBool,
    inner: sync::Mutex<T>,
}

/// Access to a locked [`Mutex`].
#[must_use]
pub struct MutexGuard<'a, T: ?Sized> {
    inner: sync::MutexGuard<'a, T>,
    release: Release<'a, T>,
}

/// Wakes seeded waiters once the guard's first field has unlocked.
struct Release<'a, T: ?Sized>(&'a Mutex<T>);

fn channel<T: ?Sized>(object: &T) -> usize {
    ptr::from_ref(object).addr()
}

impl<T> Mutex<T> {
    /// An unlocked mutex.
    pub const fn new(value: T) -> Self {
        Self {
            has_seeded_waiters: AtomicBool::new(false),
            inner: sync::Mutex::new(value),
        }
    }

    /// The value inside.
    pub fn into_inner(self) -> T {
        self.inner
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock.
    #[inline]
    #[track_caller]
    pub fn lock(&self) -> MutexGuard<'_, T> {
        match self.try_lock() {
            Some(guard) => guard,
            None => self.lock_contended(),
        }
    }

    /// Takes the lock if it is free.
    #[inline]
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        match self.inner.try_lock() {
            Ok(inner) => Some(self.guard(inner)),
            Err(TryLockError::Poisoned(poisoned)) => Some(self.guard(poisoned.into_inner())),
            Err(TryLockError::WouldBlock) => None,
        }
    }

    /// The value, which needs no lock while the mutex is borrowed exclusively.
    pub fn get_mut(&mut self) -> &mut T {
        self.inner.get_mut().unwrap_or_else(PoisonError::into_inner)
    }

    #[cold]
    #[track_caller]
    fn lock_contended(&self) -> MutexGuard<'_, T> {
        let Some(scheduler) = scheduler::current() else {
            return self.guard(self.inner.lock().unwrap_or_else(PoisonError::into_inner));
        };
        loop {
            self.has_seeded_waiters.store(true, Relaxed);
            scheduler.block(Wait::Channel(channel(self)), None);
            if let Some(guard) = self.try_lock() {
                return guard;
            }
        }
    }

    fn guard<'a>(&'a self, inner: sync::MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        MutexGuard {
            inner,
            release: Release(self),
        }
    }
}

impl<T: ?Sized> Drop for Release<'_, T> {
    #[inline]
    fn drop(&mut self) {
        if self.0.has_seeded_waiters.load(Relaxed)
            && let Some(scheduler) = scheduler::current()
        {
            self.0.has_seeded_waiters.store(false, Relaxed);
            scheduler.wake_all(channel(self.0));
        }
    }
}

impl<T: ?Sized> Deref for MutexGuard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.inner
    }
}

impl<T: ?Sized> DerefMut for MutexGuard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.inner
    }
}

/// How long a real thread waits on a [`Condvar`] between calls of the stall hook.
pub const STALL_INTERVAL: Duration = Duration::from_millis(500);

/// The kind of wait that has lasted another [`STALL_INTERVAL`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stall {
    /// It will end by itself.
    WithDeadline,
    /// Only another thread can end it.
    Unbounded,
}

static STALL_HOOK: OnceLock<fn(Stall)> = OnceLock::new();

/// Has real threads call `hook` during long waits, with the mutex released, so that the kernel can
/// notice a hang or leave a machine that has crashed. The first hook stays.
pub fn set_stall_hook(hook: fn(Stall)) {
    STALL_HOOK.get_or_init(|| hook);
}

/// A condition variable. Waits may end early, so they belong in a loop.
#[derive(Debug, Default)]
pub struct Condvar {
    /// Raised under the mutex, and lets a notification that nobody awaits cost nothing.
    waiters: AtomicUsize,
    inner: sync::Condvar,
}

impl Condvar {
    /// A condition variable with no waiters.
    pub const fn new() -> Self {
        Self {
            waiters: AtomicUsize::new(0),
            inner: sync::Condvar::new(),
        }
    }

    /// Releases the mutex until notified.
    #[track_caller]
    pub fn wait<'a, T>(&self, guard: MutexGuard<'a, T>) -> MutexGuard<'a, T> {
        self.wait_until(guard, None)
    }

    /// Releases the mutex until notified or until the deadline, if there is one.
    #[track_caller]
    pub fn wait_until<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        deadline: impl Into<Option<Instant>>,
    ) -> MutexGuard<'a, T> {
        self.waiters.fetch_add(1, Relaxed);
        let guard = match scheduler::current() {
            Some(scheduler) => self.wait_seeded(scheduler, guard, deadline.into()),
            None => self.wait_real(guard, deadline.into()),
        };
        self.waiters.fetch_sub(1, Relaxed);
        guard
    }

    /// Waits for as long as `blocked` holds.
    #[track_caller]
    pub fn wait_while<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        blocked: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        self.wait_while_until(guard, None, blocked).0
    }

    /// Waits for as long as `blocked` holds, but not past the deadline. True means it timed out.
    #[track_caller]
    pub fn wait_while_until<'a, T>(
        &self,
        mut guard: MutexGuard<'a, T>,
        deadline: impl Into<Option<Instant>>,
        mut blocked: impl FnMut(&mut T) -> bool,
    ) -> (MutexGuard<'a, T>, bool) {
        let deadline = deadline.into();
        while blocked(&mut guard) {
            if deadline.is_some_and(|deadline| now() >= deadline) {
                return (guard, true);
            }
            guard = self.wait_until(guard, deadline);
        }
        (guard, false)
    }

    /// Wakes one waiter.
    #[inline]
    pub fn notify_one(&self) {
        if self.waiters.load(Relaxed) != 0 {
            match scheduler::current() {
                Some(scheduler) => scheduler.wake_one(channel(self)),
                None => self.inner.notify_one(),
            }
        }
    }

    /// Wakes every waiter.
    #[inline]
    pub fn notify_all(&self) {
        if self.waiters.load(Relaxed) != 0 {
            match scheduler::current() {
                Some(scheduler) => scheduler.wake_all(channel(self)),
                None => self.inner.notify_all(),
            }
        }
    }

    #[track_caller]
    fn wait_seeded<'a, T>(
        &self,
        scheduler: &Scheduler,
        guard: MutexGuard<'a, T>,
        deadline: Option<Instant>,
    ) -> MutexGuard<'a, T> {
        let mutex = guard.release.0;
        drop(guard);
        scheduler.block(Wait::Channel(channel(self)), deadline);
        mutex.lock()
    }

    fn wait_real<'a, T>(
        &self,
        guard: MutexGuard<'a, T>,
        deadline: Option<Instant>,
    ) -> MutexGuard<'a, T> {
        let MutexGuard { inner, release } = guard;
        let limit = deadline.map_or(STALL_INTERVAL, |end| (end - now()).min(STALL_INTERVAL));
        let (inner, outcome) = self
            .inner
            .wait_timeout(inner, limit)
            .unwrap_or_else(PoisonError::into_inner);
        match STALL_HOOK.get() {
            Some(hook) if outcome.timed_out() && limit == STALL_INTERVAL => {
                drop(inner);
                hook(deadline.map_or(Stall::Unbounded, |_| Stall::WithDeadline));
                release.0.lock()
            }
            _ => MutexGuard { inner, release },
        }
    }
}
