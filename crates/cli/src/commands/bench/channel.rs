//! The three ways of moving MADs that the benchmark compares.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;
use serde::Serialize;
use winmad_client::abi::record::HEADER_SIZE;
use winmad_client::transport::{Completion, Memory, Request, Ticket, Transport};
use winmad_client::{Device, NtStatus, Record, Ring, SendBuffer, mad};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    /// One blocking call for each write and each read
    Io,
    /// Reads posted ahead, and writes that are not waited for
    Overlapped,
    /// Rings in a registered buffer
    Ring,
}

/// After this a ring makes do with part of a batch, as at the end of a run.
const GATHERING_TIME: Duration = Duration::from_millis(5);

/// One end of the echo.
pub enum Channel {
    Io(Device),
    Overlapped(Overlapped),
    Ring(Ring),
}

impl Channel {
    pub fn new(mode: Mode, device: Device, depth: u32, poll: Duration) -> Result<Self> {
        Ok(match mode {
            Mode::Io => Self::Io(device),
            Mode::Overlapped => Self::Overlapped(Overlapped::new(device, depth)?),
            Mode::Ring => {
                // The send ring gets a quarter, and each of its entries is under 512 bytes.
                let ring = Ring::with_size(&device, (depth as usize + 1) * 4 * 512)?;
                if let Some(reason) = ring.fallback_reason() {
                    bail!("{reason}; `--mode io` and `--mode overlapped` need no rings");
                }
                Self::Ring(ring.with_polling(poll))
            }
        })
    }

    pub fn send(&mut self, send: &SendBuffer) -> Result<()> {
        match self {
            Self::Io(device) => Ok(device.send(send)?),
            Self::Overlapped(overlapped) => overlapped.send(send),
            Self::Ring(ring) => Ok(ring.queue(send)?),
        }
    }

    /// Takes the next record. If it has to wait, a ring gives `batch` of them a moment to gather.
    pub fn receive(&mut self, batch: u32) -> Result<Record> {
        match self {
            Self::Io(device) => device.receive(None)?.context("a read was cancelled"),
            Self::Overlapped(overlapped) => overlapped.receive(),
            Self::Ring(ring) => loop {
                match ring.try_receive()? {
                    Some(record) => break Ok(record),
                    None => ring.wait(batch, (batch > 1).then_some(GATHERING_TIME))?,
                };
            },
        }
    }
}

/// Keeps `depth` reads waiting in the driver, and up to `depth` writes unexamined.
pub struct Overlapped {
    device: Device,
    reads: VecDeque<Ticket>,
    writes: VecDeque<Ticket>,
}

impl Overlapped {
    const READ: Request<'_> = Request::Read {
        capacity: (HEADER_SIZE + mad::SIZE) as u32,
    };

    fn new(device: Device, depth: u32) -> Result<Self> {
        let reads = (0..depth)
            .map(|_| device.transport().start(Self::READ))
            .collect::<Result<_, _>>()?;
        Ok(Self {
            device,
            reads,
            writes: VecDeque::new(),
        })
    }

    fn send(&mut self, send: &SendBuffer) -> Result<()> {
        let write = Request::Write {
            data: &send.to_record()?,
        };
        self.writes.push_back(self.device.transport().start(write)?);
        self.examine_writes(self.reads.len())
    }

    fn examine_writes(&mut self, leave: usize) -> Result<()> {
        for write in self.writes.drain(..self.writes.len().saturating_sub(leave)) {
            let status = self.device.transport().finish(write)?.status;
            ensure!(status.is_success(), "a write failed with {status:?}");
        }
        Ok(())
    }

    fn receive(&mut self) -> Result<Record> {
        let oldest = self.reads.pop_front().context("no read is waiting")?;
        let Completion { status, data, .. } = loop {
            match self
                .device
                .transport()
                .wait(oldest, Some(Duration::from_secs(1)))?
            {
                Some(completion) => break completion,
                // A refused write would explain the silence.
                None => self.examine_writes(0)?,
            }
        };
        ensure!(status == NtStatus::SUCCESS, "a read ended with {status:?}");
        self.reads
            .push_back(self.device.transport().start(Self::READ)?);
        Ok(Record::from_read(data)?)
    }
}

/// Counts every request that goes to the driver.
pub struct Counted {
    pub inner: Arc<dyn Transport>,
    pub requests: Arc<AtomicU64>,
}

impl Transport for Counted {
    fn start(&self, request: Request<'_>) -> winmad_client::Result<Ticket> {
        self.requests.fetch_add(1, Ordering::Relaxed);
        self.inner.start(request)
    }

    fn post(&self, request: Request<'_>) -> winmad_client::Result<()> {
        self.requests.fetch_add(1, Ordering::Relaxed);
        self.inner.post(request)
    }

    fn wait(
        &self,
        ticket: Ticket,
        timeout: Option<Duration>,
    ) -> winmad_client::Result<Option<Completion>> {
        self.inner.wait(ticket, timeout)
    }

    fn cancel(&self, ticket: Ticket) -> winmad_client::Result<()> {
        self.inner.cancel(ticket)
    }

    fn forget(&self, ticket: Ticket) {
        self.inner.forget(ticket);
    }

    fn allocate(&self, length: usize) -> winmad_client::Result<Box<dyn Memory>> {
        self.inner.allocate(length)
    }
}
