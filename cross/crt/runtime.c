/* What Rust's standard library expects of Microsoft's static runtime. ucrtbase.dll has the rest. */

#define IN_SECTION(name) __attribute__((section(name), used))
#define DLL_PROCESS_ATTACH 1

typedef void (*Function)(void);

/* The linker sorts sections by the part after the $, so each pair brackets a table. */
IN_SECTION(".CRT$XCA") static const Function initializers_start = 0;
IN_SECTION(".CRT$XCZ") static const Function initializers_end = 0;
IN_SECTION(".CRT$XLA") static const Function tls_callbacks_start = 0;
IN_SECTION(".CRT$XLZ") static const Function tls_callbacks_end = 0;
IN_SECTION(".tls") char _tls_start = 0;
IN_SECTION(".tls$ZZZ") char _tls_end = 0;

unsigned long _tls_index;

/* IMAGE_TLS_DIRECTORY64, which the linker finds by this name. */
const struct {
    const void *start, *end, *index, *callbacks;
    unsigned zero_fill, characteristics;
} _tls_used = {&_tls_start, &_tls_end, &_tls_index, &tls_callbacks_start + 1, 0, 0};

/* Named by any code that uses floating point, and by a panic's type. Neither is ever read. */
int _fltused;
const void *type_info_vtable[1] __asm__("??_7type_info@@6B@");

void run_initializers(void) {
    /* volatile, as C does not know that the two ends belong to one array. */
    for (const Function *volatile next = &initializers_start; next < &initializers_end; next++)
        if (*next)
            (*next)();
}

int _DllMainCRTStartup(void *module, unsigned reason, void *reserved) {
    if (reason == DLL_PROCESS_ATTACH)
        run_initializers();
    return 1;
}
