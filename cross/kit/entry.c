/* What WdfDriverEntry.lib does in the WDK: binds the driver to KMDF around its DriverEntry. */
#include <ntddk.h>
#include <wdf.h>

typedef struct {
    ULONG Size;
    const WCHAR *Component;
    struct {
        ULONG Major, Minor, Build;
    } Version;
    ULONG FuncCount;
    const WDFFUNC **FuncTable;
    PVOID Module;
} WDF_BIND_INFO;

DECLSPEC_IMPORT NTSTATUS WdfVersionBind(PDRIVER_OBJECT, PUNICODE_STRING, WDF_BIND_INFO *,
                                        PWDF_DRIVER_GLOBALS *);
DECLSPEC_IMPORT NTSTATUS WdfVersionUnbind(PUNICODE_STRING, WDF_BIND_INFO *, PWDF_DRIVER_GLOBALS);
DRIVER_INITIALIZE DriverEntry;

const WDFFUNC *WdfFunctions;
PWDF_DRIVER_GLOBALS WdfDriverGlobals;

static WDF_BIND_INFO binding = {
    .Size = sizeof binding,
    .Component = L"KmdfLibrary",
    .Version = {1, 15, 0},
    .FuncCount = WdfFunctionTableNumEntries,
    .FuncTable = &WdfFunctions,
};

/* Unbinding needs the service's key, and the kernel's copy dies when the entry point returns. */
static WCHAR service_key_text[260];
static UNICODE_STRING service_key = {0, sizeof service_key_text, service_key_text};

static PDRIVER_UNLOAD framework_unload;

static void unbind(void) {
    WdfVersionUnbind(&service_key, &binding, WdfDriverGlobals);
}

static void unload(PDRIVER_OBJECT driver) {
    if (framework_unload)
        framework_unload(driver);
    unbind();
}

NTSTATUS FxDriverEntry(PDRIVER_OBJECT driver, PUNICODE_STRING registry_path) {
    RtlCopyUnicodeString(&service_key, registry_path);
    NTSTATUS status = WdfVersionBind(driver, &service_key, &binding, &WdfDriverGlobals);
    if (!NT_SUCCESS(status))
        return status;

    status = DriverEntry(driver, registry_path);
    if (!NT_SUCCESS(status)) {
        unbind();
    } else if (WdfDriverGlobals->DisplaceDriverUnload) {
        framework_unload = driver->DriverUnload;
        driver->DriverUnload = unload;
    }
    return status;
}
