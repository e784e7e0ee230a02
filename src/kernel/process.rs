//! Who is calling, and when a process ends.

use super::framework::check;
use wdk_sys::{_SECURITY_IMPERSONATION_LEVEL, BOOLEAN, HANDLE, SECURITY_SUBJECT_CONTEXT, ntddk};
use winmad_abi::NtStatus;

#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct ProcessId(pub u32);

impl ProcessId {
    pub fn current() -> Self {
        // SAFETY: it has no requirements.
        Self(unsafe { ntddk::PsGetCurrentProcessId() } as usize as u32)
    }
}

/// Whether the calling thread acts for an administrator or for SYSTEM. Needs passive level.
pub fn caller_is_administrator() -> bool {
    let mut subject = SECURITY_SUBJECT_CONTEXT::default();
    // SAFETY: the context is a local, and is released below.
    unsafe {
        ntddk::SeCaptureSubjectContext(&raw mut subject);
        ntddk::SeLockSubjectContext(&raw mut subject);
    }
    let token = if subject.ClientToken.is_null() {
        Some(subject.PrimaryToken)
    } else {
        // Anyone can get a token that merely identifies an administrator.
        (subject.ImpersonationLevel >= _SECURITY_IMPERSONATION_LEVEL::SecurityImpersonation)
            .then_some(subject.ClientToken)
    };
    // SAFETY: the locked context holds the token.
    let administrator = token.is_some_and(|token| unsafe { ntddk::SeTokenIsAdmin(token) } != 0);
    // SAFETY: the context was captured and locked above.
    unsafe {
        ntddk::SeUnlockSubjectContext(&raw mut subject);
        ntddk::SeReleaseSubjectContext(&raw mut subject);
    }
    administrator
}

pub trait ExitHandler {
    /// Runs at passive level, on the process's last thread, before its address space goes.
    fn process_exiting(process: ProcessId);
}

/// While this lives, a handler hears of every exit. Making and dropping it need passive level.
pub struct ExitWatch(unsafe extern "C" fn(HANDLE, HANDLE, BOOLEAN));

impl ExitWatch {
    pub fn new<H: ExitHandler>() -> Result<Self, NtStatus> {
        extern "C" fn notify<H: ExitHandler>(_parent: HANDLE, process: HANDLE, created: BOOLEAN) {
            if created == 0 {
                H::process_exiting(ProcessId(process as usize as u32));
            }
        }
        let routine = notify::<H>;
        // SAFETY: `drop` removes the routine.
        check(unsafe { ntddk::PsSetCreateProcessNotifyRoutine(Some(routine), 0) })?;
        Ok(Self(routine))
    }
}

impl Drop for ExitWatch {
    fn drop(&mut self) {
        // SAFETY: the routine is registered, so this succeeds. It waits for calls under way.
        let _ = unsafe { ntddk::PsSetCreateProcessNotifyRoutine(Some(self.0), 1) };
    }
}
