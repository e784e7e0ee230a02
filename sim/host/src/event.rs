//! `winmad-sim event`: changing a running machine from inside its command.
//!
//! The words are checked where they are typed, sent as they are, and carried out by the [`Console`].

use std::env;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::{Parser, ValueEnum};
use winmad_sim_machine::Machine;
use winmad_sim_machine::fabric::{Embedded, Faults, Hca, Ibsim, PortState};
use winmad_sim_protocol::{FrameBuffer, Reply, Request, SOCKET_VARIABLE};

use crate::args::number;

/// Adapters are numbered from 0. Each event returns when the driver has dealt with it.
#[derive(Parser)]
#[command(no_binary_name = true)]
pub enum Event {
    /// Remove an adapter in an orderly way, as disabling it does
    Remove { adapter: usize },
    /// Pull an adapter out without warning
    Pull { adapter: usize },
    /// Put a removed adapter back
    Add { adapter: usize },
    /// Stop and restart an adapter, as when Windows moves its resources
    Rebalance { adapter: usize },
    /// Suspend the machine
    Sleep,
    /// Resume the machine
    Wake,
    /// Plug or pull an adapter's cable
    Link { adapter: usize, state: LinkState },
    /// Give an adapter's port another LID
    Lid {
        adapter: usize,
        #[arg(value_parser = lid)]
        lid: u16,
    },
    /// Tell an adapter's port of another subnet manager, or with 0 of none
    Sm {
        adapter: usize,
        #[arg(value_parser = lid)]
        lid: u16,
    },
    /// Set an adapter's node description
    Describe { adapter: usize, text: String },
    /// Set what befalls packets from now on; with no option, nothing does
    Faults {
        /// The share that is lost
        #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = share)]
        loss: f64,
        /// The share that arrives twice
        #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = share)]
        repeat: f64,
        /// The share that is overtaken
        #[arg(long, value_name = "PERCENT", default_value = "0", value_parser = share)]
        reorder: f64,
        /// How long each takes
        #[arg(long, value_name = "MILLISECONDS", default_value_t = 0)]
        delay: u32,
    },
    /// Pass a line to ibsim's console
    Fabric {
        #[arg(required = true, allow_hyphen_values = true)]
        line: Vec<String>,
    },
    /// Print what the driver has written to the system event log
    Log,
    /// Print the kernel's counters
    Counters {
        /// From now until the next `counters`, count the driver's instructions, which is very slow
        #[arg(long)]
        single_step: bool,
    },
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
pub enum LinkState {
    Up,
    Down,
}

fn lid(text: &str) -> Result<u16, String> {
    number(text)
        .ok()
        .filter(|&lid| lid < 0xC000)
        .ok_or("give a unicast LID, below 0xc000".into())
}

fn share(text: &str) -> Result<f64, String> {
    let percent = text
        .trim_end_matches('%')
        .parse()
        .ok()
        .filter(|percent| (0.0..=100.0).contains(percent));
    percent
        .map(|percent: f64| percent / 100.0)
        .ok_or("give a percentage, from 0 to 100".into())
}

/// Sends an event to the machine that this process runs under, and prints the answer.
pub fn send(words: impl Iterator<Item = OsString>) -> Result<u8> {
    let socket = env::var_os(SOCKET_VARIABLE).filter(|socket| !socket.is_empty());
    let socket = socket.context(
        "no machine is running here: use `event` inside `winmad-sim -- COMMAND` or its shell",
    )?;
    let mut stream = UnixStream::connect(socket).context("the machine has stopped")?;
    let words = words.collect::<Vec<_>>().join("\0".as_ref());
    let (header, payload) = Request::Command {
        words: words.as_encoded_bytes(),
    }
    .encode(1)?;
    stream.write_all(&[&header, payload].concat())?;

    let mut incoming = FrameBuffer::default();
    loop {
        if let Some(frame) = incoming.next_frame()? {
            let (_, reply) = Reply::decode(frame)?;
            ensure!(reply.status == 0, "{}", String::from_utf8_lossy(reply.data));
            io::stdout().write_all(reply.data)?;
            return Ok(0);
        }
        let count = stream.read(incoming.space())?;
        ensure!(count != 0, "the machine stopped during the event");
        incoming.filled(count);
    }
}

/// The fabric under the machine's adapters.
pub enum Wire {
    Embedded(Embedded),
    Ibsim(Ibsim),
}

impl Wire {
    pub fn embedded(&self) -> Result<&Embedded> {
        match self {
            Self::Embedded(fabric) => Ok(fabric),
            Self::Ibsim(_) => bail!(
                "that needs the embedded fabric; with --topology, see `winmad-sim event fabric Help`"
            ),
        }
    }

