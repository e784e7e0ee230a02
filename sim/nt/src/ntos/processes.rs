//! Who is calling, and word of processes that come and go.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use winmad_sim_sched::{Condvar, Mutex};

use super::Leaks;
use crate::cpu::{Caller, Ptr, Thread, Token, Trace, export};
use crate::verifier::{Checked, Stop};
use crate::{Irql, Kernel, NtStatus, Rule, routine};

type NotifyRoutine = extern "win64" fn(parent: usize, process: usize, created: bool);

#[derive(Default)]
pub(super) struct Hooks {
    notify: Mutex<Notify>,
    notified: Condvar,
    captured_subjects: AtomicUsize,
}

#[derive(Default)]
struct Notify {
    routines: Vec<NotifyRoutine>,
    calls_under_way: usize,
}

impl Hooks {
    pub(super) fn leaks(&self) -> Leaks {
        let held = [
            (
                "a process notification routine",
                self.notify.lock().routines.len(),
            ),
            (
                "a captured subject context",
                self.captured_subjects.load(Relaxed),
            ),
        ];
        held.iter()
            .flat_map(|&(what, count)| vec![(Trace::default(), what.into()); count])
            .collect()
    }
}

/// Tells the driver, if it has asked, that a process has started or is ending.
pub(crate) fn notify_process(kernel: &Kernel, pid: u32, created: bool) {
    let hooks = &kernel.core.ntos.processes;
    let mut notify = hooks.notify.lock();
    notify.calls_under_way += 1;
    let routines = notify.routines.clone();
    drop(notify);
    for routine in routines {
        let call = || routine(Caller::default().pid as usize, pid as usize, created);
        kernel.call_driver("ProcessNotify", Irql::PASSIVE, call);
    }
    hooks.notify.lock().calls_under_way -= 1;
    hooks.notified.notify_all();
}

pub(super) extern "win64" fn set_notify_routine(callback: NotifyRoutine, remove: u8) -> NtStatus {
    const NAME: &str = "PsSetCreateProcessNotifyRoutine";
    routine(NAME, Irql::PASSIVE, |kernel| {
        let hooks = &kernel.core.ntos.processes;
        let mut notify = hooks.notify.lock();
        match notify
            .routines
            .iter()
            .position(|&known| std::ptr::fn_addr_eq(known, callback))
        {
            Some(index) if remove != 0 => {
                notify.routines.remove(index);
                let busy = |notify: &mut Notify| notify.calls_under_way > 0;
                drop(kernel.wait("a process notification", &hooks.notified, notify, busy));
            }
            None if remove != 0 => return NtStatus::PROCEDURE_NOT_FOUND,
            None if !kernel.should_fail(NAME) => notify.routines.push(callback),
            _ => return NtStatus::INVALID_PARAMETER,
        }
        NtStatus::SUCCESS
    })
}

pub(super) extern "win64" fn current_id() -> usize {
    routine("PsGetCurrentProcessId", Irql::HIGH, |_| {
        Thread::with(|thread| thread.caller.get().pid as usize)
    })
}

/// `SECURITY_SUBJECT_CONTEXT`
#[repr(C)]
pub(super) struct Subject {
    client_token: usize,
    impersonation_level: u32,
    primary_token: usize,
    process_audit_id: usize,
}

/// Tokens are opaque: kernel addresses at which nothing is mapped.
const STANDARD_TOKEN: usize = 0xFFFF_B000_0000_0000;
const ADMINISTRATOR_TOKEN: usize = 0xFFFF_B000_0000_1000;

fn address_of(token: Token) -> usize {
    if token.administrator {
        ADMINISTRATOR_TOKEN
    } else {
        STANDARD_TOKEN
    }
}

fn token_at(address: usize) -> Checked<Token> {
    match address {
        STANDARD_TOKEN | ADMINISTRATOR_TOKEN => Ok(Token {
            administrator: address != STANDARD_TOKEN,
        }),
        _ => Err(Stop(
            Rule::InvalidArgument,
            format!("{address:#x} is not a captured token"),
        )),
    }
}

pub(super) extern "win64" fn capture_subject(subject: Ptr<Subject>) {
    const IDENTIFICATION: u32 = 1;
    const IMPERSONATION: u32 = 2;
    export("SeCaptureSubjectContext", Irql::PASSIVE, |kernel| {
        let caller = Thread::with(|thread| thread.caller.get());
        let (client_token, impersonation_level) = caller.impersonation.map_or((0, 0), |client| {
            let level = if client.identify_only {
                IDENTIFICATION
            } else {
                IMPERSONATION
            };
            (
                address_of(Token {
                    administrator: client.administrator,
                }),
                level,
            )
        });
        kernel
            .core
            .ntos
            .processes
            .captured_subjects
            .fetch_add(1, Relaxed);
        let (primary_token, process_audit_id) = (address_of(caller.token), caller.pid as usize);
        subject.write(Subject {
            client_token,
            impersonation_level,
            primary_token,
            process_audit_id,
        })
    })
}

/// Tokens never change here, so their lock is only the critical region that goes with it.
pub(super) extern "win64" fn lock_subject(subject: Ptr<Subject>) {
    export("SeLockSubjectContext", Irql::PASSIVE, |_| {
        Thread::with(|thread| thread.critical_regions.update(|depth| depth + 1));
        token_at(subject.read()?.primary_token).map(drop)
    })
}

pub(super) extern "win64" fn unlock_subject(subject: Ptr<Subject>) {
    export("SeUnlockSubjectContext", Irql::PASSIVE, |kernel| {
        super::locks::leave_region(kernel);
        token_at(subject.read()?.primary_token).map(drop)
    })
}

pub(super) extern "win64" fn release_subject(subject: Ptr<Subject>) {
    export("SeReleaseSubjectContext", Irql::PASSIVE, |kernel| {
        token_at(subject.read()?.primary_token)?;
        kernel
            .core
            .ntos
            .processes
            .captured_subjects
            .fetch_sub(1, Relaxed);
        subject.update(|subject| (subject.client_token, subject.primary_token) = (0, 0))
    })
}

pub(super) extern "win64" fn token_is_admin(token: usize) -> bool {
    export("SeTokenIsAdmin", Irql::PASSIVE, |_| {
        Ok(token_at(token)?.administrator)
    })
}
