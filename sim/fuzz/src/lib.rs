//! Random and long-running searches of the driver's image.
//!
//! - [`stateful`] checks sequences of requests, packets and Plug and Play events against a model.
//! - [`storm`] runs many clients at once while memory, the wire and the adapters fail.
//! - [`soak`] watches memory under OpenSM.

#![forbid(unsafe_code)]

/// Fails a check with a message unless the condition holds.
macro_rules! require {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err(format!($($message)+));
        }
    };
}

mod rings;
pub mod soak;
pub mod stateful;
pub mod storm;

use std::fmt::{self, Debug};

use winmad_abi::NtStatus;
use winmad_sim_machine::nt::{Completion, Finding, GuardPages};
use winmad_sim_machine::sched;

/// What a search found, with the way to repeat it.
#[derive(Clone, PartialEq, Eq)]
pub struct Failure(String);

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// As text, so that `unwrap` prints a test that can be pasted.
impl Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Failure {}

/// The error says how the driver differs from what was expected of it.
type Check<T = ()> = Result<T, String>;

fn same<T: PartialEq + Debug>(what: &str, seen: T, expected: T) -> Check {
    require!(
        seen == expected,
        "{what} is {seen:x?}, and should be {expected:x?}"
    );
    Ok(())
}

/// Guard pages catch a stray read, which red zones miss, but cost system calls.
fn draw_guard_pages() -> GuardPages {
    if sched::chance(1.0 / 16.0) {
        GuardPages::All
    } else {
        GuardPages::None
    }
}

fn no_findings(findings: &[Finding]) -> Check {
    findings
        .first()
        .map_or(Ok(()), |finding| Err(finding.to_string()))
}

fn status(completion: &Completion) -> NtStatus {
    NtStatus(completion.status.0)
}
