//! A private folder that goes when this process does, however that happens.

use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{fs, io};

/// A shell removes the folder once its input, a pipe from here, has closed.
pub struct Scratch {
    pub path: PathBuf,
    janitor: Child,
}

impl Scratch {
    pub fn new(prefix: &str) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix(prefix)
            .permissions(fs::Permissions::from_mode(0o700))
            .tempdir()?;
        let mut janitor = Command::new("/bin/sh");
        janitor
            .args([
                "-c",
                r#"trap '' HUP INT TERM; read -r _; exec rm -rf -- "$0""#,
            ])
            .arg(folder.path());
        let janitor = janitor
            .stdin(Stdio::piped())
            .stdout(Stdio::null())
            .process_group(0)
            .spawn()?;
        Ok(Self {
            path: folder.keep(),
            janitor,
        })
    }
}

impl Drop for Scratch {
    fn drop(&mut self) {
        // Waiting closes the pipe first.
        let _ = self.janitor.wait();
    }
}
