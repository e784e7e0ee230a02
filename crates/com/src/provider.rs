//! The `IWMProvider` object.

use std::{
    ffi::c_void,
    ptr::{self, null_mut},
    sync::atomic::{AtomicU32, AtomicUsize, Ordering},
};

use windows_sys::{
    Win32::{
        Foundation::{E_INVALIDARG, E_NOINTERFACE, E_POINTER, HANDLE, S_OK},
        Storage::FileSystem::{ReadFile, WriteFile},
        System::IO::{GetOverlappedResult, OVERLAPPED},
    },
    core::{BOOL, GUID, HRESULT, IID_IUnknown},
};
use winmad_abi::{
    ioctl,
    record::{HEADER_SIZE, Header},
    register::Registration,
};

use crate::file::{self, File};

pub const IID: GUID = GUID::from_u128(0x66094220_A6C0_4206_B620_1D766DB2DE63);

static ALIVE: AtomicUsize = AtomicUsize::new(0);

type RegistrationBytes = [u8; size_of::<Registration>()];

#[repr(C)]
pub struct Provider {
    table: &'static Table,
    references: AtomicU32,
    file: File,
}

#[repr(C)]
struct Table {
    query_interface: extern "system" fn(&Provider, &GUID, Option<&mut *mut c_void>) -> HRESULT,
    add_ref: extern "system" fn(&Provider) -> u32,
    release: unsafe extern "system" fn(*mut Provider) -> u32,
    cancel_overlapped_requests: extern "system" fn(&Provider) -> HRESULT,
    get_overlapped_result:
        unsafe extern "system" fn(&Provider, *mut OVERLAPPED, Option<&mut u32>, BOOL) -> HRESULT,
    get_file_handle: extern "system" fn(&Provider) -> HANDLE,
    register:
        extern "system" fn(&Provider, Option<&RegistrationBytes>, Option<&mut u64>) -> HRESULT,
    deregister: extern "system" fn(&Provider, u64) -> HRESULT,
    send: unsafe extern "system" fn(&Provider, *const Header, *mut OVERLAPPED) -> HRESULT,
    receive: unsafe extern "system" fn(&Provider, *mut Header, usize, *mut OVERLAPPED) -> HRESULT,
}

static TABLE: Table = Table {
    query_interface: Provider::query_interface,
    add_ref: Provider::add_ref,
    release: Provider::release,
    cancel_overlapped_requests: Provider::cancel_overlapped_requests,
    get_overlapped_result: Provider::get_overlapped_result,
    get_file_handle: Provider::get_file_handle,
    register: Provider::register,
    deregister: Provider::deregister,
    send: Provider::send,
    receive: Provider::receive,
};

pub fn any_alive() -> bool {
    ALIVE.load(Ordering::Acquire) != 0
}

pub fn same_interface(a: &GUID, b: &GUID) -> bool {
    (a.data1, a.data2, a.data3, a.data4) == (b.data1, b.data2, b.data3, b.data4)
}

impl Provider {
    /// An interface pointer that holds one reference.
    pub fn create(file: File) -> *mut c_void {
        ALIVE.fetch_add(1, Ordering::Relaxed);
        let provider = Self {
            table: &TABLE,
            references: AtomicU32::new(1),
            file,
        };
        Box::into_raw(Box::new(provider)).cast()
    }

    extern "system" fn query_interface(
        &self,
        interface: &GUID,
        object: Option<&mut *mut c_void>,
    ) -> HRESULT {
        let Some(object) = object else {
            return E_POINTER;
        };
        if !same_interface(interface, &IID) && !same_interface(interface, &IID_IUnknown) {
            *object = null_mut();
            return E_NOINTERFACE;
        }
        self.add_ref();
        *object = ptr::from_ref(self).cast_mut().cast();
        S_OK
    }

    extern "system" fn add_ref(&self) -> u32 {
        self.references.fetch_add(1, Ordering::Relaxed) + 1
    }

