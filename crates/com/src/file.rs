//! An overlapped handle on the driver, with results in the forms that `IWMProvider` returns.

use std::{
    fs::{self, OpenOptions},
    io,
    os::windows::{
        fs::OpenOptionsExt,
        io::{AsRawHandle, HandleOrNull, OwnedHandle},
    },
    ptr::{null, null_mut},
};

use windows_sys::{
    Win32::{
        Foundation::{
            E_FAIL, ERROR_IO_PENDING, GetLastError, HANDLE, NTSTATUS, RtlNtStatusToDosError, S_OK,
            STATUS_PENDING,
        },
        Storage::FileSystem::FILE_FLAG_OVERLAPPED,
        System::{
            IO::{DeviceIoControl, OVERLAPPED},
            Threading::{CreateEventW, INFINITE, WaitForSingleObject},
        },
    },
    core::{BOOL, HRESULT},
};

pub struct File(fs::File);

impl File {
    pub fn open() -> Result<Self, HRESULT> {
        let mut options = OpenOptions::new();
        options
            .read(true)
            .write(true)
            .custom_flags(FILE_FLAG_OVERLAPPED);
        let failure = |error: io::Error| {
            error
                .raw_os_error()
                .map_or(E_FAIL, |code| from_win32(code as u32))
        };
        options
            .open(winmad_abi::DEVICE_PATH)
            .map(Self)
            .map_err(failure)
    }

    pub fn handle(&self) -> HANDLE {
        self.0.as_raw_handle()
    }

    /// Issues an ioctl and waits for it. Gives `S_OK` or a Win32 error.
    pub fn control(&self, code: u32, input: &[u8], output: &mut [u8]) -> HRESULT {
        // SAFETY: both buffers are as long as stated, and `blocking` outlasts the request.
        let status = blocking(|overlapped| unsafe {
            DeviceIoControl(
                self.handle(),
                code,
                input.as_ptr().cast(),
                input.len() as u32,
                output.as_mut_ptr().cast(),
                output.len() as u32,
                null_mut(),
                overlapped,
            )
        });
        match status {
            Ok(0..) => S_OK,
            // SAFETY: a pure function.
            Ok(failure) => from_win32(unsafe { RtlNtStatusToDosError(failure) }),
            Err(error) => error,
        }
    }
}

/// Issues a read or a write. With the caller's `OVERLAPPED` it gives `S_OK` or a Win32 error,
/// usually "pending". With none it waits, and gives the driver's own status.
pub fn transfer(
    overlapped: *mut OVERLAPPED,
    issue: impl FnOnce(*mut OVERLAPPED) -> BOOL,
) -> HRESULT {
    if overlapped.is_null() {
        blocking(issue).unwrap_or_else(|error| error)
    } else if issue(overlapped) != 0 {
        S_OK
    } else {
        last_error()
    }
}

/// Issues a request and waits for its status. An error means that it never reached the driver.
///
/// Each call has its own event, so one thread's wait never holds up another's.
fn blocking(issue: impl FnOnce(*mut OVERLAPPED) -> BOOL) -> Result<NTSTATUS, HRESULT> {
    // SAFETY: the result is null, or a new handle that nothing else owns.
    let event = unsafe { HandleOrNull::from_raw_handle(CreateEventW(null(), 1, 0, null())) };
    let event = OwnedHandle::try_from(event).map_err(|_| last_error())?;
    let mut overlapped = OVERLAPPED {
        // The low bit keeps this request out of a completion port that the caller has attached.
        hEvent: event.as_raw_handle().map_addr(|handle| handle | 1),
        Internal: STATUS_PENDING as usize,
        ..Default::default()
    };
    let overlapped = &raw mut overlapped;
    if issue(overlapped) == 0 {
        let error = last_error();
        if error != from_win32(ERROR_IO_PENDING) {
            return Err(error);
        }
        // SAFETY: the event is open.
        unsafe { WaitForSingleObject(event.as_raw_handle(), INFINITE) };
    }
    // SAFETY: the request has ended, so the structure is ours again.
    Ok(unsafe { (*overlapped).Internal } as NTSTATUS)
}

fn last_error() -> HRESULT {
    // SAFETY: it only reads a value of this thread.
    from_win32(unsafe { GetLastError() })
}

const fn from_win32(error: u32) -> HRESULT {
    (0x8007_0000 | error & 0xFFFF) as HRESULT
}
