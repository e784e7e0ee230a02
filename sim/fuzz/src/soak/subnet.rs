//! A `winmad-sim` on the four-host fabric, and the programs that run on it.

use std::path::Path;
use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, Signal, kill_process};
use winmad_sim_harness::{Simulator, try_wait_until as wait_until};
use winmad_sim_machine::fabric::Topology;

const FAR_HOST: &str = "host0003";

#[derive(Clone, Copy, Debug)]
pub struct Usage {
    /// The driver's.
    pub pool_bytes: u64,
    /// The whole simulator's.
    pub resident_bytes: u64,
}

pub struct Subnet {
    simulator: Simulator,
    topology: Topology,
    /// KMDF objects with no handle open.
    idle_objects: u64,
}

/// Dropping it kills it.
pub struct OpenSm(Child);

impl Subnet {
    pub fn boot(program: &Path, image: &Path) -> Result<Self> {
        let topology = Topology::small();
        let simulator =
            Simulator::on_subnet(Command::new(program).arg("--driver").arg(image), &topology)?;
        Ok(Self {
            idle_objects: simulator.counter("objects")?,
            simulator,
            topology,
        })
    }

    /// The simulator fails if the verifier has a finding.
    pub fn shut_down(mut self) -> Result<()> {
        self.simulator.shut_down()
    }

    pub fn start_opensm(&self) -> Result<OpenSm> {
        let mut command = self.simulator.command("opensm");
        command.args([
            "--config",
            "/dev/null",
            "--Pconfig",
            "partitions.conf",
            "--log_file",
            "opensm.log",
            "--erase_log_file",
        ]);
        command.envs(["OSM_CACHE_DIR", "OSM_TMP_DIR"].map(|name| (name, self.simulator.folder())));
        command
            .stdout(Stdio::null())
            .spawn()
            .map(OpenSm)
            .context("cannot run opensm")
    }

    pub fn set_far_link(&self, up: bool) -> Result<()> {
        let order = if up { "ReLink" } else { "Unlink" };
        self.simulator
            .event(&format!("fabric {order} {FAR_HOST}"))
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
            Ok(self.simulator.counter("objects")? == self.idle_objects)
        })?;
        self.usage()
    }

    pub fn usage(&self) -> Result<Usage> {
        let mut pool_bytes = u64::MAX;
        wait_until("the driver is at rest", || {
            Ok(
                std::mem::replace(&mut pool_bytes, self.simulator.counter("pool_bytes")?)
                    == pool_bytes,
            )
        })?;
        Ok(Usage {
            pool_bytes,
            resident_bytes: self.simulator.memory("VmRSS")?,
        })
    }

    /// How often a diagnostic prints `text`. It may fail while the subnet changes.
    fn count(&self, program: &str, arguments: &[&str], text: &str) -> Result<usize> {
        let output = self
            .simulator
            .command(program)
            .args(arguments)
            .output()
            .with_context(|| format!("cannot run {program}"))?;
        Ok(String::from_utf8_lossy(&output.stdout)
            .matches(text)
            .count())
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
