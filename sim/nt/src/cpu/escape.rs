//! A way out of the driver that needs no unwinding, for when the machine has crashed.

use std::arch::{asm, naked_asm};
use std::cell::Cell;

/// The call was abandoned, and whatever its frames owned has leaked.
pub(super) struct Escaped;

#[inline(always)]
pub(super) fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: this only reads a register.
    unsafe { asm!("mov {}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Runs `body`, having stored in `point` what [`escape_to`] needs to abandon it.
pub(super) fn with_escape_point(
    point: &Cell<usize>,
    mut body: &mut dyn FnMut(),
) -> Result<(), Escaped> {
    extern "sysv64" fn run(body: &mut &mut dyn FnMut()) {
        body();
    }

    #[unsafe(naked)]
    extern "sysv64" fn save_and_run(body: &mut &mut dyn FnMut(), point: &Cell<usize>) -> bool {
        naked_asm!(
            "push rbp; push rbx; push r12; push r13; push r14; push r15; push rax",
            "mov [rsi], rsp",
            "call {run}",
            "add rsp, 56",
            "mov eax, 1",
            "ret",
            run = sym run,
        )
    }

    if save_and_run(&mut body, point) {
        Ok(())
    } else {
        Err(Escaped)
    }
}

/// Makes the [`with_escape_point`] that stored `point` return at once.
///
/// # Safety
/// That call must still be running, on this thread.
#[unsafe(naked)]
pub(super) unsafe extern "sysv64" fn escape_to(point: usize) -> ! {
    naked_asm!(
        "mov rsp, rdi",
        "pop rax; pop r15; pop r14; pop r13; pop r12; pop rbx; pop rbp",
        "xor eax, eax",
        "ret",
    )
}
