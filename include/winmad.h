/*
 * winmad.dll: the WinMad driver behind a COM-style interface, for C and C++.
 * Link with winmad.lib. SPDX-License-Identifier: MIT OR Apache-2.0
 */
#ifndef WINMAD_H
#define WINMAD_H

#include <windows.h>
#include <unknwn.h>

/* Integers in network order. */
typedef UINT16 NET16;
typedef UINT32 NET32;
typedef UINT64 NET64;

typedef struct _WM_REGISTER {
    NET64 Guid; /* the adapter's node GUID */
    NET32 Qpn;  /* 0 or 1 */
    UINT8 Port; /* from 1 */
    UINT8 Class;
    UINT8 Version;
    UINT8 Reserved[6];
    UINT8 Oui[3];      /* if not zero, filters the requests of classes 0x30 to 0x4F */
    UINT8 Methods[16]; /* bit m & 7 of byte m >> 3 claims method m; none: responses only */
} WM_REGISTER;

/* The peer: the destination of a send, the source of a received MAD. */
typedef struct _WM_MAD_AV {
    NET32 Qpn;
    NET32 Qkey;
    NET32 VersionClassFlow; /* the GRH's first word */
    UINT16 PkeyIndex;
    UINT8 HopLimit;
    UINT8 GidIndex;
    UINT8 Gid[16];
    UINT16 Reserved;
    NET16 Lid;
    UINT8 ServiceLevel;
    UINT8 PathBits;
    UINT8 StaticRate; /* ignored */
    UINT8 GrhValid;
} WM_MAD_AV;

/* The same as libibumad has it, which Send accepts too. */
typedef struct _WM_UMAD_AV {
    NET32 Qpn;
    NET32 Qkey;
    UINT32 FlowLabel;
    UINT16 PkeyIndex;
    UINT8 HopLimit;
    UINT8 GidIndex;
    UINT8 Gid[16];
    UINT8 TrafficClass;
    UINT8 ReservedGrh;
    NET16 Lid;
    UINT8 ServiceLevel;
    UINT8 PathBits;
    UINT8 StaticRate;
    UINT8 GrhValid;
} WM_UMAD_AV;

#define WM_SUCCESS 0
#define WM_TIMEOUT 138 /* the record is a send that failed */

#ifdef _MSC_VER
#pragma warning(push)
#pragma warning(disable : 4200 4201)
#endif
typedef struct _WM_MAD {
    UINT64 Id;
    union {
        WM_MAD_AV Address;
        WM_UMAD_AV UmadAddress;
    };
    UINT32 Status;
    UINT32 Timeout; /* milliseconds for each attempt; above 0, a response is expected */
    UINT32 Retries;
    UINT32 Length; /* of Data */
    UINT8 Data[0];
} WM_MAD;
#ifdef _MSC_VER
#pragma warning(pop)
#endif

/* What GetOverlappedResult and a blocking Receive return, besides 0 and other NTSTATUS values. */
#define WM_PENDING ((HRESULT)0x00000103L)
#define WM_MORE_ENTRIES ((HRESULT)0x00000105L) /* only the header fitted; the record stays first */
#define WM_CANCELLED ((HRESULT)0xC0000120L)

/* What Send and Receive usually return when given an OVERLAPPED. */
#define WM_IO_PENDING HRESULT_FROM_WIN32(ERROR_IO_PENDING)

static const IID IID_IWMProvider = {
    0x66094220, 0xA6C0, 0x4206, {0xB6, 0x20, 0x1D, 0x76, 0x6D, 0xB2, 0xDE, 0x63}};

/* One handle on the driver, for any number of threads. The last Release closes it. */
#undef INTERFACE
#define INTERFACE IWMProvider
DECLARE_INTERFACE_(IWMProvider, IUnknown) {
    STDMETHOD(QueryInterface)(THIS_ REFIID riid, LPVOID *object) PURE;
    STDMETHOD_(ULONG, AddRef)(THIS) PURE;
    STDMETHOD_(ULONG, Release)(THIS) PURE;

    /* Ends every Receive issued so far, by any thread, with WM_CANCELLED. */
    STDMETHOD(CancelOverlappedRequests)(THIS) PURE;
    /* Returns the request's NTSTATUS. */
    STDMETHOD(GetOverlappedResult)(THIS_ OVERLAPPED *overlapped, DWORD *bytes, BOOL wait) PURE;
    /* For a completion port, or the ioctls of wm_ioctl.h. Do not close it. */
    STDMETHOD_(HANDLE, GetFileHandle)(THIS) PURE;

    STDMETHOD(Register)(THIS_ WM_REGISTER *registration, UINT64 *id) PURE;
    STDMETHOD(Deregister)(THIS_ UINT64 id) PURE;

    /* With a null OVERLAPPED these wait, and return the request's NTSTATUS. */
    STDMETHOD(Send)(THIS_ WM_MAD *mad, OVERLAPPED *overlapped) PURE;
    STDMETHOD(Receive)(THIS_ WM_MAD *mad, SIZE_T size, OVERLAPPED *overlapped) PURE;
};
#undef INTERFACE

/*
 * Opens a handle, given IID_IWMProvider. The export has Microsoft's C++ name, which GCC and Clang
 * must be told, and which Microsoft's C compiler reaches only through GetProcAddress.
 */
#define WM_GET_OBJECT_EXPORT "?WmGetObject@@YAJAEBU_GUID@@PEAPEAX@Z"
#if defined(__cplusplus) && defined(_MSC_VER)
HRESULT WmGetObject(REFIID riid, LPVOID *object);
#elif defined(__clang__)
HRESULT WmGetObject(REFIID riid, LPVOID *object) __asm__(WM_GET_OBJECT_EXPORT);
#elif defined(__GNUC__)
HRESULT WmGetObject(REFIID riid, LPVOID *object) __asm__("\"" WM_GET_OBJECT_EXPORT "\"");
#endif

#endif
