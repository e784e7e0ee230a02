//! The driver knows processes by id, and people know them by name.

use std::fmt;

use serde::Serialize;

use crate::text::Text;

#[derive(Clone, Serialize)]
pub struct Process {
    #[serde(rename = "pid")]
    pub id: u32,
    /// Empty if the process has ended, or may not be looked at.
    #[serde(rename = "process")]
    pub name: Text,
}

impl Process {
    pub fn new(id: u32) -> Self {
        let name = Text::from_field(&name(id).unwrap_or_default());
        Self { id, name }
    }
}

impl fmt::Display for Process {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.is_empty() {
            true => write!(f, "{}", self.id),
            false => write!(f, "{} ({})", self.id, self.name),
        }
    }
}

#[cfg(unix)]
fn name(id: u32) -> Option<Vec<u8>> {
    let mut name = std::fs::read(format!("/proc/{id}/comm")).ok()?;
    name.pop_if(|last| *last == b'\n');
    Some(name)
}

#[cfg(windows)]
fn name(id: u32) -> Option<Vec<u8>> {
    use std::os::windows::io::{AsRawHandle, HandleOrNull, OwnedHandle};

    use windows_sys::Win32::System::Threading::{
        OpenProcess, PROCESS_NAME_WIN32, PROCESS_QUERY_LIMITED_INFORMATION,
        QueryFullProcessImageNameW,
    };

    // SAFETY: `OpenProcess` takes no pointer, and returns null or a handle that is ours to close.
    let process = unsafe {
        HandleOrNull::from_raw_handle(OpenProcess(PROCESS_QUERY_LIMITED_INFORMATION, 0, id))
    };
    let process = OwnedHandle::try_from(process).ok()?;
    let mut path = [0; 1024];
    let mut length = path.len() as u32;
    // SAFETY: The handle is open, and `path` has room for `length` characters.
    let found = unsafe {
        QueryFullProcessImageNameW(
            process.as_raw_handle(),
            PROCESS_NAME_WIN32,
            path.as_mut_ptr(),
            &mut length,
        )
    };
    let path = (found != 0).then(|| String::from_utf16_lossy(&path[..length as usize]))?;
    let name = std::path::Path::new(&path).file_stem()?;
    Some(name.as_encoded_bytes().to_vec())
}
