//! `cargo xtask chaos`: runs the parts of the search, and prints what each covered.

use std::fmt::Display;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::{Duration, Instant, SystemTime};

use anyhow::{Context, Result, anyhow, bail, ensure};
use clap::{Parser, ValueEnum};
use winmad_chaos::coverage::{Coverage, REQUIRED_PERCENT};
use winmad_chaos::faults::{FAULTS, Faulty};
use winmad_chaos::{FOUND, failure_points, schedules};
use winmad_cross::process::{self, Run};
use winmad_cross::{host, setup};
use winmad_fuzz::soak::{self, Soak};
use winmad_fuzz::{stateful, storm};
use winmad_sim_rig::COVERAGE_VARIABLE;
use winmad_sim_rig::nt::Image;

/// The most schedules that a seeded fault is given to show in.
const SCHEDULES_FOR_A_FAULT: u64 = 1_000_000;

/// Searches winmad.sys for races, leaks and crashes, and prints what it covered.
#[derive(Parser)]
#[command(bin_name = "cargo xtask chaos")]
struct Search {
    /// Which to run [default: all]
    parts: Vec<Part>,
    /// The time for each part that has no end of its own. With 0, each runs one seed
    #[arg(long, default_value_t = 30)]
    seconds: u64,
    /// The first seed [default: from the clock]
    #[arg(long)]
    seed: Option<u64>,
    /// Run this many schedules, however long that takes
    #[arg(long, value_name = "N")]
    schedules: Option<u64>,
    /// Fuzz this many operations, however long that takes
    #[arg(long, value_name = "N")]
    operations: Option<u64>,
    /// Seed only the faults whose name has this text
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    fault: String,
    /// Search this image rather than the one built from src/
    #[arg(long, value_name = "FILE")]
    image: Option<PathBuf>,
}

#[derive(Clone, Copy, ValueEnum)]
enum Part {
    /// Fail each allocation, KMDF call and IBAL call of each scenario
    FailurePoints,
    /// Race each pair of operations under the seeded scheduler
    Schedules,
    /// Check sequences of requests, packets and events against a model
    Fuzz,
    /// Run 16 client threads while allocations, packets and adapters fail
    Storm,
    /// Watch memory through 1,000 link flaps and 100 restarts of OpenSM
    Soak,
    /// Put faults into a copy of the driver, and see each caught
    Faults,
    /// Measure which lines of the image the search and the tests run
    Coverage,
}

impl Search {
    fn run(&self) -> Result<()> {
        let path = self.image_path()?;
        let image =
            Image::open(&path).with_context(|| format!("cannot load {}", path.display()))?;
        let seed = self.seed.unwrap_or_else(|| {
            SystemTime::UNIX_EPOCH
                .elapsed()
                .unwrap_or_default()
                .as_micros() as u64
        });
        println!("Searching {} from seed {seed}.", path.display());
        for &part in if self.parts.is_empty() {
            Part::value_variants()
        } else {
            &self.parts
        } {
            let start = Instant::now();
            let covered = self.run_part(part, &image, seed)?;
            println!("{part} ({:.0} s): {covered}", start.elapsed().as_secs_f64());
        }
        println!("No finding.");
        Ok(())
    }

    fn run_part(&self, part: Part, image: &Image, seed: u64) -> Result<String> {
        let time = Duration::from_secs(self.seconds);
        match part {
            Part::FailurePoints => outcome(part, failure_points::search(image, seed, time)),
            Part::Schedules => {
                let (time, limit) = self
                    .schedules
                    .map_or((time, u64::MAX), |limit| (Duration::MAX, limit));
                outcome(part, schedules::search(image, seed, time, limit))
            }
            Part::Fuzz => {
                let (time, limit) = self
                    .operations
                    .map_or((time, u64::MAX), |limit| (Duration::MAX, limit));
                outcome(part, stateful::run(image, seed, time, limit))
            }
            Part::Storm => outcome(part, storm::run(image, seed, time)),
            Part::Soak => self.soak(),
            Part::Faults => self.seed_faults(seed),
            Part::Coverage => self.measure_coverage(image, seed),
        }
    }

    fn soak(&self) -> Result<String> {
        setup::install(&[setup::FABRIC])?;
        let programs = host::build(&["winmad-sim", "winmad-umad"], host::Profile::Debug)?;
        let soak = Soak {
            simulator: &programs.join("winmad-sim"),
            image: &self.image_path()?,
            flaps: 1000,
            restarts: 100,
        };
        outcome(Part::Soak, soak::run(soak))
    }

    fn image_path(&self) -> Result<PathBuf> {
        self.image.clone().map_or_else(winmad_cross::image, Ok)
    }

    fn seed_faults(&self, seed: u64) -> Result<String> {
        let chosen = Vec::from_iter(
            FAULTS
                .iter()
                .enumerate()
                .filter(|(_, fault)| fault.name.contains(&self.fault)),
        );
        ensure!(
            !chosen.is_empty(),
            "no fault's name has '{}': see sim/chaos/src/faults/list.rs",
            self.fault
        );
        let (faulty, searcher) = (Faulty::build()?, std::env::current_exe()?);
        let search = |fault| {
            faulty.search(
                fault,
                &searcher,
                seed,
                self.schedules.unwrap_or(SCHEDULES_FOR_A_FAULT),
            )
        };
        if let Some(finding) = search(None)? {
            bail!("with no fault on, there is a finding by {finding}");
        }
        let mut missed = 0;
        for &(index, fault) in &chosen {
            let finding =
                search(Some(index)).with_context(|| format!("with the fault '{}'", fault.name))?;
            missed += usize::from(finding.is_none());
            println!(
                "  {}: {}",
                fault.name,
                finding.map_or("MISSED".into(), |finding| format!("caught by {finding}"))
            );
        }
        ensure!(
            missed == 0,
            "{missed} of {} faults were missed",
            chosen.len()
        );
        Ok(format!(
            "all {} seeded faults were caught, and with none on there is no finding",
            chosen.len()
        ))
    }

    fn measure_coverage(&self, image: &Image, seed: u64) -> Result<String> {
        ensure!(
            self.image.is_none(),
            "coverage runs the tests too, so it cannot take --image"
        );
        let record = winmad_cross::target_dir().join("chaos-coverage");
        std::fs::write(&record, [])?;
        let image = image.with_breakpoints_in(&record)?;
        for part in [Part::FailurePoints, Part::Schedules, Part::Fuzz] {
            self.run_part(part, &image, seed)?;
        }
        let by_search = Coverage::of(&image);
        process::cargo()
            .args(["test", "--package", "winmad"])
            .args(["--test", "driver", "--test", "extensions"])
            .env(COVERAGE_VARIABLE, &record)
            .read()?;
        let in_all = Coverage::of(&image);
        in_all
            .listing()
            .for_each(|line| println!("  not reached: {line}"));
        ensure!(
            in_all.percent() >= REQUIRED_PERCENT,
            "only {in_all} ran, and {REQUIRED_PERCENT} % must"
        );
        Ok(format!(
            "{by_search} by the search, and {in_all} with the whole-driver tests"
        ))
    }
}

fn outcome(part: Part, result: Result<impl Display, impl Display>) -> Result<String> {
    result
        .map(|covered| covered.to_string())
        .map_err(|failure| {
            println!("{FOUND}{part}: {failure}");
            anyhow!("the search has a finding")
        })
}

impl Display for Part {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(
            self.to_possible_value()
                .expect("no part is hidden")
                .get_name(),
        )
    }
}

fn main() -> ExitCode {
    match Search::parse().run() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}
