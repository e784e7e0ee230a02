//! A `winmad-sim` process that a test is a client of.

#![allow(dead_code, reason = "each test file uses its own part")]

use std::io::{BufRead, BufReader};
use std::ops::Deref;
use std::process::{Child, Command, Stdio};
use std::sync::Arc;

use winmad_client::transport::Simulator;
use winmad_client::{
    Address, AgentId, Device, Message, PortId, Record, Registration, SendBuffer, mad,
};
use winmad_sim_harness::{self as harness, PATIENCE, Verified};

pub const CLASS: u8 = 0x32;
const PROGRAM: &str = env!("CARGO_BIN_EXE_winmad-sim");

/// `winmad-sim` with the shipped image.
pub fn winmad_sim() -> Command {
    let mut command = bare_winmad_sim();
    command.arg("--driver").arg(winmad_cross::image().unwrap());
    command
}

pub fn bare_winmad_sim() -> Command {
    let mut command = Command::new(PROGRAM);
    command
        .env_remove("WINMAD_SIM")
        .env_remove("WINMAD_SIM_USER")
        .stdin(Stdio::null());
    command
}

pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).into_owned()
}

pub fn first_line(child: &mut Child) -> String {
    let mut line = String::new();
    BufReader::new(child.stdout.as_mut().unwrap())
        .read_line(&mut line)
        .unwrap();
    line.trim_end().into()
}

pub struct Machine(Verified);

impl Deref for Machine {
    type Target = harness::Simulator;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Machine {
    pub fn boot(options: &[&str]) -> Self {
        Self::start(winmad_sim().args(options))
    }

    /// Boots under a shell that has first run `preparation`.
    pub fn boot_after(preparation: &str) -> Self {
        let script = format!("{preparation}; exec \"$@\"");
        let mut shell = Command::new("sh");
        shell
            .args(["-c", &script, "sh", PROGRAM])
            .args(winmad_sim().get_args());
        Self::start(&mut shell)
    }

    fn start(command: &mut Command) -> Self {
        Self(Verified(harness::Simulator::boot(command).unwrap()))
    }

    pub fn open_as(&self, administrator: bool) -> winmad_client::Result<Device> {
        Ok(Device::with_transport(Arc::new(Simulator::connect(
            self.socket(),
            administrator,
        )?)))
    }

    pub fn open(&self) -> Device {
        self.open_as(true).unwrap()
    }

    /// A handle with an agent on adapter 0, and one that serves Get and Set on adapter 1.
    pub fn pair(&self) -> (End, End) {
        let end = |adapter: usize, methods: &[u8]| {
            let device = self.open();
            let registration =
                Registration::new(port(adapter), CLASS).with_methods(methods.iter().copied());
            End {
                agent: device.register(&registration).unwrap(),
                device,
            }
        };
        (end(0, &[]), end(1, &[mad::method::GET, mad::method::SET]))
    }

    #[track_caller]
    pub fn event(&self, words: &str) -> String {
        self.0.event(words).unwrap()
    }

    pub fn counter(&self, name: &str) -> u64 {
        self.0.counter(name).unwrap()
    }

    /// Why an event is refused.
    #[track_caller]
    pub fn refusal_of(&self, words: &str) -> String {
        self.0.event(words).unwrap_err().to_string()
    }

    pub fn winmadctl(&self, words: &str) -> Command {
        let mut command =
            self.command(winmad_cross::host::artifact("winmad-cli", "winmadctl").unwrap());
        command.args(words.split(' '));
        command
    }
}

/// Port 1 of an adapter on the embedded fabric.
pub fn port(adapter: usize) -> PortId {
    let fabric = winmad_sim_machine::fabric::Embedded::new(adapter + 1);
    PortId {
        adapter: fabric.hca(adapter).node().guid,
        number: 1,
    }
}

pub fn lid(adapter: usize) -> u16 {
    winmad_sim_machine::fabric::Embedded::lid(adapter)
}

pub struct End {
    pub device: Device,
    pub agent: AgentId,
}

impl End {
    /// A Get for adapter 1, whose transaction id and context are `number`.
    pub fn request(&self, number: u32) -> SendBuffer {
        let header = mad::request(CLASS, mad::method::GET, 0xFF00, number);
        SendBuffer::with_header(self.agent, Address::gsi(lid(1)), &header)
            .with_timeout(PATIENCE)
            .with_context(number.into())
    }
}

#[track_caller]
pub fn message(received: winmad_client::Result<Option<Record>>) -> Message {
    match received {
        Ok(Some(Record::Mad(message))) => message,
        other => panic!("expected a MAD, and got {other:?}"),
    }
}
