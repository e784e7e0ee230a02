//! Rings against write and read: `winmadctl bench`, in a process of its own under `winmad-sim`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use winmad_cross::process::Run;

use super::{Target, median};

const MODES: [&str; 3] = ["io", "overlapped", "ring"];
const DEPTHS: [u32; 2] = [64, 1];
const ROUNDS: usize = 7;

#[derive(Clone, Copy)]
struct Figures {
    rate: f64,
    requests: f64,
    median_us: f64,
    p99_us: f64,
}

/// Prints the table, and gives the targets.
pub fn run(sim: impl Fn() -> Command, programs: &Path) -> Result<Vec<Target>> {
    println!(
        "| Depth | Mode | MADs a second | Requests a MAD | Median round trip | 99th percentile |"
    );
    println!("|--:|---|--:|--:|--:|--:|");
    let mut medians = Vec::new();
    for depth in DEPTHS {
        // The modes take turns, so that a change in the machine's load falls on all of them.
        let mut runs = MODES.map(|_| Vec::new());
        for _ in 0..ROUNDS {
            for (mode, runs) in MODES.iter().zip(&mut runs) {
                runs.push(measure(sim(), programs, mode, depth)?);
            }
        }
        let figures = runs.map(|runs| summarise(&runs));
        for (
            mode,
            Figures {
                rate,
                requests,
                median_us,
                p99_us,
            },
        ) in MODES.iter().zip(figures)
        {
            println!(
                "| {depth} | `{mode}` | {rate:.0} | {requests:.3} | {median_us:.0} µs | {p99_us:.0} µs |"
            );
        }
        medians.push(figures);
    }
    let [[io, overlapped, ring], [io_1, overlapped_1, ring_1]] = medians[..] else {
        unreachable!("there are two depths")
    };
    Ok(vec![
        Target::at_most(
            "Requests a MAD through rings, at depth 64",
            ring.requests,
            0.05,
        ),
        Target::at_least(
            "Rate of rings over `io`, at depth 64",
            ring.rate / io.rate,
            5.0,
        ),
        Target::at_least(
            "Rate of rings over `overlapped`, at depth 64",
            ring.rate / overlapped.rate,
            2.0,
        ),
        Target::at_least(
            "Rate of rings over `io`, at depth 1",
            ring_1.rate / io_1.rate,
            1.0,
        ),
        Target::at_least(
            "Rate of rings over `overlapped`, at depth 1",
            ring_1.rate / overlapped_1.rate,
            1.0,
        ),
    ])
}

fn measure(mut sim: Command, programs: &Path, mode: &str, depth: u32) -> Result<Figures> {
    sim.args(["--verifier", "off", "--"])
        .arg(programs.join("winmadctl"));
    sim.args([
        "bench",
        "--json",
        "--time",
        "1s",
        "--mode",
        mode,
        "--depth",
        &depth.to_string(),
    ]);
    let report: Value = serde_json::from_str(&sim.read()?)?;
    let field = |name: &str| {
        report[name]
            .as_f64()
            .with_context(|| format!("the report has no {name}"))
    };
    Ok(Figures {
        rate: field("mads_per_second")?,
        requests: field("requests_per_mad")?,
        median_us: field("latency_median_us")?,
        p99_us: field("latency_p99_us")?,
    })
}

fn summarise(runs: &[Figures]) -> Figures {
    let of = |field: fn(&Figures) -> f64| median(runs.iter().map(field));
    Figures {
        rate: of(|run| run.rate),
        requests: of(|run| run.requests),
        median_us: of(|run| run.median_us),
        p99_us: of(|run| run.p99_us),
    }
}
