//! A `winmad-sim` that stays up while a test runs programs against it.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use winmad_cross::host::{self, Profile};
use winmad_cross::process::Run;
use winmad_cross::setup;
use winmad_sim_fabric::Topology;
use winmad_sim_harness::{PATIENCE, Simulator, Verified, wait_until};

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

pub struct Machine {
    simulator: Verified,
    pub topology: Topology,
}

impl Machine {
    pub fn boot(topology: Topology, options: &str) -> Self {
        let simulator =
            Simulator::on_subnet(winmad_sim().args(options.split_whitespace()), &topology);
        Self {
            simulator: Verified(simulator.unwrap()),
            topology,
        }
    }

    /// A file in the folder where the programs run.
    pub fn file(&self, name: &str) -> PathBuf {
        self.simulator.folder().join(name)
    }

    /// A line of shell that runs on the machine, with a time limit.
    pub fn command(&self, line: &str) -> Command {
        let mut command = self.simulator.command("timeout");
        command.args(["--kill-after=5", &PATIENCE.as_secs().to_string()]);
        command.args(["sh", "-c", line]);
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
        let folder = self.file(&format!("opensm{adapter}"));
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
