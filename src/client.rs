//! An open handle, and the requests that come through it.

use crate::agent::Agent;
use crate::books::message::{Fault, Outgoing, Tracking};
use crate::driver::Driver;
use crate::inbox::Inbox;
use crate::kernel::control::File;
use crate::kernel::lock::{Mutex, SpinLock};
use crate::kernel::pool::copy_prefix;
use crate::kernel::process::caller_is_administrator;
use crate::kernel::request::{Opening, Request};
use crate::kernel::{pinned::Pinned, revocable::Lease, shared::Shared};
use crate::outlets::{Outlets, Read};
use crate::rings::{ReceiveRing, Rings, SendRing};
use winmad_abi::mad::{self, MadHeader};
use winmad_abi::record::{HEADER_SIZE, Header, Status};
use winmad_abi::{NtStatus, notice::Capture, ring::AttachRings};
use zerocopy::FromBytes;

pub struct Client {
    pub driver: Shared<Driver>,
    pub serial: u32,
    /// Whether its opener was. Captures hold M_Keys.
    pub is_administrator: bool,
    pub inbox: Inbox,
    pub capture_filter: SpinLock<Option<Capture>>,
    /// Its lock also keeps doorbells in order.
    send_ring: Mutex<Option<SendRing>>,
}

impl File for Client {
    fn open(opening: Opening<'_>) -> Result<Shared<Self>, NtStatus> {
        let driver = Driver::get()?;
        let client = Shared::new(Self {
            serial: driver.client_serials.next(),
            is_administrator: caller_is_administrator(),
            inbox: Inbox::new(Outlets::new(opening)?, driver.limits),
            capture_filter: SpinLock::new(None),
            send_ring: Mutex::new(None)?,
            driver,
        })?;
        client.driver.clients.insert(&client)?;
        Ok(client)
    }

    fn cleanup(&self) {
        // First, so that whatever is still being set up sees it and undoes itself.
        self.inbox.close();
        self.driver.capturing.remove(self);
        self.driver.clients.remove(self);
        self.driver.buffers.release_all(self);
        while let Some((agent, _)) = self.inbox.with_ledger(|ledger| ledger.agent_after(0)) {
            Agent::deregister(self, agent.id);
        }
    }

    fn read(&self, request: Request) {
        match Read::new(request) {
            Ok(read) => self.inbox.read(read),
            Err(refused) => refused.complete(),
        }
    }

    fn write(&self, request: Request) {
        let written = request
            .input(HEADER_SIZE + size_of::<MadHeader>())
            .and_then(|input| {
                let (header, message) =
                    Header::read_from_prefix(input).map_err(|_| NtStatus::BUFFER_TOO_SMALL)?;
                let header = Header {
                    length: message.len() as u32,
                    ..header
                };
                let send = Outgoing::new(header, 0, |head| _ = copy_prefix(head, message));
                let rest = message.get(mad::SIZE..).unwrap_or_default();
                self.submit(&send, &|to| _ = copy_prefix(to, rest), Fault::write_status)?;
                Ok(input.len())
            });
        request.finish(written);
    }

    fn ioctl(this: &Shared<Self>, request: Request, code: u32) {
        crate::ioctls::dispatch(this, request, code);
    }
}

impl Client {
    pub fn check_open(&self) -> Result<(), NtStatus> {
        if self.inbox.with_ledger(|ledger| ledger.is_closed()) {
            Err(NtStatus::FILE_CLOSED)
        } else {
            Ok(())
        }
    }

    /// A send that fails does so once: with the status that `refusal` gives its fault, or else with a record.
    fn submit(
        &self,
        send: &Outgoing,
        read_rest: &dyn Fn(&mut [u8]),
        refusal: fn(Fault) -> Option<NtStatus>,
    ) -> Result<(), NtStatus> {
        let (token, agent) = match self.inbox.with_ledger(|ledger| ledger.admit(send)) {
            Ok(admitted) => admitted,
            Err(fault) => {
                self.check_open()?;
                return refusal(fault)
                    .map_or_else(|| self.inbox.reject(send, fault.record_status()), Err);
            }
        };
        match agent.send(send, token, read_rest) {
            Ok(Tracking::Tracked) => {}
            // It has gone out, but IBAL would match no response to it.
            Ok(Tracking::Untracked) => self
                .inbox
                .end_send(token, (send.header.timeout > 0).then_some(Status::INVALID)),
            Err(fault) => match refusal(fault) {
                Some(status) if self.inbox.withdraw_send(token) => return Err(status),
                _ => self.inbox.end_send(token, Some(fault.record_status())),
            },
        }
        Ok(())
    }

    pub fn submit_send_ring(&self) -> Result<(), NtStatus> {
        let mut ring = self.send_ring.lock();
        ring.as_mut()
            .ok_or(NtStatus::INVALID_DEVICE_STATE)?
            .drain(|send, read_rest| self.submit(send, read_rest, |_| None))
    }

    pub fn attach_rings(&self, pages: Lease<Pinned>, layout: &AttachRings) -> Result<(), NtStatus> {
        let mut send_ring = self.send_ring.lock();
        if send_ring
            .as_ref()
            .is_some_and(|ring| ring.rings.check().is_ok())
        {
            return Err(NtStatus::INVALID_DEVICE_STATE);
        }
        let rings = Rings::new(pages, layout)?;
        // Corrupt rings may lie in the same place, and must be out of use before it is cleared.
        self.inbox.set_ring(None);
        rings.clear();
        *send_ring = Some(SendRing::new(rings.clone()));
        self.inbox.set_ring(Some(ReceiveRing::new(rings)));
        Ok(())
    }

    /// If they are in this buffer.
    pub fn detach_rings(&self, buffer: u64) {
        let mut send_ring = self.send_ring.lock();
        if send_ring
            .take_if(|ring| ring.rings.buffer == buffer)
            .is_some()
        {
            self.inbox.set_ring(None);
        }
    }
}
