//! Whatever a driver returns decodes, or is called malformed. Neither that nor showing it panics.

use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use winmad_client::abi::ReportHeader;
use winmad_client::abi::adapters::{AdapterInfo, PortInfo};
use winmad_client::abi::agents::AgentInfo;
use winmad_client::abi::notice::{Captured, Event};
use winmad_client::abi::record::Header;
use winmad_client::transport::{Completion, Memory, Request, Ticket, Transport};
use winmad_client::{Device, Error, NtStatus, Record, Result, Status, select_port};
use zerocopy::IntoBytes;

/// Answers every request with the same bytes.
struct Parrot(Vec<u8>);

impl Transport for Parrot {
    fn start(&self, _: Request<'_>) -> Result<Ticket> {
        Ok(Ticket(1))
    }

    fn wait(&self, _: Ticket, _: Option<Duration>) -> Result<Option<Completion>> {
        Ok(Some(Completion {
            status: NtStatus::SUCCESS,
            information: self.0.len(),
            data: self.0.clone(),
        }))
    }

    fn cancel(&self, _: Ticket) -> Result<()> {
        Ok(())
    }

    fn forget(&self, _: Ticket) {}

    fn allocate(&self, _: usize) -> Result<Box<dyn Memory>> {
        Err(Error::DriverMissing)
    }
}

/// Damages `sound` in many ways, and checks that some of them decode and some do not.
fn fuzz(sound: &[u8], decode: impl Fn(Vec<u8>) -> Result<String>) {
    decode(sound.into()).unwrap();
    let mut refused = 0;
    for seed in 0..5000 {
        let (mut rng, mut bytes) = (Rng::with_seed(seed), sound.to_vec());
        for _ in 0..rng.usize(1..12) {
            let (start, value) = (
                rng.usize(..bytes.len()),
                [0, 0xFF, rng.u8(..8), rng.u8(..)][rng.usize(..4)],
            );
            bytes
                .iter_mut()
                .skip(start)
                .take(1 << rng.u8(..4))
                .for_each(|byte| *byte = value);
        }
        if rng.u8(..4) == 0 {
            bytes.truncate(rng.usize(..bytes.len()));
        }
        match decode(bytes) {
            Ok(shown) => assert!(!shown.is_empty(), "seed {seed}"),
            Err(Error::Malformed(_)) => refused += 1,
            Err(other) => panic!("seed {seed}: {other}"),
        }
    }
    assert!((50..4950).contains(&refused), "{refused} were refused");
}

fn report(entry: &[u8]) -> Vec<u8> {
    let header = ReportHeader {
        length: (size_of::<ReportHeader>() + 2 * entry.len()) as u32,
        count: 2,
    };
    [header.as_bytes(), entry, entry].concat()
}

fn device(answer: Vec<u8>) -> Device {
    Device::with_transport(Arc::new(Parrot(answer)))
}

#[test]
fn damaged_records() {
    let event = Event {
        size: size_of::<Event>() as u32,
        ..Event::default()
    };
    let captured = Captured {
        size: size_of::<Captured>() as u32,
        length: 256,
        ..Captured::default()
    };
    let mad = [3; 256];
    for (status, data) in [
        (Status::RECEIVED, &mad[..]),
        (Status::TIMEOUT, &mad),
        (Status::EVENT, event.as_bytes()),
        (Status::CAPTURE, &[captured.as_bytes(), &mad].concat()),
    ] {
        let header = Header {
            status,
            length: data.len() as u32,
            ..Header::default()
        };
        fuzz(&[header.as_bytes(), data].concat(), |bytes| {
            Ok(match Record::from_read(bytes)? {
                Record::Mad(message) => format!(
                    "{:?}",
                    (
                        message.header(),
                        message.reply_address(),
                        message.rmpp_data()
                    )
                ),
                Record::Failed(failure) => format!("{failure} {:?}", failure.message.header()),
                notice => format!("{notice:?}"),
            })
        });
    }
}

#[test]
fn damaged_reports_of_adapters() {
    let adapter = AdapterInfo {
        size: size_of::<AdapterInfo>() as u32,
        port_count: 1,
        ..AdapterInfo::default()
    };
    let port = PortInfo {
        size: size_of::<PortInfo>() as u32,
        gid_count: 1,
        pkey_count: 3,
        ..PortInfo::default()
    };
    fuzz(
        &report(
            &[
                adapter.as_bytes(),
                port.as_bytes(),
                &vec![1; port.tables_size()],
            ]
            .concat(),
        ),
        |bytes| {
            let adapters = device(bytes).adapters()?;
            let problems: Vec<_> = adapters.iter().map(|adapter| adapter.problem()).collect();
            Ok(format!(
                "{problems:?} {:?}",
                select_port(&adapters, None, None).map_err(|error| error.to_string())
            ))
        },
    );
}

#[test]
fn damaged_reports_of_agents() {
    let agent = AgentInfo {
        size: size_of::<AgentInfo>() as u32,
        ..AgentInfo::default()
    };
    fuzz(&report(agent.as_bytes()), |bytes| {
        Ok(format!("{:?}", device(bytes).agents()?))
    });
}
