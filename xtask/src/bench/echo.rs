//! Rings against write and read: `winmadctl bench`, in a process of its own under `winmad-sim`.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;
use winmad_cross::process::Run;

use super::{Target, median};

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
    let [io, overlapped, ring] = compare(&sim, programs, 64, ["io", "overlapped", "ring"])?;
    let [io_1, overlapped_1, ring_1, _] = compare(
        &sim,
        programs,
        1,
        ["io", "overlapped", "ring", "ring --poll-us 0"],
    )?;
    let speedup = |other: &str, depth: u32, ratio: f64, least: f64| {
        Target::at_least(
            format!("Rate of rings over `{other}`, at depth {depth}"),
            ratio,
            least,
        )
    };
    Ok(vec![
        Target::at_most(
            "Requests a MAD through rings, at depth 64",
            ring.requests,
            0.05,
        ),
        speedup("io", 64, ring.rate / io.rate, 5.0),
        speedup("overlapped", 64, ring.rate / overlapped.rate, 2.0),
        speedup("io", 1, ring_1.rate / io_1.rate, 1.0),
        speedup("overlapped", 1, ring_1.rate / overlapped_1.rate, 1.0),
    ])
}

/// Prints a row for each mode. They take turns, so that a change in the load falls on all of them.
fn compare<const N: usize>(
    sim: impl Fn() -> Command,
    programs: &Path,
    depth: u32,
    modes: [&str; N],
) -> Result<[Figures; N]> {
    let mut runs = modes.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (mode, runs) in modes.iter().zip(&mut runs) {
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
    ) in modes.iter().zip(figures)
    {
        println!(
            "| {depth} | `{mode}` | {rate:.0} | {requests:.3} | {median_us:.0} µs | {p99_us:.0} µs |"
        );
    }
    Ok(figures)
}

fn measure(mut sim: Command, programs: &Path, mode: &str, depth: u32) -> Result<Figures> {
    sim.args(["--verifier", "off", "--"])
        .arg(programs.join("winmadctl"));
    sim.args(format!("bench --json --time 1s --depth {depth} --mode {mode}").split(' '));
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
