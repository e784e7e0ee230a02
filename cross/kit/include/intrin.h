/* The few intrinsics that the DDK headers use, without the compiler's tree of SIMD headers. */
#pragma once
#include <_mingw.h>

/* wdm.h defines these two itself. */
#define __INTRINSIC_DEFINED_InterlockedBitTestAndSet
#define __INTRINSIC_DEFINED_InterlockedBitTestAndReset
#include <psdk_inc/intrin-impl.h>

unsigned __int64 __readcr8(void);
void __writecr8(unsigned __int64);
unsigned __int64 __umulh(unsigned __int64, unsigned __int64);
