//! A `winmad-sim` on the four-host fabric, and the programs that run on it.

use std::ffi::OsStr;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use tempfile::TempDir;
use winmad_sim_machine::fabric::Topology;

const FAR_HOST: &str = "host0003";
/// Only a hang takes this long.
const PATIENCE: Duration = Duration::from_secs(60);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The driver's.
    pub pool_bytes: u64,
    /// The whole simulator's.
    pub resident_bytes: u64,
}

/// Dropping it closes the input of the simulator's command, which ends both.
pub struct Subnet {
    simulator: Child,
    program: PathBuf,
    /// What the simulator gives its command, by which a program is on the machine.
    environment: Vec<(String, String)>,
    topology: Topology,
    folder: TempDir,
    /// KMDF objects with no handle open.
    idle_objects: u64,
}

/// Dropping it kills it.
pub struct OpenSm(Child);

impl Subnet {
    pub fn boot(program: &Path, image: &Path) -> Result<Self> {
        let (folder, topology) = (TempDir::new()?, Topology::small());
        let file = folder.path().join("subnet.topo");
        fs::write(&file, topology.to_string())?;
        let mut command = Command::new(program);
        command
            .arg("--driver")
            .arg(image)
            .arg("--topology")
            .arg(file);
        command.args([
            "--",
            "sh",
            "-c",
            "env | grep -e ^WINMAD_ -e ^LD_LIBRARY_PATH= -e ^PATH=; echo; cat",
        ]);
        let simulator = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut simulator =
            simulator.with_context(|| format!("cannot run {}", program.display()))?;
        let lines = BufReader::new(simulator.stdout.take().expect("it is piped")).lines();
        let environment: Vec<_> = lines
            .map_while(|line| {
                line.ok()?
                    .split_once('=')
                    .map(|(name, value)| (name.into(), value.into()))
            })
            .collect();
        ensure!(!environment.is_empty(), "the simulator did not start");
        let mut subnet = Self {
            simulator,
            program: program.into(),
            environment,
            topology,
            folder,
            idle_objects: 0,
        };
        subnet.idle_objects = subnet.counter("objects")?;
        Ok(subnet)
    }

    /// The simulator fails if the verifier has a finding.
    pub fn shut_down(mut self) -> Result<()> {
        let status = self.simulator.wait()?;
        ensure!(status.success(), "the simulator ended with {status}");
        Ok(())
    }

    pub fn start_opensm(&self) -> Result<OpenSm> {
        let mut command = self.command("opensm");
        command.args([
            "--config",
            "/dev/null",
            "--Pconfig",
            "partitions.conf",
            "--log_file",
            "opensm.log",
            "--erase_log_file",
        ]);
        command.envs(["OSM_CACHE_DIR", "OSM_TMP_DIR"].map(|name| (name, self.folder.path())));
        command
            .stdout(Stdio::null())
            .spawn()
            .map(OpenSm)
            .context("cannot run opensm")
    }

    pub fn set_far_link(&self, up: bool) -> Result<()> {
        self.event(&["fabric", if up { "ReLink" } else { "Unlink" }, FAR_HOST])
            .map(drop)
    }

    pub fn is_all_active(&self) -> Result<bool> {
        let ports = self
            .topology
            .nodes
            .iter()
            .map(|node| node.links.len())
            .sum();
        Ok(self.count("iblinkinfo", &[], "Active/")? == ports)
    }

    pub fn wait_until_all_active(&self) -> Result<()> {
        wait_until("every port is Active", || self.is_all_active())
    }

    pub fn wait_until_far_host_is_forgotten(&self) -> Result<()> {
        let others = self.topology.nodes.len() - 1;
        wait_until("the administrator forgets the host", || {
            Ok(self.count("saquery", &["NR"], "NodeRecord dump")? == others)
        })
    }

    /// For when every program has ended. The machine closes their handles in its own time.
    pub fn idle_usage(&self) -> Result<Usage> {
        wait_until("every handle is closed", || {
            Ok(self.counter("objects")? == self.idle_objects)
        })?;
        self.usage()
    }

    pub fn usage(&self) -> Result<Usage> {
        let mut pool_bytes = u64::MAX;
        wait_until("the driver is at rest", || {
            Ok(std::mem::replace(&mut pool_bytes, self.counter("pool_bytes")?) == pool_bytes)
        })?;
        let status = fs::read_to_string(format!("/proc/{}/status", self.simulator.id()))?;
        Ok(Usage {
            pool_bytes,
            resident_bytes: number_after("VmRSS:", &status)? << 10,
        })
    }

    fn counter(&self, name: &str) -> Result<u64> {
        number_after(name, &self.event(&["counters"])?)
    }

    fn event(&self, words: &[&str]) -> Result<String> {
        let output = self
            .command(&self.program)
            .arg("event")
            .args(words)
            .output()?;
        ensure!(
            output.status.success(),
            "event {words:?}: {}",
            String::from_utf8_lossy(&output.stderr)
        );
        Ok(String::from_utf8(output.stdout)?)
    }

    /// How often a diagnostic prints `text`. It may fail while the subnet changes.
    fn count(&self, program: &str, arguments: &[&str], text: &str) -> Result<usize> {
        let output = self
            .command(program)
            .args(arguments)
            .output()
            .with_context(|| format!("cannot run {program}"))?;
        Ok(String::from_utf8_lossy(&output.stdout)
            .matches(text)
            .count())
    }

    fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        command
            .envs(self.environment.clone())
            .current_dir(&self.folder)
            .stdin(Stdio::null());
        command
    }
}

impl OpenSm {
    /// OpenSM ignores a switch that sends more than a few traps a second.
    pub fn sweep(&self) -> Result<()> {
        Ok(kill_process(Pid::from_child(&self.0), Signal::HUP)?)
    }

    pub fn stop(mut self) -> Result<()> {
        kill_process(Pid::from_child(&self.0), Signal::TERM)?;
        wait_until("OpenSM ends", || Ok(self.0.try_wait()?.is_some()))?;
        let status = self.0.wait()?;
        ensure!(status.success(), "OpenSM ended with {status}");
        Ok(())
    }
}

impl Drop for OpenSm {
    fn drop(&mut self) {
        // These fail only if it has gone already.
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn number_after(label: &str, text: &str) -> Result<u64> {
    let word = text
        .split_whitespace()
        .skip_while(|&word| word != label)
        .nth(1);
    Ok(word
        .with_context(|| format!("there is no {label} in {text}"))?
        .parse()?)
}

fn wait_until(what: &str, mut holds: impl FnMut() -> Result<bool>) -> Result<()> {
    let start = Instant::now();
    while !holds()? {
        ensure!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}
