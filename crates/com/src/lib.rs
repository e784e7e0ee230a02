//! winmad.dll, a drop-in for the library of OFED for Windows. `include/winmad.h` is its contract.
//!
//! Callers bring their own `OVERLAPPED` and may use the handle directly, so this library sits on
//! Win32 rather than on winmad-client.

#![cfg(windows)]

mod file;
mod provider;

use std::{ffi::c_void, ptr::null_mut};

use windows_sys::{
    Win32::Foundation::{E_NOINTERFACE, E_POINTER, S_FALSE, S_OK},
    core::{GUID, HRESULT},
};

use crate::{file::File, provider::Provider};

/// Opens a new handle on the driver, as an `IWMProvider`. The original has C++ linkage.
#[unsafe(export_name = "?WmGetObject@@YAJAEBU_GUID@@PEAPEAX@Z")]
extern "C" fn get_object(interface: &GUID, object: Option<&mut *mut c_void>) -> HRESULT {
    let Some(object) = object else {
        return E_POINTER;
    };
    *object = null_mut();
    if !provider::same_interface(interface, &provider::IID) {
        return E_NOINTERFACE;
    }
    match File::open() {
        Ok(file) => {
            *object = Provider::create(file);
            S_OK
        }
        Err(error) => error,
    }
}

#[unsafe(export_name = "DllCanUnloadNow")]
extern "system" fn can_unload_now() -> HRESULT {
    if provider::any_alive() { S_FALSE } else { S_OK }
}
