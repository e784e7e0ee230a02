//! The clocks, and the tick by which timers and delays move.

use std::sync::LazyLock;
use std::time::{Duration, SystemTime};

use winmad_sim_sched::{self as sched, Instant};

use crate::cpu::{Ptr, export};
use crate::verifier::{Checked, Stop};
use crate::{Irql, NtStatus, Rule, routine};

/// The time between two clock interrupts: Windows' default of 64 a second.
pub const TICK: Duration = Duration::from_micros(15_625);

/// A machine has been up for this long at its start, so that 32 bits of milliseconds do not do.
const UPTIME: Duration = Duration::from_secs(50 * 24 * 3600);

/// A time in the kernel's units of 100 ns.
fn units(time: Duration) -> u64 {
    (time.as_nanos() / 100) as u64
}

fn ticks(count: u128) -> Duration {
    let nanos = count * TICK.as_nanos();
    Duration::from_nanos(nanos.try_into().unwrap_or(u64::MAX))
}

/// The time of the latest clock interrupt.
fn last_tick() -> Duration {
    ticks(sched::now().since_start().as_nanos() / TICK.as_nanos())
}

/// When a timer or a wait with this due time ends. Windows counts from the latest tick and looks
/// at each later one, so the end can come up to a tick early or a tick late.
pub(crate) fn expiry(due_time: i64) -> Checked<Instant> {
    if due_time > 0 {
        return Err(Stop(Rule::NotModelled, "an absolute due time".into()));
    }
    let nanos = u128::from(due_time.unsigned_abs()) * 100;
    Ok(Instant::default() + last_tick() + ticks(nanos.div_ceil(TICK.as_nanos())))
}

pub(super) extern "win64" fn unbiased_interrupt_time() -> u64 {
    routine("KeQueryUnbiasedInterruptTime", Irql::HIGH, |_| {
        units(UPTIME + last_tick())
    })
}

pub(super) extern "win64" fn time_increment() -> u32 {
    routine("KeQueryTimeIncrement", Irql::HIGH, |_| units(TICK) as u32)
}

pub(super) extern "win64" fn performance_counter(frequency: Ptr<u64>) -> u64 {
    /// The ACPI timer's rate. A driver that takes 10 MHz for granted is wrong on such a machine.
    const FREQUENCY: u64 = 3_579_545;
    export("KeQueryPerformanceCounter", Irql::HIGH, |_| {
        frequency.write_if_wanted(FREQUENCY)?;
        let time = UPTIME + sched::now().since_start();
        Ok(time.as_secs() * FREQUENCY + u64::from(time.subsec_nanos()) * FREQUENCY / 1_000_000_000)
    })
}

pub(super) extern "win64" fn delay(mode: u8, alertable: u8, interval: Ptr<i64>) -> NtStatus {
    export("KeDelayExecutionThread", Irql::APC, |_| {
        if mode != 0 || alertable != 0 {
            let message = "a delay that is alertable, or in user mode";
            return Err(Stop(Rule::NotModelled, message.into()));
        }
        sched::sleep(expiry(interval.read()?)? - sched::now());
        Ok(NtStatus::SUCCESS)
    })
}

/// The time of day, in 100 ns since 1601, at a time since the clock's start.
fn time_of_day(since_start: Duration) -> u64 {
    const FROM_1601_TO_1970: Duration = Duration::from_secs(11_644_473_600);
    /// A seeded run always starts at the same time, in 2020.
    const SEEDED_START: Duration = Duration::from_secs(1_600_000_000);
    static REAL_START: LazyLock<Duration> = LazyLock::new(|| {
        let since_1970 = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
        since_1970.saturating_sub(sched::now().since_start())
    });
    let start = if sched::is_seeded() {
        SEEDED_START
    } else {
        *REAL_START
    };
    units(FROM_1601_TO_1970 + start + since_start)
}

pub(super) extern "win64" fn system_time(time: Ptr<u64>) {
    export("KeQuerySystemTimePrecise", Irql::HIGH, |_| {
        time.write(time_of_day(sched::now().since_start()))
    })
}

/// The word at an address in `KUSER_SHARED_DATA`, which is where `KeQuerySystemTime` looks.
pub(crate) fn shared_data(address: usize) -> Option<u64> {
    const SYSTEM_TIME: usize = 0xFFFF_F780_0000_0014;
    (address == SYSTEM_TIME).then(|| time_of_day(last_tick()))
}
