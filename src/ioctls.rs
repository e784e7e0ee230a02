//! Decoding ioctls, and encoding their answers.

use crate::agent::Agent;
use crate::client::Client;
use crate::driver::Driver;
use crate::kernel::{pool::copy_prefix, request::Request, shared::Shared};
use crate::report::{self, Report};
use crate::{capture, roster::Refused};
use winmad_abi::ioctl::{self, Options};
use winmad_abi::notice::Capture;
use winmad_abi::register::{Registration, TryRegister, Verdict};
use winmad_abi::ring::{DeregisterBuffer, Doorbell};
use winmad_abi::{NtStatus, Query, ReportHeader, read_sized};
use zerocopy::{FromBytes, Immutable, IntoBytes};

pub fn dispatch(client: &Shared<Client>, request: Request, code: u32) {
    if let Err(status) = client.check_open() {
        return request.complete(status, 0);
    }
    let buffers = &client.driver.buffers;
    match code {
        ioctl::REGISTER => answer(request, plain, |registration: Registration| {
            Agent::register(client, &registration)
                .map(u64::from)
                .map_err(Refused::status)
        }),
        ioctl::TRY_REGISTER => answer(
            request,
            sized::<_, 0>,
            |TryRegister { registration, .. }| {
                Ok(match Agent::register(client, &registration) {
                    Ok(id) => Verdict {
                        id: id.into(),
                        ..Default::default()
                    },
                    Err(refused) if client.is_administrator => refused.verdict(),
                    Err(refused) => Verdict {
                        holder: 0,
                        ..refused.verdict()
                    },
                })
            },
        ),
        ioctl::DEREGISTER => answer(request, plain, |id: u64| {
            let found = id.try_into().is_ok_and(|id| Agent::deregister(client, id));
            if found {
                Ok(())
            } else {
                Err(NtStatus::NO_SUCH_DEVICE)
            }
        }),
        ioctl::CANCEL => {
            client.inbox.cancel_reads();
            request.finish(Ok(0));
        }
        ioctl::SET_OPTIONS => answer(
            request,
            sized::<_, { Options::all().bits() }>,
            |query: Query| {
                client
                    .inbox
                    .with_ledger(|ledger| ledger.options = Options::from_bits_retain(query.flags));
                Ok(())
            },
        ),
        ioctl::LIST_AGENTS | ioctl::CAPTURE if !client.is_administrator => {
            request.finish(Err(NtStatus::ACCESS_DENIED))
        }
        ioctl::LIST_ADAPTERS => list(request, &client.driver, report::adapters),
        ioctl::LIST_AGENTS => list(request, &client.driver, report::agents),
        ioctl::CAPTURE => answer(request, sized::<_, { Capture::STOP }>, |filter| {
            capture::configure(client, filter)
        }),
        ioctl::REGISTER_BUFFER => answer(request, sized::<_, 0>, |range| {
            buffers.register(client, &range)
        }),
        ioctl::DEREGISTER_BUFFER => {
            answer(
                request,
                sized::<_, 0>,
                |DeregisterBuffer { buffer, .. }| buffers.deregister(client, buffer),
            );
        }
        ioctl::ATTACH_RINGS => answer(request, sized::<_, 0>, |layout| {
            buffers.attach_rings(client, &layout)
        }),
        ioctl::DOORBELL => doorbell(client, request),
        _ => request.finish(Err(NtStatus::PROCEDURE_NOT_FOUND)),
    }
}

fn plain<T: FromBytes>(request: &Request) -> Result<T, NtStatus> {
    T::read_from_prefix(request.input(size_of::<T>())?)
        .map(|(value, _)| value)
        .map_err(|_| NtStatus::BUFFER_TOO_SMALL)
}

fn sized<T: FromBytes, const KNOWN_FLAGS: u32>(request: &Request) -> Result<T, NtStatus> {
    read_sized(request.input(size_of::<T>())?, KNOWN_FLAGS)
}

/// Checks both buffers before `act` runs, so that nothing is done whose result cannot be returned.
fn answer<I, O: IntoBytes + Immutable>(
    mut request: Request,
    decode: fn(&Request) -> Result<I, NtStatus>,
    act: impl FnOnce(I) -> Result<O, NtStatus>,
) {
    let result = decode(&request).and_then(|input| {
        if size_of::<O>() > 0 {
            request.map_output(size_of::<O>())?;
        }
        copy_prefix(request.output(), act(input)?.as_bytes());
        Ok(size_of::<O>())
    });
    request.finish(result);
}

fn list(mut request: Request, driver: &Driver, write: fn(&mut Report<'_>, &Driver)) {
    match sized::<Query, 0>(&request).and_then(|_| request.map_output(size_of::<ReportHeader>())) {
        Ok(()) => report::complete(request, driver, write),
        Err(status) => request.finish(Err(status)),
    }
}

fn doorbell(client: &Client, request: Request) {
    match sized::<Doorbell, 0>(&request)
        .and_then(|doorbell| client.submit_send_ring().map(|()| doorbell.wait_for))
    {
        Ok(wanted @ 1..) => client.inbox.wait_for_ring(request, wanted),
        submitted => {
            // After a failure too: this makes room in a clogged backlog, and ends a wait on corrupt rings.
            let refilled = client.inbox.refill_ring();
            request.finish(submitted.and(refilled).map(|()| 0));
        }
    }
}
