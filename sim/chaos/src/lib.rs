//! Searches the driver's image for races, leaks and crashes, and proves that the search can.
//!
//! [`failure_points`] fails each fallible call in turn, and [`schedules`] races operations under
//! the seeded scheduler. Both act through a `Session`, whose `Journal` knows what the handle is
//! owed, and both fail on any finding of the verifier. [`faults`] and [`coverage`] are the proof.
//! The program also runs the searches of `winmad-fuzz`.

#![forbid(unsafe_code)]

pub mod coverage;
pub mod failure_points;
pub mod faults;
mod journal;
mod peer;
pub mod schedules;
mod session;

/// How the program's line about a finding begins.
pub const FOUND: &str = "FOUND by ";

/// Why a search stopped, and how to see it happen again.
#[derive(Debug)]
pub struct Failure {
    /// The part of the search, as the command line names it.
    pub part: &'static str,
    pub seed: u64,
    /// What the run was doing.
    pub context: String,
    pub message: String,
}

impl std::fmt::Display for Failure {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self {
            part,
            seed,
            context,
            message,
        } = self;
        write!(
            f,
            "{message}\n  in {context}\n  replay: cargo xtask chaos {part} --seed {seed} --seconds 0"
        )
    }
}

impl std::error::Error for Failure {}

/// Fails the run if the verifier has found anything.
#[track_caller]
fn assert_clean(findings: &[winmad_sim_rig::nt::Finding]) {
    if let Some(first) = findings.first() {
        panic!("{first}");
    }
}
