//! Locks that hold their data.

use super::{event::Event, pool::NoMemory};
use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use wdk_sys::{KIRQL, KSPIN_LOCK, ntddk};

/// A guard restores the state of the thread that took it, so it must not change threads.
type ThisThread = PhantomData<*mut ()>;

/// For data that is used up to dispatch level.
pub struct SpinLock<T> {
    lock: UnsafeCell<KSPIN_LOCK>,
    data: UnsafeCell<T>,
}

#[must_use]
pub struct SpinGuard<'a, T> {
    owner: &'a SpinLock<T>,
    previous: KIRQL,
    _thread: ThisThread,
}

// SAFETY: one thread at a time reaches the data.
unsafe impl<T: Send> Sync for SpinLock<T> {}

impl<T> SpinLock<T> {
    pub const fn new(data: T) -> Self {
        // Zero is all that `KeInitializeSpinLock` stores.
        Self {
            lock: UnsafeCell::new(0),
            data: UnsafeCell::new(data),
        }
    }

    pub fn lock(&self) -> SpinGuard<'_, T> {
        // SAFETY: the lock is initialised, and the driver has no paged memory.
        let previous = unsafe { ntddk::KeAcquireSpinLockRaiseToDpc(self.lock.get()) };
        SpinGuard {
            owner: self,
            previous,
            _thread: PhantomData,
        }
    }
}

impl<T> SpinGuard<'_, T> {
    /// Lets go of the lock for the length of `work`.
    pub fn unlocked<R>(&mut self, work: impl FnOnce() -> R) -> R {
        // SAFETY: the guard holds the lock, and being borrowed, lends out no data meanwhile.
        unsafe { ntddk::KeReleaseSpinLock(self.owner.lock.get(), self.previous) };
        let result = work();
        // SAFETY: as in `lock`. Nothing unwinds in the kernel, so this is reached.
        self.previous = unsafe { ntddk::KeAcquireSpinLockRaiseToDpc(self.owner.lock.get()) };
        result
    }

    /// Lets go of the lock for the length of `work`, which no other thread can preempt.
    #[inline(always)]
    pub fn unlocked_at_dispatch<R>(&mut self, work: impl FnOnce() -> R) -> R {
        // SAFETY: as in `unlocked`. The thread stays at the level at which it holds the lock.
        unsafe { ntddk::KeReleaseSpinLockFromDpcLevel(self.owner.lock.get()) };
        let result = work();
        // SAFETY: the thread is still at dispatch level.
        unsafe { ntddk::KeAcquireSpinLockAtDpcLevel(self.owner.lock.get()) };
        result
    }
}

impl<T> Drop for SpinGuard<'_, T> {
    fn drop(&mut self) {
        // SAFETY: the guard holds the lock, which it took from that level.
        unsafe { ntddk::KeReleaseSpinLock(self.owner.lock.get(), self.previous) };
    }
}

/// A lock that is taken at passive level and stays there, which IBAL's blocking calls need.
/// The kernel's fast and guarded mutexes raise to APC level.
pub struct Mutex<T> {
    /// It is set while the mutex is free.
    event: Event,
    data: UnsafeCell<T>,
}

#[must_use]
pub struct MutexGuard<'a, T> {
    owner: &'a Mutex<T>,
    _thread: ThisThread,
}

// SAFETY: one thread at a time reaches the data, and the kernel synchronises the event.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    pub fn new(data: T) -> Result<Self, NoMemory> {
        Ok(Self {
            event: Event::turnstile()?,
            data: UnsafeCell::new(data),
        })
    }

    pub fn lock(&self) -> MutexGuard<'_, T> {
        // SAFETY: the guard leaves the region. Inside it, the holder cannot be suspended.
        unsafe { ntddk::KeEnterCriticalRegion() };
        self.event.wait(None);
        MutexGuard {
            owner: self,
            _thread: PhantomData,
        }
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    fn drop(&mut self) {
        self.owner.event.set();
        // SAFETY: `lock` entered the region, on this thread.
        unsafe { ntddk::KeLeaveCriticalRegion() };
    }
}

/// Runs `work` in a critical region, so that its thread cannot be suspended while others wait for it.
#[inline(always)]
pub fn unsuspendable<R>(work: impl FnOnce() -> R) -> R {
    // SAFETY: the region is left below, on this thread.
    unsafe { ntddk::KeEnterCriticalRegion() };
    let result = work();
    // SAFETY: it was entered above.
    unsafe { ntddk::KeLeaveCriticalRegion() };
    result
}

macro_rules! lends_data {
    ($guard:ident) => {
        impl<T> Deref for $guard<'_, T> {
            type Target = T;

            fn deref(&self) -> &T {
                // SAFETY: the guard holds the lock.
                unsafe { &*self.owner.data.get() }
            }
        }

        impl<T> DerefMut for $guard<'_, T> {
            fn deref_mut(&mut self) -> &mut T {
                // SAFETY: the guard holds the lock, and is borrowed exclusively.
                unsafe { &mut *self.owner.data.get() }
            }
        }
    };
}

lends_data!(SpinGuard);
lends_data!(MutexGuard);
