//! Recording broken rules, and stopping the machine for the worst of them.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::OnceLock;

use winmad_sim_sched::Mutex;

use crate::cpu::{Thread, Trace};
use crate::{Kernel, Rule};

/// A rule broken in a loop must not fill the memory.
const MAX_FINDINGS: usize = 200;

/// A broken rule.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Finding {
    /// Which.
    pub rule: Rule,
    /// How.
    pub message: String,
    /// Where, innermost first: the routine called, the driver's functions, and the callback that
    /// they run in. For a leak, where the thing was acquired.
    pub stack: Vec<String>,
    /// Whether the machine stopped.
    pub fatal: bool,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let kind = if self.fatal { "bug check" } else { "verifier" };
        write!(f, "{kind}: {}: {}", self.rule, self.message)?;
        self.stack
            .iter()
            .try_for_each(|place| write!(f, "\n    in {place}"))
    }
}

/// A bug check on its way to the boundary, past the guards that it must release.
pub(crate) struct Stop(pub Rule, pub String);

pub(crate) type Checked<T> = Result<T, Stop>;

#[derive(Default)]
pub(crate) struct Findings {
    log: Mutex<Log>,
    crash: OnceLock<Finding>,
}

#[derive(Default)]
struct Log {
    findings: Vec<Finding>,
    seen: BTreeSet<(Rule, Trace, String)>,
}

impl Kernel {
    /// Records that the driver, on this thread, has broken a rule, and carries on. The same
    /// finding from the same place is recorded once.
    #[cold]
    pub fn report(&self, rule: Rule, message: impl Into<String>) {
        if self.verifies() {
            self.record(
                rule,
                message.into(),
                Trace::capture(),
                Thread::with(Thread::whereabouts),
            );
        }
    }

    /// Reports a rule broken by what the driver did earlier, at `origin`.
    #[cold]
    pub(crate) fn report_from(&self, origin: Trace, rule: Rule, message: String) {
        if self.verifies() {
            self.record(rule, message, origin, Vec::new());
        }
    }

    /// Stops the machine. A seeded run ends. A real thread panics, once it is out of the driver,
    /// whose callers' frames are skipped: the caller must hold no lock.
    #[cold]
    pub fn bug_check(&self, rule: Rule, message: impl Into<String>) -> ! {
        if !self.is_crashed() {
            let stack = self.stack(Trace::capture(), Thread::with(Thread::whereabouts));
            let finding = Finding {
                rule,
                message: message.into(),
                stack,
                fatal: true,
            };
            self.publish(finding.clone());
            self.core.findings.crash.get_or_init(|| finding);
        }
        self.leave_crashed()
    }

    /// Whether there has been a bug check.
    #[inline]
    pub fn is_crashed(&self) -> bool {
        self.core.findings.crash.get().is_some()
    }

    /// The findings so far.
    pub fn findings(&self) -> Vec<Finding> {
        self.core.findings.log.lock().findings.clone()
    }

    /// The bug check, after the findings that led up to it.
    pub(crate) fn crash_report(&self) -> String {
        let earlier = self.findings().into_iter().filter(|finding| !finding.fatal);
        let all = earlier.chain(self.core.findings.crash.get().cloned());
        all.map(|finding| finding.to_string())
            .collect::<Vec<_>>()
            .join("\n")
    }

    fn record(&self, rule: Rule, message: String, trace: Trace, whereabouts: Vec<String>) {
        let mut log = self.core.findings.log.lock();
        if log.seen.len() < MAX_FINDINGS && log.seen.insert((rule, trace, message.clone())) {
            drop(log);
            let stack = self.stack(trace, whereabouts);
            self.publish(Finding {
                rule,
                message,
                stack,
                fatal: false,
            });
        }
    }

    /// Puts the driver's functions between the routine that they call and their callback.
    fn stack(&self, trace: Trace, mut whereabouts: Vec<String>) -> Vec<String> {
        let callback = whereabouts.pop();
        whereabouts.extend(self.core.instance.image().describe(trace.offsets()));
        whereabouts.extend(callback);
        whereabouts
    }

    fn publish(&self, finding: Finding) {
        self.core.findings.log.lock().findings.push(finding.clone());
        if let Some(observer) = &self.core.options.on_finding {
            observer(&finding);
        }
    }
}
