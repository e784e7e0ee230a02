//! A listening socket that only this user can open, and that no exit can leave behind.
//!
//! The socket is bound in a private folder, which is removed at once. Clients reach it as
//! `/proc/PID/fd/N`, a name that is closed to other users and that ends with the process, even
//! after `SIGKILL`.

use std::fs::{self, Permissions};
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::{env, io, process};

use anyhow::{Context, Result};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::net::sockopt::socket_peercred;
use rustix::process::{Pid, geteuid};

pub struct Socket {
    listener: UnixListener,
    /// Keeps the unlinked socket file reachable.
    file: OwnedFd,
    /// Given up when descriptors run out, so that a connection can be taken and refused.
    spare: Option<OwnedFd>,
}

impl Socket {
    pub fn bind() -> Result<Self> {
        Self::bind_privately().with_context(|| {
            format!(
                "cannot make a socket in {}; set TMPDIR to a writable folder",
                env::temp_dir().display()
            )
        })
    }

    fn bind_privately() -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("winmad-sim-")
            .permissions(Permissions::from_mode(0o700))
            .tempdir()?;
        // Going through a descriptor keeps the name within a socket address, however long TMPDIR is.
        let anchor =
            rustix::fs::open(folder.path(), OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        let path = name_of(anchor.as_fd()).join("socket");
        let listener = UnixListener::bind(&path)?;
        fs::set_permissions(&path, Permissions::from_mode(0o600))?;
        let file = rustix::fs::open(&path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?;
        folder.close()?;
        Ok(Self {
            listener,
            spare: Some(file.try_clone()?),
            file,
        })
    }

    pub fn path(&self) -> PathBuf {
        name_of(self.file.as_fd())
    }

    /// Takes the next connection, with its process. File modes do not stop root, so the user is
    /// checked here too.
    pub fn accept(&mut self) -> io::Result<(UnixStream, Pid)> {
        let (stream, _) = self.listener.accept().inspect_err(|error| {
            if Errno::from_io_error(error) == Some(Errno::MFILE) {
                drop(self.spare.take());
                drop(self.listener.accept());
                self.spare = self.file.try_clone().ok();
            }
        })?;
        let peer = socket_peercred(&stream)?;
        if peer.uid != geteuid() {
            return Err(io::Error::new(
                io::ErrorKind::PermissionDenied,
                "it belongs to another user",
            ));
        }
        Ok((stream, peer.pid))
    }
}

impl AsFd for Socket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

fn name_of(descriptor: BorrowedFd<'_>) -> PathBuf {
    format!("/proc/{}/fd/{}", process::id(), descriptor.as_raw_fd()).into()
}
