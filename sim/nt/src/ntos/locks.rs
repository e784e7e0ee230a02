//! Spin locks, guarded mutexes and critical regions. A lock's word holds its owner's id, or zero.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};

use winmad_sim_sched as sched;

use crate::cpu::{Ptr, Thread, export};
use crate::verifier::{Checked, Stop};
use crate::{Irql, Kernel, Rule};

/// A real thread spins this often before it sleeps, since the owner may have been preempted.
const SPINS: usize = 200;

fn acquire(kernel: &Kernel, thread: &Thread, what: &str, word: &AtomicU64) -> Checked<()> {
    kernel.count_lock();
    let take = || word.compare_exchange(0, thread.id(), SeqCst, SeqCst);
    match take() {
        Ok(_) => return Ok(()),
        Err(owner) if owner == thread.id() => {
            return Err(Stop(Rule::Lock, format!("{what} taken again by its owner")));
        }
        Err(owner) if owner > u32::MAX.into() => {
            return Err(Stop(
                Rule::Lock,
                format!("{what} that is uninitialized or freed"),
            ));
        }
        Err(_) => {}
    }
    let spin = |_| {
        std::hint::spin_loop();
        word.load(Relaxed) == 0 && take().is_ok()
    };
    if sched::is_seeded() || !(0..SPINS).any(spin) {
        kernel
            .core
            .ntos
            .parking
            .locks
            .park_until(kernel, what, || take().is_ok());
    }
    Ok(())
}

fn release(kernel: &Kernel, thread: &Thread, what: &str, word: &AtomicU64) -> Checked<()> {
    if word
        .compare_exchange(thread.id(), 0, SeqCst, Relaxed)
        .is_err()
    {
        return Err(Stop(
            Rule::Lock,
            format!("{what} released by a thread that does not hold it"),
        ));
    }
    kernel.core.ntos.parking.locks.unpark();
    Ok(())
}

/// Returns the IRQL to go back to.
pub(crate) fn acquire_spin_lock(kernel: &Kernel, word: &AtomicU64) -> Checked<Irql> {
    Thread::with(|thread| {
        acquire(kernel, thread, "a spin lock", word)?;
        thread.spin_locks.update(|held| held + 1);
        Ok(thread.irql.replace(Irql::DISPATCH))
    })
}

pub(crate) fn release_spin_lock(kernel: &Kernel, word: &AtomicU64, irql: Irql) -> Checked<()> {
    Thread::with(|thread| {
        release(kernel, thread, "a spin lock", word)?;
        thread.spin_locks.update(|held| held.saturating_sub(1));
        if irql > Irql::DISPATCH || (irql < Irql::DISPATCH && thread.spin_locks.get() > 0) {
            let held = thread.spin_locks.get();
            kernel.report(
                Rule::Irql,
                format!("a release to {irql} with {held} spin locks held"),
            );
        }
        thread.irql.set(irql);
        Ok(())
    })
}

/// Returns the IRQL to go back to.
pub(crate) fn acquire_mutex(kernel: &Kernel, word: &AtomicU64) -> Checked<Irql> {
    Thread::with(|thread| {
        acquire(kernel, thread, "a mutex", word)?;
        Ok(thread.irql.replace(thread.irql.get().max(Irql::APC)))
    })
}

pub(crate) fn release_mutex(kernel: &Kernel, word: &AtomicU64, irql: Irql) -> Checked<()> {
    Thread::with(|thread| {
        thread.irql.set(irql);
        release(kernel, thread, "a mutex", word)
    })
}

pub(super) extern "win64" fn acquire_spin(lock: Ptr<AtomicU64>) -> Irql {
    export("KeAcquireSpinLockRaiseToDpc", Irql::DISPATCH, |kernel| {
        kernel.require_nonpaged("a spin lock", lock.address());
        acquire_spin_lock(kernel, lock.word()?)
    })
}

pub(super) extern "win64" fn release_spin(lock: Ptr<AtomicU64>, irql: Irql) {
    export("KeReleaseSpinLock", Irql::DISPATCH, |kernel| {
        release_spin_lock(kernel, lock.word()?, irql)
    })
}

fn require_dispatch_level(kernel: &Kernel) {
    let irql = crate::current_irql();
    if irql < Irql::DISPATCH {
        kernel.report(Rule::Irql, format!("a call for DISPATCH_LEVEL at {irql}"));
    }
}

pub(super) extern "win64" fn acquire_spin_at_dispatch(lock: Ptr<AtomicU64>) {
    export("KeAcquireSpinLockAtDpcLevel", Irql::DISPATCH, |kernel| {
        require_dispatch_level(kernel);
        kernel.require_nonpaged("a spin lock", lock.address());
        acquire_spin_lock(kernel, lock.word()?).map(drop)
    })
}

pub(super) extern "win64" fn release_spin_at_dispatch(lock: Ptr<AtomicU64>) {
    export("KeReleaseSpinLockFromDpcLevel", Irql::DISPATCH, |kernel| {
        require_dispatch_level(kernel);
        release_spin_lock(kernel, lock.word()?, Irql::DISPATCH)
    })
}

// A guarded mutex is opaque. Here its first word is the lock, and its second the owner's old IRQL.

pub(super) extern "win64" fn initialize_guarded(mutex: Ptr<AtomicU64>) {
    export("KeInitializeGuardedMutex", Irql::DISPATCH, |kernel| {
        kernel.require_nonpaged("a guarded mutex", mutex.address());
        mutex.write(AtomicU64::new(0))
    })
}

pub(super) extern "win64" fn acquire_guarded(mutex: Ptr<AtomicU64>) {
    export("KeAcquireGuardedMutex", Irql::APC, |kernel| {
        let Irql(old) = acquire_mutex(kernel, mutex.word()?)?;
        mutex.element(1).write(AtomicU64::new(old.into()))
    })
}

pub(super) extern "win64" fn release_guarded(mutex: Ptr<AtomicU64>) {
    export("KeReleaseGuardedMutex", Irql::APC, |kernel| {
        release_mutex(
            kernel,
            mutex.word()?,
            Irql(mutex.element(1).read()?.into_inner() as u8),
        )
    })
}

pub(super) extern "win64" fn enter_critical_region() {
    crate::routine("KeEnterCriticalRegion", Irql::APC, |_| {
        Thread::with(|thread| thread.critical_regions.update(|depth| depth + 1));
    })
}

pub(super) extern "win64" fn leave_critical_region() {
    crate::routine("KeLeaveCriticalRegion", Irql::APC, leave_region)
}

pub(super) fn leave_region(kernel: &Kernel) {
    Thread::with(|thread| match thread.critical_regions.get() {
        0 => kernel.report(Rule::Lock, "a critical region left without being entered"),
        depth => thread.critical_regions.set(depth - 1),
    });
}

pub(super) extern "win64" fn current_irql() -> Irql {
    crate::current_irql()
}
