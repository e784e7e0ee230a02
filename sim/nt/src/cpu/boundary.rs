//! Calls into the driver and out of it, and the checks that each of them passes.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;

use winmad_sim_sched::{self as sched, Condvar, MutexGuard, STALL_INTERVAL, Stall};

use super::escape::{escape_to, stack_pointer, with_escape_point};
use super::signals::set_single_step;
use super::thread::{Frame, Irql, Thread};
use crate::verifier::{Checked, Moment, Stop, Work};
use crate::{Kernel, Rule};

/// The size of an x64 kernel stack.
const KERNEL_STACK: usize = 24 * 1024;

/// Runs the body of a function that the driver calls: checks the IRQL and the stack, lets other
/// threads run, and turns a panic, which could not unwind through the driver, into a bug check.
#[inline]
pub fn routine<R>(name: &'static str, highest: Irql, body: impl FnOnce(&Kernel) -> R) -> R {
    export(name, highest, |kernel| Ok(body(kernel)))
}

/// A [`routine`] that may end in a bug check, which happens once its locks are released.
#[inline]
pub(crate) fn export<R>(
    name: &'static str,
    highest: Irql,
    body: impl FnOnce(&Kernel) -> Checked<R>,
) -> R {
    let stack = stack_pointer();
    Thread::with(|thread| {
        let kernel = thread
            .kernel()
            .expect("the driver runs only inside `Kernel::call_driver`");
        kernel.enter_routine(thread, name, highest, stack);
        let result = match catch_unwind(AssertUnwindSafe(|| body(kernel))) {
            Ok(Ok(result)) => result,
            Ok(Err(Stop(rule, message))) => kernel.bug_check(rule, message),
            Err(_) => kernel.bug_check(Rule::SimulatorPanic, "see the panic's own message"),
        };
        kernel.follow_stays(thread);
        kernel.pass(Moment::After, name);
        thread.routine.set(None);
        kernel.step_if_counting(true);
        result
    })
}

/// Runs a routine that compilers call wherever they like, such as `memcpy`, and that touches
/// `bytes` bytes. It is no switch point.
#[inline]
pub(crate) fn intrinsic<R>(bytes: usize, body: impl FnOnce(&Kernel) -> R) -> R {
    Thread::with(|thread| {
        let kernel = thread
            .kernel()
            .expect("the driver runs only inside `Kernel::call_driver`");
        kernel.step_if_counting(false);
        if kernel.verifies() {
            kernel.spend(thread, 0, bytes);
        }
        let result = body(kernel);
        kernel.step_if_counting(true);
        result
    })
}

impl Kernel {
    /// Calls the driver at `irql`, or at the thread's IRQL if that is higher, and checks that it
    /// returns as it was entered. The caller holds no lock that a [`routine`] takes.
    pub fn call_driver<R>(&self, name: &'static str, irql: Irql, call: impl FnOnce() -> R) -> R {
        let (mut call, mut result) = (Some(call), None);
        self.enter_driver(name, irql, &mut || result = call.take().map(|call| call()));
        result.expect("the call returned")
    }

    /// Calls the driver as a DPC would: at `DISPATCH_LEVEL`, with a kernel stack and a budget of its own.
    pub fn call_dpc<R>(&self, name: &'static str, call: impl FnOnce() -> R) -> R {
        Thread::with(|thread| {
            let (used, stay) = (thread.stack_used.take(), thread.meter.at_dispatch.take());
            let result = self.call_driver(name, Irql::DISPATCH, call);
            self.note_longest(
                Work::default(),
                thread.meter.at_dispatch.replace(stay).unwrap_or_default(),
            );
            thread.stack_used.set(used);
            result
        })
    }

    fn enter_driver(&self, name: &'static str, irql: Irql, call: &mut dyn FnMut()) {
        Thread::with(|thread| {
            self.pass(Moment::Before, name);
            let outer = (
                thread.frame.get(),
                thread.routine.take(),
                thread.stack_used.get(),
            );
            let outer_irql = thread.irql.get();
            thread.irql.set(irql.max(outer_irql));
            self.follow_stays(thread);
            let held = || {
                (
                    thread.irql.get(),
                    thread.critical_regions.get(),
                    thread.spin_locks.get(),
                )
            };
            let on_entry = held();

            let mut run = || {
                let entry = stack_pointer();
                thread.frame.set(Some(Frame {
                    kernel: self,
                    callback: name,
                    entry,
                    inherited: outer.2,
                }));
                self.step_if_counting(true);
                call();
                self.step_if_counting(false);
            };
            if outer.0.is_some() {
                run();
            } else if with_escape_point(&thread.escape_point, &mut run).is_err() {
                thread.abandon_driver();
                self.leave_crashed();
            }

            if held() != on_entry {
                self.report_imbalance(name, on_entry, held());
                thread.critical_regions.set(on_entry.1);
                thread.spin_locks.set(on_entry.2);
            }
            thread.irql.set(outer_irql);
            self.follow_stays(thread);
            thread.frame.set(outer.0);
            thread.routine.set(outer.1);
            thread.stack_used.set(outer.2);
            self.pass(Moment::After, name);
        });
    }

