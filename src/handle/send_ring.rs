//! The consumer of a handle's send ring.

use crate::inbox::Rings;
use crate::kernel::{pool::OutOfRange, shared::Shared};
use crate::state::send::{Outgoing, Source};
use winmad_abi::NtStatus;
use winmad_abi::ring::{Cursor, ENTRY_HEADER_SIZE, entry_size};

pub struct SendRing {
    rings: Shared<Rings>,
    consumed: Cursor,
}

/// The message of the entry that is being submitted.
impl Source for SendRing {
    fn read_at(&self, offset: usize, to: &mut [u8]) -> Result<(), OutOfRange> {
        let ring = self.rings.send();
        let skipped = (ENTRY_HEADER_SIZE + offset) as u32;
        ring.read(ring.geometry().advance(self.consumed.offset, skipped), to)
    }
}

impl SendRing {
    pub fn new(rings: Shared<Rings>) -> Self {
        Self {
            rings,
            consumed: Cursor::default(),
        }
    }

    pub fn rings(&self) -> &Rings {
        &self.rings
    }

    /// Submits what is queued now, so that a client cannot keep this running. An entry for which
    /// `submit` fails stays queued.
    pub fn drain(
        &mut self,
        submit: impl FnMut(&mut Outgoing, &Self) -> Result<(), NtStatus>,
    ) -> Result<(), NtStatus> {
        let produced = self.rings.sent()?;
        let geometry = self.rings.send().geometry();
        let queued = geometry.used(produced.offset, self.consumed.offset);
        let submitted = self.submit_each(queued, submit);
        self.rings.send().set_consumer(self.consumed);
        submitted
    }

    fn submit_each(
        &mut self,
        mut queued: u32,
        mut submit: impl FnMut(&mut Outgoing, &Self) -> Result<(), NtStatus>,
    ) -> Result<(), NtStatus> {
        let rings = &*self.rings;
        let mut send = Outgoing::empty();
        while queued > 0 {
            let read = |to: &mut [u8]| rings.send().read(self.consumed.offset, to);
            rings.checked(send.load_entry(queued as usize, read))?;
            let size = entry_size(send.header.length);
            if send.prefix.flags != 0 || size > queued.into() {
                return Err(rings.shut_down().into());
            }
            submit(&mut send, self)?;
            queued -= size as u32;
            self.consumed = rings.send().geometry().step(self.consumed, size as u32);
        }
        Ok(())
    }
}
