//! Holds a `winmad-sim` open while a test, a search or a benchmark runs programs against it.

#![forbid(unsafe_code)]

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use winmad_cross::process::Run;

/// Only a hang takes this long.
pub const PATIENCE: Duration = Duration::from_secs(180);
const LONGEST_PAUSE: Duration = Duration::from_millis(50);

/// A running machine. Its command reads a pipe, and ends when this closes it.
pub struct Simulator {
    process: Child,
    /// What the simulator gives its command, by which a program is on the machine.
    environment: BTreeMap<OsString, OsString>,
    folder: TempDir,
}

impl Simulator {
    /// Starts `command`, which is `winmad-sim` and its options, and waits for the machine.
    pub fn boot(command: &mut Command) -> Result<Self> {
        Self::boot_in(TempDir::new()?, command)
    }

    /// The same, on the fabric that `topology` describes.
    pub fn on_subnet(command: &mut Command, topology: &impl ToString) -> Result<Self> {
        let folder = TempDir::new()?;
        let file = folder.path().join("fabric.topo");
        fs::write(&file, topology.to_string())?;
        Self::boot_in(folder, command.arg("--topology").arg(file))
    }

    fn boot_in(folder: TempDir, command: &mut Command) -> Result<Self> {
        command.args(["--", "sh", "-c", r"env -0; printf '\0'; exec cat"]);
        // Cargo's own path would find the drop-in library for the simulator.
        command.env_remove("LD_LIBRARY_PATH");
        let process = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut process = process.with_context(|| format!("cannot run {command:?}"))?;
        let entries = BufReader::new(process.stdout.as_mut().expect("it is piped")).split(0);
        let environment = entries.map_while(|entry| variable(&entry.ok()?)).collect();
        let simulator = Self {
            process,
            environment,
            folder,
        };
        ensure!(
            !simulator.environment.is_empty(),
            "the machine did not boot"
        );
        Ok(simulator)
    }

    /// The simulator's own process id.
    pub fn id(&self) -> u32 {
        self.process.id()
    }

    /// Where clients connect.
    pub fn socket(&self) -> &Path {
        self.environment[OsStr::new("WINMAD_SIM")].as_ref()
    }

    /// Where programs run. It goes with the machine.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// A program that will run on the machine.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command.envs(&self.environment).current_dir(&self.folder);
        command.stdin(Stdio::null());
        command
    }

    /// Runs `winmad-sim event`, and gives what it printed.
    pub fn event(&self, words: &str) -> Result<String> {
        self.command("winmad-sim")
            .arg("event")
            .args(words.split(' '))
            .read()
    }

    /// One of the figures of `winmad-sim event counters`.
    pub fn counter(&self, name: &str) -> Result<u64> {
        number_after(name, &self.event("counters")?)
    }

    /// One of Linux's sizes for the simulator's process, such as `VmRSS`, in bytes.
    pub fn memory(&self, name: &str) -> Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        Ok(number_after(&format!("{name}:"), &status)? << 10)
    }

    /// Unloads the driver. It fails if the verifier has a finding.
    pub fn shut_down(&mut self) -> Result<()> {
        let status = self.process.wait()?;
        ensure!(status.success(), "winmad-sim ended with {status}");
        Ok(())
    }
}

impl Drop for Simulator {
    /// Whoever cares for the outcome has asked for it.
    fn drop(&mut self) {
        let _ = self.shut_down();
    }
}

/// A test's machine. Dropping it unloads the driver, and fails the test after a finding.
pub struct Verified(pub Simulator);

impl std::ops::Deref for Verified {
    type Target = Simulator;

    fn deref(&self) -> &Simulator {
        &self.0
    }
}

impl Drop for Verified {
    fn drop(&mut self) {
        if !thread::panicking() {
            self.0
                .shut_down()
                .expect("the driver should unload cleanly");
        }
    }
}

/// Waits for something that no message announces.
pub fn try_wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !holds()? {
        ensure!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep((start.elapsed() / 8).clamp(Duration::from_millis(1), LONGEST_PAUSE));
    }
    Ok(())
}

/// [`try_wait_until`], for a test.
#[track_caller]
pub fn wait_until(what: &str, mut holds: impl FnMut() -> bool) {
    try_wait_until(what, || Ok(holds())).unwrap();
}

/// `command`'s program and arguments, with no signal ignored even if the tests run under `nohup`.
pub fn with_default_signals(command: &Command) -> Command {
    let mut wrapper = Command::new("env");
    wrapper.arg("--default-signal").arg(command.get_program());
    wrapper.args(command.get_args()).stdin(Stdio::null());
    wrapper
}

/// The living processes that were started with this in their environment. It asks each thread,
/// since a process whose first thread has ended looks dead while the others run on.
pub fn processes_with(name: &str, value: impl AsRef<OsStr>) -> usize {
    let setting = [name.as_bytes(), b"=", value.as_ref().as_bytes()].concat();
    let has_setting = |thread: fs::DirEntry| {
        let environment = fs::read(thread.path().join("environ")).unwrap_or_default();
        environment
            .split(|&byte| byte == 0)
            .any(|entry| entry == setting)
    };
    fs::read_dir("/proc")
        .expect("/proc should be mounted")
        .filter_map(|process| fs::read_dir(process.ok()?.path().join("task")).ok())
        .filter_map(|threads| threads.flatten().any(has_setting).then_some(()))
        .count()
}

fn variable(entry: &[u8]) -> Option<(OsString, OsString)> {
    let (name, value) = entry.split_at(entry.iter().position(|&byte| byte == b'=')?);
    Some((
        OsStr::from_bytes(name).into(),
        OsStr::from_bytes(&value[1..]).into(),
    ))
}

fn number_after(label: &str, text: &str) -> Result<u64> {
    let mut words = text.split_whitespace().skip_while(|&word| word != label);
    let word = words.nth(1);
    Ok(word
        .with_context(|| format!("there is no {label} in {text}"))?
        .parse()?)
}