    #[cold]
    fn report_imbalance(&self, name: &str, before: (Irql, u32, u32), after: (Irql, u32, u32)) {
        let describe = |(irql, regions, locks)| {
            format!("{irql} with {regions} critical regions and {locks} spin locks")
        };
        let (before, after) = (describe(before), describe(after));
        let message = format!("{name} was entered at {before}, and returned at {after}");
        self.report(Rule::CallbackState, message);
    }

    fn enter_routine(&self, thread: &Thread, name: &'static str, highest: Irql, stack: usize) {
        self.step_if_counting(false);
        let tally = &self.core.tally;
        if tally.counts_instructions.load(Relaxed) && name.starts_with("Wdf") {
            tally.framework_calls.fetch_add(1, Relaxed);
        }
        thread.routine.set(Some(name));
        thread.stalls.set(0);
        if let Some(frame) = thread.frame.get() {
            thread
                .stack_used
                .set(frame.inherited + frame.entry.saturating_sub(stack));
            if let Some(observer) = &self.core.options.on_call {
                observer(name, frame.callback, thread.irql.get());
            }
        }
        if thread.stack_used.get() > KERNEL_STACK {
            let message = format!("{} bytes of stack are in use", thread.stack_used.get());
            self.bug_check(Rule::StackOverflow, message);
        }
        if self.verifies() {
            self.require_irql(name, highest);
            // The driver may have changed its IRQL with an instruction of its own.
            self.follow_stays(thread);
            self.spend(thread, 1, 0);
        }
        self.pass(Moment::Before, name);
    }

    /// Reports the current IRQL if it is too high for `what`.
    pub fn require_irql(&self, what: &str, highest: Irql) {
        let irql = super::current_irql();
        if irql > highest {
            self.report(Rule::Irql, format!("{what} at {irql}, above {highest}"));
        }
    }

    /// A step of the kernel's own at which a test can hold the thread.
    pub(crate) fn reach(&self, point: &'static str) {
        self.pass(Moment::Before, point);
    }

    /// Where other threads get their turn, and where this one learns of a crash.
    #[inline(always)]
    fn pass(&self, moment: Moment, name: &'static str) {
        self.hold_if_paused(moment, name);
        sched::switch_point();
        if self.is_crashed() {
            self.leave_crashed();
        }
    }

    #[inline]
    fn step_if_counting(&self, in_driver: bool) {
        if self.core.tally.counts_instructions.load(Relaxed) {
            set_single_step(in_driver);
        }
    }

    /// Gets the current thread out of a crashed machine, by way of a panic or the end of the run.
    #[cold]
    pub(crate) fn leave_crashed(&self) -> ! {
        if !sched::is_seeded() {
            Thread::with(|thread| {
                if thread.frame.get().is_some() {
                    // SAFETY: the outermost call is still running, and set this point.
                    unsafe { escape_to(thread.escape_point.get()) }
                }
            });
            panic!("{}", self.crash_report());
        }
        sched::abort_run(self.crash_report())
    }

    /// Waits for another thread to end `blocked`. If that takes too long, it is a deadlock.
    #[track_caller]
    pub(crate) fn wait<'a, T>(
        &self,
        what: &str,
        changed: &Condvar,
        mut guard: MutexGuard<'a, T>,
        mut blocked: impl FnMut(&mut T) -> bool,
    ) -> MutexGuard<'a, T> {
        let (limit, mut deadline) = (self.core.options.hang_limit, None);
        while blocked(&mut guard) {
            let deadline = *deadline.get_or_insert_with(|| sched::now() + limit);
            if self.is_crashed() || sched::now() >= deadline {
                drop(guard);
                self.bug_check(Rule::Deadlock, format!("waited {limit:?} for {what}"));
            }
            guard = changed.wait_until(guard, deadline);
        }
        guard
    }
}

impl Thread {
    fn abandon_driver(&self) {
        self.frame.take();
        self.routine.take();
        self.stack_used.take();
        self.irql.take();
        self.critical_regions.take();
        self.spin_locks.take();
        self.meter.reset();
        self.caller.take();
        self.is_handling_io.take();
    }
}

/// Watches over real threads that wait, inside the driver, in a lower driver's routine.
pub(super) fn on_stall(stall: Stall) {
    Thread::with(|thread| {
        let Some(kernel) = thread.kernel() else {
            return;
        };
        if stall == Stall::Unbounded {
            thread.stalls.update(|stalls| stalls + 1);
        }
        let limit = kernel.core.options.hang_limit;
        if kernel.is_crashed() || STALL_INTERVAL * thread.stalls.get() >= limit {
            kernel.bug_check(
                Rule::Deadlock,
                format!("waited {limit:?} for a lower driver"),
            );
        }
    });
}
