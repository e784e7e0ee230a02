//! A fabric of any size in an `ibsim` process, made to look like a real wire.
//!
//! ibsim answers SMPs and performance MADs for the attached hosts itself, and tells nobody when one
//! changes a port, so a thread reads the ports again at intervals. All of it runs on real threads
//! and the real clock: another process cannot be scheduled by a seed.

mod adapter;
mod client;
mod firmware;
mod hosts;
mod netfile;
mod outbox;
mod patience;
mod ports;
mod process;
mod steering;

use std::io;
use std::sync::Arc;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use winmad_sim_sched::Mutex;

use crate::Hca;
use crate::topology::{LookupError, Topology};
use adapter::Adapter;
use firmware::Firmware;
use netfile::NetFile;
use ports::Ports;
use process::Process;

const REFRESH_INTERVAL: Duration = Duration::from_millis(25);
/// ibsim would run the rest of a longer line as a second command.
const MAX_CONSOLE_LINE: usize = 120;

/// What went wrong with ibsim.
#[derive(Debug, thiserror::Error)]
pub enum IbsimError {
    /// The program is not on the path.
    #[error("ibsim is not installed; on Debian and Ubuntu it is in the package ibsim-utils")]
    NotInstalled,
    /// It exited while loading the topology, with these last words.
    #[error("ibsim would not load the topology: {0}")]
    Refused(String),
    /// A name leads to no node, or to several.
    #[error(transparent)]
    Lookup(#[from] LookupError),
    /// No adapter can be attached as asked.
    #[error("{0}")]
    Attachment(String),
    /// A console command was refused.
    #[error("{0}")]
    Console(String),
    /// The process or its sockets failed.
    #[error("cannot talk to ibsim: {0}")]
    Io(#[from] io::Error),
}

/// A running ibsim with adapters attached. It ends when dropped, or with the thread that started it.
pub struct Ibsim {
    topology: Arc<Topology>,
    notes: Vec<String>,
    process: Arc<Process>,
    adapters: Vec<Arc<Adapter>>,
    /// Dropping it ends the thread that refreshes the ports.
    refreshing: Option<mpsc::Sender<()>>,
    threads: Vec<JoinHandle<()>>,
}

impl Ibsim {
    /// ibsim takes ten clients, and the firmware is one.
    pub const MAX_ADAPTERS: usize = 9;

    /// Loads a topology, and attaches an adapter to each of the hosts named as for [`Topology::find`].
    /// With no name, it attaches one to the first cabled host that is not part of a switch.
    pub fn start(mut topology: Topology, names: &[impl AsRef<str>]) -> Result<Self, IbsimError> {
        let mut notes = Vec::new();
        let hosts = hosts::prepare(&mut topology, names, &mut notes)?;
        let mut ibsim = Self::unattached(topology)?;
        ibsim.notes.append(&mut notes);
        let firmware = Arc::new(Mutex::new(Firmware::new(ibsim.process.endpoint.clone())));
        let ports = Arc::new(Ports::new(
            ibsim.topology.clone(),
            &ibsim.process,
            firmware.clone(),
        ));
        for host in hosts {
            let node = &ibsim.topology.nodes[host];
            let (adapter, socket) = Adapter::connect(
                &ibsim.process,
                firmware.clone(),
                ports.clone(),
                (host, node),
            )?;
            let adapter = Arc::new(adapter);
            ibsim.adapters.push(adapter.clone());
            let listener = adapter.clone();
            ibsim.spawn("ibsim-in", move || listener.listen(&socket))?;
            ibsim.spawn("ibsim-out", move || adapter.outbox.drain())?;
        }

        let (refreshing, stopped) = mpsc::channel();
        ibsim.refreshing = Some(refreshing);
        let adapters = ibsim.adapters.clone();
        ibsim.spawn("ibsim-ports", move || {
            while stopped.recv_timeout(REFRESH_INTERVAL) == Err(RecvTimeoutError::Timeout) {
                for adapter in &adapters {
                    adapter.change_ports();
                    adapter.refresh();
                }
            }
        })?;
        Ok(ibsim)
    }

    /// Loads a topology for ibsim's own clients, which find it by [`Self::socket_name`].
    pub fn unattached(topology: Topology) -> Result<Self, IbsimError> {
        let NetFile { text, notes } = NetFile::new(&topology);
        let process = Arc::new(Process::start(&text, &netfile::size_options(&topology))?);
        let notes = notes.into_iter().collect();
        Ok(Self {
            topology: Arc::new(topology),
            notes,
            process,
            adapters: Vec::new(),
            refreshing: None,
            threads: Vec::new(),
        })
    }

    /// The adapters, in the order of their names.
    pub fn hcas(&self) -> Vec<Arc<dyn Hca>> {
        self.adapters
            .iter()
            .map(|adapter| adapter.clone() as _)
            .collect()
    }

    /// How the simulated fabric differs from the topology, a sentence for each kind of difference.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    /// The value of `IBSIM_SOCKNAME` that leads `ibsim-run` here.
    pub fn socket_name(&self) -> &str {
        &self.process.endpoint.socket_name
    }

    /// Sets how long ibsim may be silent, as when its process is stopped, before the ports go down
    /// and calls fail. Both recover when it answers. The default is 30 seconds.
    pub fn set_patience(&self, limit: Duration) {
        self.process.endpoint.patience.set_limit(limit);
    }

    /// Runs a console command such as `Unlink "leaf00"[3]`, and returns what it printed. A node in
    /// quotes may be named as for [`Topology::find`].
    pub fn console(&self, line: &str) -> Result<String, IbsimError> {
        let refuse = |reason: &str| Err(IbsimError::Console(reason.into()));
        if line.trim_start().starts_with('#') {
            return Ok(String::new());
        }
        let line = if line.contains('"') {
            line.into()
        } else {
            self.quote_nodes(line)
        };
        let mut parts: Vec<String> = line.trim().split('"').map(Into::into).collect();
        for name in parts.iter_mut().skip(1).step_by(2) {
            *name = netfile::id(&self.topology.nodes[self.topology.find(name)?]);
        }
        let line = parts.join("\"");
        if line.len() > MAX_CONSOLE_LINE || line.contains(['\n', '\0']) {
            return refuse(&format!(
                "ibsim takes one line of at most {MAX_CONSOLE_LINE} bytes"
            ));
        }
        // It accepts any abbreviation of a command.
        if line.starts_with(['q', 'Q', 'x', 'X']) {
            return refuse(
                "that would cut the adapters off from ibsim; use Unlink, or remove the adapter",
            );
        }
        self.process.endpoint.patience.check()?;
        let output = self.process.console(&line)?;
        self.refresh();
        if is_complaint(&output) {
            return refuse(&format!(
                "ibsim: {}; `Help` lists its commands",
                output.trim_start_matches("# ").trim_end()
            ));
        }
        Ok(output)
    }

    /// Puts back the quotes that a shell takes from `Unlink "leaf00"[3]`.
    fn quote_nodes(&self, line: &str) -> String {
        let quote = |(position, word): (usize, &str)| {
            let (name, port) = word.split_at(word.find('[').unwrap_or(word.len()));
            let is_node = !port.is_empty() || position == 1 && self.topology.find(name).is_ok();
            if is_node {
                format!("\"{name}\"{port}")
            } else {
                word.into()
            }
        };
        line.trim()
            .split(' ')
            .enumerate()
            .map(quote)
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// Brings the adapters' ports up to date now, rather than at the next interval.
    pub fn refresh(&self) {
        self.adapters.iter().for_each(|adapter| adapter.refresh());
    }

    fn spawn(&mut self, name: &str, body: impl FnOnce() + Send + 'static) -> io::Result<()> {
        self.threads
            .push(thread::Builder::new().name(name.into()).spawn(body)?);
        Ok(())
    }
}

/// The console has no status, but its complaints are one line each.
fn is_complaint(output: &str) -> bool {
    output.lines().count() == 1 && (output.starts_with("# ") || output.starts_with("command "))
}

impl Drop for Ibsim {
    fn drop(&mut self) {
        self.refreshing = None;
        self.set_patience(Duration::ZERO);
        self.adapters
            .iter()
            .for_each(|adapter| adapter.outbox.close());
        for thread in self.threads.drain(..) {
            // A panic has been reported where it happened.
            let _ = thread.join();
        }
    }
}
