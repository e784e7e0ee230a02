//! The traffic: one end keeps requests in flight, and the other sends each one back.

use std::collections::HashMap;
use std::convert::Infallible;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use winmad_client::{Address, AgentId, Record, SendBuffer, mad};

use super::channel::Channel;

/// A vendor class that no standard agent serves, and that ibsim does not mistake for one.
pub const CLASS: u8 = 0x33;
const ATTRIBUTE: u16 = 0xFF01;
/// Long enough that only a lost MAD reaches it.
const TIMEOUT: Duration = Duration::from_secs(5);
/// A request's number is in its transaction id, and again in its last bytes to check the echo.
const NUMBER_PLACES: [usize; 2] = [12, mad::SIZE - 4];

pub fn serve(mut channel: Channel, depth: u32) -> Result<Infallible> {
    loop {
        if let Record::Mad(request) = channel.receive(depth)? {
            channel.send(&SendBuffer::reply_to(&request))?;
        }
    }
}

pub struct Caller {
    channel: Channel,
    depth: u32,
    request: SendBuffer,
    last_number: u32,
    /// When each request in flight was handed over.
    in_flight: HashMap<u32, Instant>,
}

/// What one stretch of traffic did.
pub struct Run {
    pub round_trips: u64,
    pub elapsed: Duration,
    pub latencies: Latencies,
}

impl Caller {
    pub fn new(channel: Channel, agent: AgentId, address: Address, depth: u32) -> Self {
        let header = mad::request(CLASS, mad::method::GET, ATTRIBUTE, 0);
        let request = SendBuffer::with_header(agent, address, &header).with_timeout(TIMEOUT);
        Self {
            channel,
            depth,
            request,
            last_number: 0,
            in_flight: HashMap::new(),
        }
    }

    /// Keeps the pipe full for `time`, and then drains it.
    pub fn run(&mut self, time: Duration) -> Result<Run> {
        let start = Instant::now();
        let mut run = Run {
            round_trips: 0,
            elapsed: Duration::ZERO,
            latencies: Latencies::default(),
        };
        for _ in 0..self.depth {
            self.send(Instant::now())?;
        }
        while !self.in_flight.is_empty() {
            let sent = self.receive()?;
            let now = Instant::now();
            run.latencies.add(run.round_trips, now - sent);
            run.round_trips += 1;
            run.elapsed = now - start;
            if run.elapsed < time {
                self.send(now)?;
            }
        }
        Ok(run)
    }

    fn send(&mut self, now: Instant) -> Result<()> {
        self.last_number = self.last_number.wrapping_add(1);
        for place in NUMBER_PLACES {
            self.request.mad_mut()[place..][..4].copy_from_slice(&self.last_number.to_be_bytes());
        }
        self.in_flight.insert(self.last_number, now);
        self.channel.send(&self.request)
    }

    /// Takes an echo, and gives the time at which its request left.
    fn receive(&mut self) -> Result<Instant> {
        let echo = match self.channel.receive(self.in_flight.len() as u32)? {
            Record::Mad(echo) => echo,
            Record::Failed(failure) => bail!(
                "a MAD to LID {} was not echoed: {failure}; check that the LID is the peer's, and both links",
                failure.message.address.lid
            ),
            other => bail!("an unexpected record arrived: {other:?}"),
        };
        let number = echo.header().tid.get() as u32;
        ensure!(
            echo.data.ends_with(&number.to_be_bytes()),
            "echo {number} came back with other data"
        );
        self.in_flight
            .remove(&number)
            .with_context(|| format!("echo {number} came back twice"))
    }
}

/// Round-trip times. A long run keeps an even sample of them.
#[derive(Default)]
pub struct Latencies {
    samples: Vec<Duration>,
    /// One in 2 to this power is kept.
    thinning: u32,
}

impl Latencies {
    const MOST: usize = 1 << 20;

    fn add(&mut self, index: u64, latency: Duration) {
        // A hash of the index, since every nth would always be the same place in a batch.
        if index.wrapping_mul(0x9E37_79B9_7F4A_7C15).leading_zeros() < self.thinning {
            return;
        }
        self.samples.push(latency);
        if self.samples.len() == Self::MOST {
            self.samples = self.samples.iter().copied().step_by(2).collect();
            self.thinning += 1;
        }
    }

    /// The smallest time that `percent` of the round trips do not exceed.
    pub fn percentile(&mut self, percent: usize) -> Duration {
        match (self.samples.len() * percent).div_ceil(100).checked_sub(1) {
            Some(rank) => *self.samples.select_nth_unstable(rank).1,
            None => Duration::ZERO,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn ramp(count: u64) -> Latencies {
        let mut latencies = Latencies::default();
        (0..count).for_each(|index| latencies.add(index, Duration::from_nanos(index + 1)));
        latencies
    }

    #[test]
    fn percentiles_are_by_nearest_rank() {
        assert_eq!(ramp(1).percentile(99), Duration::from_nanos(1));
        assert_eq!(ramp(200).percentile(50), Duration::from_nanos(100));
        assert_eq!(ramp(200).percentile(99), Duration::from_nanos(198));
    }

    #[test]
    fn a_long_run_is_sampled_evenly_in_bounded_memory() {
        let mut latencies = ramp(3_000_000);
        assert!(latencies.samples.len() < Latencies::MOST);
        assert!(latencies.percentile(50).as_nanos().abs_diff(1_500_000) < 1_000);
    }
}
