//! Serves a vendor class on one adapter, and calls it from another with a batch of requests.
//!
//! On Linux: `winmad-sim -- cargo run -p winmad-client --example echo`.

use std::error::Error;
use std::thread;
use std::time::Duration;

use winmad_client::{
    Address, Batch, Device, Record, Registration, Ring, SendBuffer, mad, select_port,
};

const CLASS: u8 = 0x32;
const REQUESTS: u32 = 8;

fn main() -> Result<(), Box<dyn Error>> {
    let (client, server) = (Device::open()?, Device::open()?);
    let adapters = client.adapters()?;
    let (near, near_port) = select_port(&adapters, None, None)?;
    let (far, far_port) = select_port(&adapters[adapters.len() - 1..], None, None)?;

    server.register(
        &Registration::new(far.port_id(far_port), CLASS).with_methods([mad::method::GET]),
    )?;
    let server = Ring::new(&server)?;
    thread::spawn(move || serve(&server));

    let agent = client.register(&Registration::new(near.port_id(near_port), CLASS))?;
    let batch: Batch = (1..=REQUESTS)
        .map(|number| {
            let header = mad::request(CLASS, mad::method::GET, 0xFF00, number);
            SendBuffer::with_header(agent, Address::gsi(far_port.lid), &header)
                .with_timeout(Duration::from_secs(1))
                .with_context(number.into())
        })
        .collect();
    let ring = Ring::new(&client)?;
    ring.send_all(&batch)?;

    for _ in 0..batch.len() {
        match ring.receive(None)? {
            Some(Record::Mad(response)) => println!(
                "LID {} answered request {}",
                response.address.lid, response.context
            ),
            Some(Record::Failed(failure)) => return Err(failure.into()),
            _ => {}
        }
    }
    Ok(())
}

fn serve(ring: &Ring) -> winmad_client::Result<()> {
    while let Some(record) = ring.receive(None)? {
        if let Record::Mad(request) = record {
            ring.queue(&SendBuffer::reply_to(&request))?;
        }
    }
    Ok(())
}
