//! OpenSM on four hosts, through the driver, while a link flaps and then while it is restarted.
//! Memory must end where it stood after the first tenth.

mod subnet;

use std::fmt;
use std::path::Path;

use anyhow::{Result, ensure};

use self::subnet::{Subnet, Usage};
use crate::Failure;

/// A handle keeps as many spare records as its busiest moment needed.
const POOL_ALLOWANCE: u64 = 32 << 10;
/// The verifier's quarantine of freed blocks fills slowly.
const RESIDENT_ALLOWANCE: u64 = 16 << 20;
/// The last OpenSM is asked to stop, and one in this many. The rest are killed,
/// since OpenSM takes seconds to leave politely.
const POLITE_STOPS: u32 = 25;

/// What to run, and for how long.
#[derive(Clone, Copy, Debug)]
pub struct Soak<'a> {
    /// `winmad-sim`, with `libibumad.so` beside it.
    pub simulator: &'a Path,
    /// The driver.
    pub image: &'a Path,
    /// How often a host's cable is pulled and put back.
    pub flaps: u32,
    /// How often OpenSM is stopped and started.
    pub restarts: u32,
}

/// Memory after the first tenth of each half, and at its end.
#[derive(Clone, Copy, Debug)]
pub struct Report {
    flaps: (u32, [Usage; 2]),
    restarts: (u32, [Usage; 2]),
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |what, (count, [early, late]): (u32, [Usage; 2])| {
            format!(
                "over {count} {what} the driver's pool went from {} to {} bytes, and the simulator from {} to {} KiB",
                early.pool_bytes,
                late.pool_bytes,
                early.resident_bytes >> 10,
                late.resident_bytes >> 10
            )
        };
        write!(
            f,
            "{}; {}",
            describe("link flaps", self.flaps),
            describe("restarts", self.restarts)
        )
    }
}

/// After each flap and each restart, OpenSM must bring every port back to Active.
pub fn run(soak: Soak<'_>) -> Result<Report, Failure> {
    try_run(soak).map_err(|error| Failure(format!("{error:#}")))
}

fn try_run(
    Soak {
        simulator,
        image,
        flaps,
        restarts,
    }: Soak<'_>,
) -> Result<Report> {
    let subnet = Subnet::boot(simulator, image)?;
    let opensm = subnet.start_opensm()?;
    subnet.wait_until_all_active()?;
    let flapping = measure(
        flaps,
        || subnet.usage(),
        |_| {
            subnet.set_far_link(false)?;
            opensm.sweep()?;
            subnet.wait_until_far_host_is_forgotten()?;
            subnet.set_far_link(true)?;
            opensm.sweep()?;
            subnet.wait_until_all_active()
        },
    )?;
    drop(opensm);

    let restarting = measure(
        restarts,
        || subnet.idle_usage(),
        |round| {
            // This leaves two ports in Init, for the new manager to prove itself on.
            subnet.set_far_link(false)?;
            subnet.set_far_link(true)?;
            ensure!(
                !subnet.is_all_active()?,
                "a link became Active with no subnet manager"
            );
            let opensm = subnet.start_opensm()?;
            subnet.wait_until_all_active()?;
            if (restarts - 1 - round) % POLITE_STOPS == 0 {
                opensm.stop()
            } else {
                Ok(())
            }
        },
    )?;
    subnet.shut_down()?;

    let report = Report {
        flaps: (flaps, flapping),
        restarts: (restarts, restarting),
    };
    for ([early, late], pool_allowance) in [(flapping, POOL_ALLOWANCE), (restarting, 0)] {
        ensure!(
            late.pool_bytes <= early.pool_bytes + pool_allowance
                && late.resident_bytes <= early.resident_bytes + RESIDENT_ALLOWANCE,
            "memory grew: {report}"
        );
    }
    Ok(report)
}

fn measure(
    rounds: u32,
    usage: impl Fn() -> Result<Usage>,
    round: impl Fn(u32) -> Result<()>,
) -> Result<[Usage; 2]> {
    let first_tenth = rounds.div_ceil(10);
    (0..first_tenth).try_for_each(&round)?;
    let early = usage()?;
    (first_tenth..rounds).try_for_each(&round)?;
    Ok([early, usage()?])
}
