//! Prints what the driver spends on each MAD, as a Markdown table. `cargo xtask bench` runs it as
//! `winmad-sim -- driver_cost`.
//!
//! One thread plays both ends of an echo, and the simulator single-steps the image meanwhile, so
//! the counts do not depend on the machine or its load. It fails if the steady state allocates, or
//! if the cost grows with the number of agents or handles.

use std::collections::HashMap;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use winmad_client::abi::record::HEADER_SIZE;
use winmad_client::transport::{Request, Ticket};
use winmad_client::{
    Address, AgentId, Device, Message, PortId, Record, Registration, Ring, SendBuffer, mad,
    select_port,
};

const CLASS: u8 = 0x33;
const DEPTH: u32 = 64;
const MANY: usize = 1000;
/// How far the cost with many may exceed that with one.
const FLAT: f64 = 1.05;

#[derive(Clone, Copy)]
enum Path {
    /// A write for each MAD, and a read already waiting for it.
    Io,
    Rings,
}

/// For each MAD, which is sent once and received once.
struct Cost {
    requests: f64,
    instructions: f64,
    locks: f64,
    allocations: f64,
}

fn main() -> Result<()> {
    println!(
        "| Path | Agents on each handle | Handles | Requests | Instructions | Lock acquisitions | Allocations |"
    );
    println!("|---|--:|--:|--:|--:|--:|--:|");
    for (path, name) in [(Path::Io, "write and read"), (Path::Rings, "rings")] {
        let mut least = None;
        for (agents, handles) in [(1, 2), (MANY, 2), (1, MANY)] {
            let Cost {
                requests,
                instructions,
                locks,
                allocations,
            } = measure(path, agents, handles)?;
            println!(
                "| {name} | {agents} | {handles} | {requests:.3} | {instructions:.0} | {locks:.2} | {allocations} |"
            );
            let (least_instructions, least_locks) = *least.get_or_insert((instructions, locks));
            ensure!(allocations == 0.0, "the steady state allocates");
            ensure!(
                instructions <= least_instructions * FLAT && locks <= least_locks * FLAT,
                "the cost is not flat"
            );
        }
    }
    Ok(())
}

fn measure(path: Path, agents: usize, handles: usize) -> Result<Cost> {
    let adapters = Device::open()?.adapters()?;
    let (near, near_port) = select_port(&adapters, None, None)?;
    let (far, far_port) = select_port(&adapters[1..], None, None)?;
    let ports = [near.port_id(near_port), far.port_id(far_port)];

    // Half of the bystanders come before the two that work and half after, so that a search from
    // either end would show.
    let bystander =
        |index: usize| End::open(Path::Io, Registration::new(ports[index % 2], CLASS), 1);
    let _before: Vec<End> = (1..handles / 2).map(bystander).collect::<Result<_>>()?;
    let mut caller = End::open(path, Registration::new(ports[0], CLASS), agents)?;
    let mut server = End::open(
        path,
        Registration::new(ports[1], CLASS).with_methods([mad::method::GET]),
        agents,
    )?;
    let _after: Vec<End> = (1..handles / 2).map(bystander).collect::<Result<_>>()?;

    // The first round fills the driver's pools.
    echo(&mut caller, &mut server, far_port.lid)?;
    let before = counters(&["--single-step"])?;
    echo(&mut caller, &mut server, far_port.lid)?;
    let after = counters(&[])?;
    let for_each_mad = |name: &str| (after[name] - before[name]) as f64 / f64::from(2 * DEPTH);
    Ok(Cost {
        requests: for_each_mad("requests"),
        instructions: for_each_mad("instructions"),
        locks: for_each_mad("lock_acquisitions"),
        allocations: for_each_mad("allocations"),
    })
}

fn echo(caller: &mut End, server: &mut End, lid: u16) -> Result<()> {
    caller.expect()?;
    server.expect()?;
    let request = |tid| {
        let header = mad::request(CLASS, mad::method::GET, 0xFF01, tid);
        SendBuffer::with_header(caller.agent, Address::gsi(lid), &header)
            .with_timeout(Duration::from_secs(600))
    };
    caller.send((1..=DEPTH).map(request))?;
    let requests = server.collect()?;
    server.send(requests.iter().map(SendBuffer::reply_to))?;
    caller.collect()?;
    // The doorbell that delivered the echoes has returned once a later request has.
    server.settle()
}

fn counters(options: &[&str]) -> Result<HashMap<String, u64>> {
    let output = Command::new("winmad-sim")
        .args(["event", "counters"])
        .args(options)
        .output()?;
    ensure!(
        output.status.success(),
        "{}",
        String::from_utf8_lossy(&output.stderr)
    );
    let counter = |line: &str| {
        let (name, value) = line.split_once(' ').context("a counter has no value")?;
        Ok((name.to_owned(), value.parse()?))
    };
    String::from_utf8(output.stdout)?
        .lines()
        .map(counter)
        .collect()
}

struct End {
    device: Device,
    agent: AgentId,
    ring: Option<Ring>,
    reads: Vec<Ticket>,
}

impl End {
    /// The agent that works is in the middle of the handle's `agents`.
    fn open(path: Path, registration: Registration, agents: usize) -> Result<Self> {
        let device = Device::open()?;
        let idle = |port: PortId| device.register(&Registration::new(port, CLASS)).map(drop);
        (0..agents / 2).try_for_each(|_| idle(registration.port))?;
        let agent = device.register(&registration)?;
        (agents / 2 + 1..agents).try_for_each(|_| idle(registration.port))?;
        let ring = matches!(path, Path::Rings)
            .then(|| Ring::new(&device))
            .transpose()?;
        if let Some(reason) = ring.as_ref().and_then(Ring::fallback_reason) {
            bail!("there are no rings: {reason}");
        }
        Ok(Self {
            device,
            agent,
            ring,
            reads: Vec::new(),
        })
    }

    /// Leaves a read waiting for each MAD that is to come.
    fn expect(&mut self) -> Result<()> {
        if self.ring.is_none() {
            let read = Request::Read {
                capacity: (HEADER_SIZE + mad::SIZE) as u32,
            };
            self.reads = (0..DEPTH)
                .map(|_| self.device.transport().start(read))
                .collect::<Result<_, _>>()?;
        }
        self.settle()
    }

    /// Returns when the simulator has carried out this handle's earlier requests. It takes them in
    /// order, and an allocation makes a round trip to it that the driver does not see.
    fn settle(&self) -> Result<()> {
        Ok(self.device.transport().allocate(1).map(drop)?)
    }

    fn send(&self, sends: impl Iterator<Item = SendBuffer>) -> Result<()> {
        let sends: Vec<SendBuffer> = sends.collect();
        match &self.ring {
            Some(ring) => ring.send_all(&sends)?,
            None => sends.iter().try_for_each(|send| self.device.send(send))?,
        }
        Ok(())
    }

    fn collect(&mut self) -> Result<Vec<Message>> {
        let records: Vec<Record> = match &self.ring {
            Some(ring) => {
                ring.wait(DEPTH, None)?;
                (0..DEPTH)
                    .map(|_| ring.try_receive()?.context("the wait ended early"))
                    .collect::<Result<_>>()?
            }
            None => {
                let read = |ticket| {
                    Ok(Record::from_read(
                        self.device.transport().finish(ticket)?.data,
                    )?)
                };
                self.reads.drain(..).map(read).collect::<Result<_>>()?
            }
        };
        let message = |record| match record {
            Record::Mad(message) => Ok(message),
            other => bail!("expected a MAD, and got {other:?}"),
        };
        records.into_iter().map(message).collect()
    }
}
