//! `winmadctl bench`: how fast MADs go from one adapter to another and back.

mod channel;
mod echo;

use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Serialize;
use winmad_client::{Address, Device, Options, Registration, mad, select_port, transport};

use self::channel::{Channel, Counted, Mode};
use self::echo::{CLASS, Caller, Run};
use crate::args::Common;
use crate::output;
use crate::target::{self, LocalPort, Target};
use crate::values::{self, AdapterName};
use crate::wire::Hex;

const NO_LID: &str = "has no LID: check its cable, and that a subnet manager runs";

#[derive(Args)]
#[command(after_help = "\
One handle sends requests of class 0x33, and another on the peer adapter sends each one back, both in the
chosen mode. A round trip is two MADs. With the C driver, give both GUIDs and the peer's LID.

Examples:
  winmadctl bench                         rings, with 64 requests in flight
  winmadctl bench --mode io --depth 1     the latency of plain calls
  winmadctl bench --mode overlapped --adapter 0x0002c90300a1b2c0 --peer 0x0002c90300a1b2d0 --peer-lid 3")]
pub struct Bench {
    /// How MADs reach the driver
    #[arg(long, default_value = "ring")]
    mode: Mode,
    /// How many requests to keep in flight
    #[arg(long, value_name = "N", default_value = "64", value_parser = depth)]
    depth: u32,
    /// How long to measure, after warming up for a tenth of that
    #[arg(long, default_value = "2s", value_parser = values::duration)]
    time: Duration,
    /// How many microseconds a ring that waits for one MAD watches its memory before it sleeps
    #[arg(long, value_name = "N", default_value = "100", value_parser = values::number::<u16>)]
    poll_us: u16,
    /// The adapter here that echoes [default: another than --adapter, if there is one]
    #[arg(long, value_name = "GUID|N", value_parser = values::adapter)]
    peer: Option<AdapterName>,
    /// The port that echoes [default: the peer's first active one]
    #[arg(long, value_name = "N", value_parser = values::port)]
    peer_port: Option<u8>,
    /// That port's LID [default: ask the driver]
    #[arg(long, alias = "lid", value_name = "LID", value_parser = values::lid)]
    peer_lid: Option<u16>,
}

fn depth(text: &str) -> Result<u32, String> {
    values::between(text, 1, 16_384)
}

#[derive(Serialize)]
struct Report {
    mode: Mode,
    depth: u32,
    mads: u64,
    seconds: f64,
    mads_per_second: u64,
    /// Reads, writes and ioctls, at both ends.
    requests_per_mad: f64,
    /// Of a round trip.
    latency_median_us: f64,
    latency_p99_us: f64,
}

impl Report {
    fn write(&self, out: &mut impl Write) -> io::Result<()> {
        let Self {
            mads,
            seconds,
            depth,
            latency_median_us: median,
            latency_p99_us: p99,
            ..
        } = self;
        writeln!(out, "{mads} MADs in {seconds} s, with {depth} in flight")?;
        writeln!(out, "MADs a second:   {}", self.mads_per_second)?;
        writeln!(out, "Requests a MAD:  {:.3}", self.requests_per_mad)?;
        writeln!(
            out,
            "Round trip:      median {median} us, 99th percentile {p99} us"
        )
    }
}

impl Bench {
    pub fn run(self, common: &Common) -> Result<()> {
        let requests = Arc::new(AtomicU64::new(0));
        let open = || -> Result<Device> {
            let counted = Counted {
                inner: transport::open()?,
                requests: Arc::clone(&requests),
            };
            Ok(Device::with_transport(Arc::new(counted)))
        };
        let (near_device, far_device) = (open()?, open()?);
        let near = common.target.local_port(&near_device)?;
        let far = self.peer(&far_device, &near)?;
        let mut address = Address::gsi(self.peer_lid(&far)?);
        address.pkey_index = near.management_pkey_index();
        if let Some(port) = &near.details {
            ensure!(port.lid != 0, "{} {NO_LID}", near.id);
            near_device.set_options(Options::EXACT_STATUS)?;
        }

        target::register(
            &far_device,
            &Registration::new(far.id, CLASS).with_methods([mad::method::GET]),
        )?;
        let agent = target::register(&near_device, &Registration::new(near.id, CLASS))?;
        let channel = |device| {
            Channel::new(
                self.mode,
                device,
                self.depth,
                Duration::from_micros(self.poll_us.into()),
            )
        };
        let server = channel(far_device)?;
        let mut caller = Caller::new(channel(near_device)?, agent, address, self.depth);
        // It ends with the process.
        let server = thread::spawn(move || echo::serve(server, self.depth));

        let measured = caller.run(self.time / 10).and_then(|_| {
            let before = requests.load(Ordering::Relaxed);
            let run = caller.run(self.time)?;
            Ok(self.report(run, requests.load(Ordering::Relaxed) - before))
        });
        if server.is_finished()
            && let Ok(Err(error)) = server.join()
        {
            return Err(error.context("the peer stopped echoing"));
        }
        let report = measured?;
        output::print(|out| match common.json {
            true => output::json(out, &report),
            false => report.write(out),
        })
    }

    fn peer(&self, device: &Device, near: &LocalPort) -> Result<LocalPort> {
        if near.details.is_none() {
            let is_named = matches!(self.peer, Some(AdapterName::Guid(_)));
            ensure!(
                is_named,
                "the C WinMad driver cannot list its adapters: give the peer's node GUID with --peer"
            );
        }
        let adapter = match self.peer {
            Some(name) => name,
            None => {
                let mut others = device.adapters()?;
                others.retain(|adapter| adapter.guid != near.id.adapter);
                let other = select_port(&others, None, self.peer_port)
                    .ok()
                    .filter(|(_, port)| port.lid != 0);
                AdapterName::Guid(Hex(
                    other.map_or(near.id.adapter, |(adapter, _)| adapter.guid)
                ))
            }
        };
        Target::new(adapter, self.peer_port).local_port(device)
    }

    fn peer_lid(&self, peer: &LocalPort) -> Result<u16> {
        let lid = self.peer_lid.or(peer.details.as_ref().map(|port| port.lid));
        let lid =
            lid.context("the C WinMad driver cannot tell the peer's LID: give it with --peer-lid")?;
        ensure!(lid != 0, "{} {NO_LID}", peer.id);
        Ok(lid)
    }

    fn report(
        &self,
        Run {
            round_trips,
            elapsed,
            mut latencies,
        }: Run,
        requests: u64,
    ) -> Report {
        let mads = 2 * round_trips;
        let rounded = |value: f64, scale: f64| (value * scale).round() / scale;
        let mut microseconds =
            |percent| rounded(latencies.percentile(percent).as_secs_f64() * 1e6, 10.0);
        Report {
            mode: self.mode,
            depth: self.depth,
            mads,
            seconds: rounded(elapsed.as_secs_f64(), 1e3),
            mads_per_second: (mads as f64 / elapsed.as_secs_f64()) as u64,
            requests_per_mad: rounded(requests as f64 / mads as f64, 1e5),
            latency_median_us: microseconds(50),
            latency_p99_us: microseconds(99),
        }
    }
}