    pub fn ibsim(&self) -> Result<&Ibsim> {
        match self {
            Self::Ibsim(ibsim) => Ok(ibsim),
            Self::Embedded(_) => {
                bail!("the embedded fabric has no console: use `event link` or `event faults`")
            }
        }
    }

    pub fn hcas(&self) -> Vec<Arc<dyn Hca>> {
        match self {
            Self::Embedded(fabric) => fabric.hcas(),
            Self::Ibsim(ibsim) => ibsim.hcas(),
        }
    }
}

/// The running machine, and the controls on it.
pub struct Console {
    pub machine: Machine,
    pub wire: Wire,
}

impl Console {
    /// Carries out an event, and gives the text to print.
    pub fn perform<'a>(&self, words: impl Iterator<Item = &'a str>) -> Result<String> {
        let machine = &self.machine;
        match Event::try_parse_from(words)? {
            Event::Remove { adapter } => machine.remove(adapter)?,
            Event::Pull { adapter } => machine.surprise_remove(adapter)?,
            Event::Add { adapter } => machine.add(adapter)?,
            Event::Rebalance { adapter } => machine.rebalance(adapter)?,
            Event::Sleep => machine.sleep()?,
            Event::Wake => machine.wake()?,
            Event::Link { adapter, state } => self
                .cabled(adapter)?
                .set_link(adapter, state == LinkState::Up),
            Event::Lid { adapter, lid } => self
                .cabled(adapter)?
                .update_port(adapter, 1, |port| port.lid = lid),
            Event::Sm { adapter, lid } => set_subnet_manager(self.cabled(adapter)?, adapter, lid),
            Event::Describe { adapter, text } => {
                self.cabled(adapter)?.set_description(adapter, text)
            }
            Event::Faults {
                loss,
                repeat,
                reorder,
                delay,
            } => {
                let delay = Duration::from_millis(delay.into());
                self.wire.embedded()?.set_faults(Faults {
                    loss,
                    repeat,
                    reorder,
                    delay,
                });
            }
            Event::Fabric { line } => return Ok(self.wire.ibsim()?.console(&line.join(" "))?),
            Event::Log => return Ok(self.log()),
            Event::Counters { single_step } => return Ok(self.counters(single_step)),
        }
        Ok(String::new())
    }

    /// The embedded fabric, if it has this adapter.
    fn cabled(&self, index: usize) -> Result<&Embedded> {
        let count = self.machine.adapter_count();
        ensure!(
            index < count,
            winmad_sim_machine::Error::NoSuchAdapter { index, count }
        );
        self.wire.embedded()
    }

    fn log(&self) -> String {
        let entries = self.machine.kernel().event_log().into_iter();
        entries
            .map(|entry| {
                format!(
                    "event {}, detail {:#x}\n",
                    entry.error_code as u16, entry.unique_value
                )
            })
            .collect()
    }

    fn counters(&self, single_step: bool) -> String {
        let kernel = self.machine.kernel();
        kernel.count_instructions(single_step);
        let counters = kernel.counters();
        [
            ("requests", counters.requests),
            ("instructions", counters.instructions),
            ("lock_acquisitions", counters.lock_acquisitions),
            ("allocations", counters.allocations),
            ("pool_blocks", counters.pool_blocks),
            ("pool_bytes", counters.pool_bytes),
            ("locked_pages", counters.locked_pages),
            ("objects", counters.objects),
        ]
        .map(|(name, value)| format!("{name} {value}\n"))
        .concat()
    }
}

/// Leaves port 1 as the subnet manager at `lid` would, or with 0 as it is before there is one.
pub fn set_subnet_manager(fabric: &Embedded, adapter: usize, lid: u16) {
    fabric.update_port(adapter, 1, |port| {
        port.sm_lid = lid;
        port.lid = match (lid, port.lid) {
            (0, _) => 0,
            (_, 0) => Embedded::lid(adapter),
            (_, assigned) => assigned,
        };
        if port.state != PortState::Down {
            port.state = if lid == 0 {
                PortState::Init
            } else {
                PortState::Active
            };
        }
    });
}
