//! Rundown protection. As on Windows, the word holds a flag and twice the number of holders.

use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use crate::cpu::{Ptr, export};
use crate::verifier::{Checked, Stop};
use crate::{Irql, Rule};

const RUNNING_DOWN: u64 = 1;
const HOLDER: u64 = 2;

fn require(holds: bool, otherwise: &str) -> Checked<()> {
    if holds {
        Ok(())
    } else {
        Err(Stop(Rule::Lock, format!("rundown protection {otherwise}")))
    }
}

pub(super) extern "win64" fn initialize(rundown: Ptr<AtomicU64>) {
    export("ExInitializeRundownProtection", Irql::APC, |_| {
        rundown.write(AtomicU64::new(0))
    })
}

pub(super) extern "win64" fn reinitialize(rundown: Ptr<AtomicU64>) {
    export("ExReInitializeRundownProtection", Irql::APC, |_| {
        require(
            rundown.word()?.swap(0, SeqCst) == RUNNING_DOWN,
            "reused before it has run down",
        )
    })
}

pub(super) extern "win64" fn acquire(rundown: Ptr<AtomicU64>) -> bool {
    export("ExAcquireRundownProtection", Irql::DISPATCH, |kernel| {
        kernel.require_nonpaged("rundown protection", rundown.address());
        let add = |word| (word & RUNNING_DOWN == 0).then_some(word + HOLDER);
        Ok(rundown.word()?.fetch_update(SeqCst, SeqCst, add).is_ok())
    })
}

pub(super) extern "win64" fn release(rundown: Ptr<AtomicU64>) {
    export("ExReleaseRundownProtection", Irql::DISPATCH, |kernel| {
        let before = rundown.word()?.fetch_sub(HOLDER, SeqCst);
        if before == RUNNING_DOWN + HOLDER {
            kernel.core.ntos.parking.rundowns.unpark();
        }
        require(before >= HOLDER, "released without being held")
    })
}

pub(super) extern "win64" fn wait(rundown: Ptr<AtomicU64>) {
    export("ExWaitForRundownProtectionRelease", Irql::APC, |kernel| {
        let word = rundown.word()?;
        // Windows keeps one wait block in the word, so a second waiter corrupts it.
        let before = word.fetch_or(RUNNING_DOWN, SeqCst);
        require(
            before & RUNNING_DOWN == 0 || before == RUNNING_DOWN,
            "awaited by two threads",
        )?;
        let released = || word.load(SeqCst) == RUNNING_DOWN;
        kernel
            .core
            .ntos
            .parking
            .rundowns
            .park_until(kernel, "rundown protection", released);
        Ok(())
    })
}

pub(super) extern "win64" fn completed(rundown: Ptr<AtomicU64>) {
    export("ExRundownCompleted", Irql::APC, |_| {
        require(
            rundown.word()?.load(SeqCst) == RUNNING_DOWN,
            "completed before it has run down",
        )
    })
}
