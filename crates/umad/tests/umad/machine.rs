//! A `winmad-sim` that stays up while a test runs programs against it.

use std::ffi::OsString;
use std::io::{BufRead, BufReader};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;
use winmad_cross::host::{self, Profile};
use winmad_cross::process::Run;
use winmad_cross::setup;
use winmad_sim_fabric::Topology;

/// How long a test waits for what must happen.
const PATIENCE: Duration = Duration::from_secs(180);

/// The folder of `winmad-sim`, `winmadctl` and the library.
pub fn programs() -> &'static Path {
    static FOLDER: LazyLock<PathBuf> = LazyLock::new(|| {
        setup::require(&[setup::FABRIC]).unwrap();
        host::build(&["winmad-sim", "winmad-cli", "winmad-umad"], Profile::Debug).unwrap()
    });
    &FOLDER
}

/// `winmad-sim` with the shipped image, and with no help from cargo in finding the library.
pub fn winmad_sim() -> Command {
    let mut command = Command::new(programs().join("winmad-sim"));
    command.arg("--driver").arg(winmad_cross::image().unwrap());
    command.env_remove("LD_LIBRARY_PATH").stdin(Stdio::null());
    command
}

#[track_caller]
pub fn wait_until(what: &str, mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < PATIENCE, "waited in vain until {what}");
        thread::sleep(Duration::from_millis(50));
    }
}

/// Dropping it unloads the driver, and fails the test after a finding.
pub struct Machine {
    process: Child,
    environment: Vec<(OsString, OsString)>,
    pub topology: Topology,
    pub folder: TempDir,
}

impl Machine {
    pub fn boot(topology: Topology, options: &str) -> Self {
        let folder = TempDir::new().unwrap();
        let file = folder.path().join("fabric.topo");
        fs::write(&file, topology.to_string()).unwrap();
        let mut command = winmad_sim();
        command
            .arg("--topology")
            .arg(file)
            .args(options.split_whitespace());
        command.args(["--", "sh", "-c", r"env -0; printf '\0'; exec cat"]);
        let mut process = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();

        let entries = BufReader::new(process.stdout.as_mut().unwrap())
            .split(0)
            .map(Result::unwrap);
        let environment: Vec<_> = entries
            .map_while(|mut name| {
                let value = name.split_off(name.iter().position(|&byte| byte == b'=')?);
                Some((
                    OsString::from_vec(name),
                    OsString::from_vec(value[1..].into()),
                ))
            })
            .collect();
        assert!(!environment.is_empty(), "the machine did not boot");
        Self {
            process,
            environment,
            topology,
            folder,
        }
    }

    /// A line of shell that runs on the machine, in its folder, with a time limit.
    pub fn command(&self, line: &str) -> Command {
        let mut command = Command::new("timeout");
        command.args([
            "--kill-after=5",
            &PATIENCE.as_secs().to_string(),
            "sh",
            "-c",
            line,
        ]);
        command
            .envs(self.environment.clone())
            .current_dir(&self.folder)
            .stdin(Stdio::null());
        command
    }

    /// The output of a line that must succeed.
    #[track_caller]
    pub fn run(&self, line: &str) -> String {
        self.command(line)
            .read()
            .unwrap_or_else(|error| panic!("{line}: {error}"))
    }

    /// The output of a line that may fail for now.
    pub fn attempt(&self, line: &str) -> String {
        self.command(line).read().unwrap_or_default()
    }

    #[track_caller]
    pub fn json(&self, line: &str) -> Value {
        serde_json::from_str(&self.run(line)).unwrap()
    }

    /// Starts one program, which ends when the result is dropped.
    pub fn start(&self, line: &str) -> Daemon {
        Daemon(
            self.command(&format!("exec {line}"))
                .stdout(Stdio::null())
                .spawn()
                .unwrap(),
        )
    }

    /// Starts OpenSM on an adapter, polling its peers and its port more often than it would.
    pub fn start_opensm(&self, adapter: usize, priority: u8) -> Daemon {
        let folder = self.folder.path().join(format!("opensm{adapter}"));
        fs::create_dir(&folder).unwrap();
        let settings = format!(
            "sm_priority {priority}\nsweep_interval 1\nsminfo_polling_timeout 500\npolling_retry_number 2\n"
        );
        fs::write(folder.join("conf"), settings).unwrap();
        let (folder, guid) = (
            folder.display(),
            self.run(&format!("ibstat -p ibv_device{adapter}")),
        );
        self.start(&format!("env OSM_CACHE_DIR={folder} OSM_TMP_DIR={folder} opensm -F {folder}/conf -f {folder}/log -g {guid}"))
    }

    /// The number of ports that report themselves active, each asked by a directed route.
    pub fn active_ports(&self) -> usize {
        self.attempt("iblinkinfo --line")
            .matches(" Active/")
            .count()
    }

    pub fn cabled_ports(&self) -> usize {
        self.topology
            .nodes
            .iter()
            .map(|node| node.links.len())
            .sum()
    }

    #[track_caller]
    pub fn wait_until_all_active(&self) {
        wait_until("every port is active", || {
            self.active_ports() == self.cabled_ports()
        });
    }

    /// The fabric as `ibnetdiscover` finds it.
    pub fn discover(&self) -> Topology {
        Topology::parse(self.run("ibnetdiscover").as_bytes()).unwrap()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        let status = self.process.wait().unwrap();
        assert!(
            status.success() || thread::panicking(),
            "winmad-sim ended with {status}"
        );
    }
}

pub struct Daemon(Child);

impl Daemon {
    pub fn is_running(&mut self) -> bool {
        self.0.try_wait().unwrap().is_none()
    }

    /// Asks it to end, and returns whether it did so of its own accord and content.
    pub fn stop(&mut self) -> bool {
        if self.is_running() {
            kill_process(Pid::from_child(&self.0), Signal::TERM).unwrap();
        }
        self.0.wait().unwrap().success()
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        self.stop();
    }
}

/// The LID of a switch, or of a host's first port.
pub fn lid(fabric: &Topology, name: &str) -> u16 {
    let node = &fabric.nodes[fabric.find(name).unwrap()];
    node.lids.base.max(node.links[0].lids.base)
}

/// The value on the diagnostics' line `Name:.....value`.
#[track_caller]
pub fn field<'a>(output: &'a str, name: &str) -> &'a str {
    let value = output
        .lines()
        .find_map(|line| line.trim_start().strip_prefix(name)?.strip_prefix(':'));
    value
        .unwrap_or_else(|| panic!("no {name} in {output}"))
        .trim_start_matches(['.', ' '])
}
