/* MmProbeAndLockPages reports failure with an exception, which Rust cannot catch. */
#include <ntddk.h>

NTSTATUS winmad_probe_and_lock(PMDL mdl, KPROCESSOR_MODE mode, LOCK_OPERATION operation)
{
    __try {
        MmProbeAndLockPages(mdl, mode, operation);
        return STATUS_SUCCESS;
    } __except (1 /* EXCEPTION_EXECUTE_HANDLER */) {
        return (NTSTATUS)_exception_code();
    }
}
