/* Lets mingw-w64's DDK headers stand in for the WDK's, and adds what they lack. */
#pragma once

#define NTDDI_VERSION 0x0A000008 /* Windows 10 2004 */
#define _WIN32_WINNT 0x0A00

/* Without a GCC version, _mingw.h defines __attribute__ away. */
#ifndef __GNUC__
#define __GNUC__ 10
#define __GNUC_MINOR__ 0
#endif

/* mingw-w64 inlines this one, and bindgen skips inlines. The kernel exports it too. */
#define KeGetCurrentIrql InlineKeGetCurrentIrql
#include <ddk/wdm.h>
#include <ddk/ntddk.h>
#include <ddk/ntifs.h>
#undef KeGetCurrentIrql
NTKERNELAPI KIRQL NTAPI KeGetCurrentIrql(void);

/* Newer than mingw-w64's headers. */
#define MdlMappingNoExecute 0x40000000
typedef ULONG64 POOL_FLAGS;
NTKERNELAPI PVOID NTAPI ExAllocatePool2(POOL_FLAGS Flags, SIZE_T NumberOfBytes, ULONG Tag);
NTKERNELAPI VOID NTAPI KeQuerySystemTimePrecise(PLARGE_INTEGER CurrentTime);