    /// # Safety
    /// The caller gives up a reference that it holds.
    unsafe extern "system" fn release(this: *mut Self) -> u32 {
        // SAFETY: the caller's reference keeps the object alive up to here.
        let left = unsafe { (*this).references.fetch_sub(1, Ordering::AcqRel) } - 1;
        if left == 0 {
            // SAFETY: `create` made the box, and nobody refers to it any more.
            drop(unsafe { Box::from_raw(this) });
            ALIVE.fetch_sub(1, Ordering::Release);
        }
        left
    }

    extern "system" fn cancel_overlapped_requests(&self) -> HRESULT {
        self.file.control(ioctl::CANCEL, &[], &mut [])
    }

    /// # Safety
    /// `overlapped` is null, or was given to a request on this handle.
    unsafe extern "system" fn get_overlapped_result(
        &self,
        overlapped: *mut OVERLAPPED,
        bytes: Option<&mut u32>,
        wait: BOOL,
    ) -> HRESULT {
        let (false, Some(bytes)) = (overlapped.is_null(), bytes) else {
            return E_POINTER;
        };
        // SAFETY: the caller vouches for the structure, whose status Windows may be writing.
        let status = unsafe { AtomicUsize::from_ptr(&raw mut (*overlapped).Internal) };
        // Read first: a request that ends after the call below would have no byte count.
        let before = status.load(Ordering::Acquire);
        // SAFETY: as above, and the handle is open.
        unsafe { GetOverlappedResult(self.file.handle(), overlapped, bytes, wait) };
        (if wait != 0 {
            status.load(Ordering::Acquire)
        } else {
            before
        }) as HRESULT
    }

    extern "system" fn get_file_handle(&self) -> HANDLE {
        self.file.handle()
    }

    extern "system" fn register(
        &self,
        registration: Option<&RegistrationBytes>,
        id: Option<&mut u64>,
    ) -> HRESULT {
        let (Some(registration), Some(id)) = (registration, id) else {
            return E_POINTER;
        };
        let mut output = [0; 8];
        let result = self
            .file
            .control(ioctl::REGISTER, registration, &mut output);
        if result == S_OK {
            *id = u64::from_ne_bytes(output);
        }
        result
    }

    extern "system" fn deregister(&self, id: u64) -> HRESULT {
        self.file
            .control(ioctl::DEREGISTER, &id.to_ne_bytes(), &mut [])
    }

    /// # Safety
    /// `mad` is null, or a header and its data. It and `overlapped` outlive the request.
    unsafe extern "system" fn send(
        &self,
        mad: *const Header,
        overlapped: *mut OVERLAPPED,
    ) -> HRESULT {
        if mad.is_null() {
            return E_POINTER;
        }
        // SAFETY: there is a header, though C callers often keep it in an array of bytes.
        let length = unsafe { mad.read_unaligned() }.length;
        let Some(size) = length.checked_add(HEADER_SIZE as u32) else {
            return E_INVALIDARG;
        };
        // SAFETY: the caller vouches for the buffer and the structure.
        file::transfer(overlapped, |overlapped| unsafe {
            WriteFile(self.file.handle(), mad.cast(), size, null_mut(), overlapped)
        })
    }

    /// # Safety
    /// `mad` is null, or has room for `size` bytes. It and `overlapped` outlive the request.
    unsafe extern "system" fn receive(
        &self,
        mad: *mut Header,
        size: usize,
        overlapped: *mut OVERLAPPED,
    ) -> HRESULT {
        if mad.is_null() {
            return E_POINTER;
        }
        let size = u32::try_from(size).unwrap_or(u32::MAX);
        // SAFETY: the caller vouches for the buffer and the structure.
        file::transfer(overlapped, |overlapped| unsafe {
            ReadFile(self.file.handle(), mad.cast(), size, null_mut(), overlapped)
        })
    }
}
