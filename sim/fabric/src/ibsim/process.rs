//! The `ibsim` process and its console.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::os::fd::AsRawFd;
use std::os::unix::process::CommandExt;
use std::process::{self, Child, ChildStdin, ChildStdout, Command, Stdio};
use std::sync::Mutex;
use std::thread::{self, JoinHandle};

use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Signal, set_parent_process_death_signal};

use super::IbsimError;

const PROMPT: &[u8] = b"sim> ";

/// A running ibsim, which ends with this value or with the thread that started it.
pub struct Process {
    /// What the names of its sockets start with.
    pub socket_name: String,
    child: Child,
    console: Mutex<(ChildStdin, BufReader<ChildStdout>)>,
}

impl Process {
    /// Returns once ibsim takes clients.
    pub fn start(netfile: &str, options: &[String]) -> Result<Self, IbsimError> {
        // The file lives in memory, so no exit can leave it behind.
        let mut file =
            File::from(memfd_create("topology", MemfdFlags::CLOEXEC).map_err(io::Error::from)?);
        file.write_all(netfile.as_bytes())?;
        let socket_name = format!(
            "winmad-{}-{:016x}",
            process::id(),
            winmad_sim_sched::random()
        );

        let mut command = Command::new("ibsim");
        command.arg("-s").args(options).arg(format!(
            "/proc/{}/fd/{}",
            process::id(),
            file.as_raw_fd()
        ));
        command
            .env("IBSIM_SOCKNAME", &socket_name)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        // Out of the terminal's reach, it outlives Ctrl-C for as long as the driver needs a wire.
        command.process_group(0);
        // SAFETY: the closure makes one system call, which neither allocates nor locks.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        let mut child = command.spawn().map_err(|error| match error.kind() {
            io::ErrorKind::NotFound => IbsimError::NotInstalled,
            _ => error.into(),
        })?;

        let (Some(stdin), Some(stdout), Some(stderr)) =
            (child.stdin.take(), child.stdout.take(), child.stderr.take())
        else {
            unreachable!("all three streams are piped");
        };
        let complaint = keep_last_line(stderr)?;
        let process = Self {
            socket_name,
            child,
            console: Mutex::new((stdin, BufReader::new(stdout))),
        };
        // The first prompt comes before the sockets are bound, and the second after.
        if process
            .exchange(None)
            .and_then(|_| process.console(""))
            .is_err()
        {
            drop(process);
            return Err(IbsimError::Refused(complaint.join().unwrap_or_default()));
        }
        Ok(process)
    }

    /// Runs one command and returns what it printed.
    pub fn console(&self, line: &str) -> io::Result<String> {
        self.exchange(Some(line))
    }

    fn exchange(&self, line: Option<&str>) -> io::Result<String> {
        let (stdin, stdout) = &mut *self.console.lock().expect("no holder panics");
        if let Some(line) = line {
            stdin.write_all(format!("{line}\n").as_bytes())?;
        }
        let mut output = Vec::new();
        loop {
            if stdout.read_until(b' ', &mut output)? == 0 {
                return Err(io::Error::new(
                    io::ErrorKind::UnexpectedEof,
                    "it has exited",
                ));
            }
            if let Some(text) = output.strip_suffix(PROMPT) {
                return Ok(String::from_utf8_lossy(text).into());
            }
        }
    }
}

/// ibsim warns of every packet that it cannot route. Only its dying words matter.
fn keep_last_line(stream: impl io::Read + Send + 'static) -> io::Result<JoinHandle<String>> {
    thread::Builder::new()
        .name("ibsim-stderr".into())
        .spawn(|| {
            let last = BufReader::new(stream)
                .split(b'\n')
                .map_while(Result::ok)
                .last();
            String::from_utf8_lossy(&last.unwrap_or_default()).into()
        })
}

impl Drop for Process {
    fn drop(&mut self) {
        // These fail only if it has gone already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
