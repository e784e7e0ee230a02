//! Sends, from a write or from the send ring.

use super::{Handle, agents::Registered};
use crate::adapter::{Agent, Unsent};
use crate::inbox::Admitted;
use crate::state::send::{Outgoing, SendError, Source};
use winmad_abi::{NtStatus, register::RmppMode};

/// How a send came, which decides how its failure is reported.
#[derive(Clone, Copy)]
enum Origin {
    Write,
    /// Every failure of a ring's entry is a record.
    Ring,
}

impl Origin {
    /// The status with which the request fails, or `None` if the failure is to be a record.
    fn status(self, error: SendError) -> Option<NtStatus> {
        match self {
            Self::Write => error.write_status(),
            Self::Ring => None,
        }
    }
}

impl Handle {
    /// Sends the input of a write.
    #[inline(always)]
    pub(super) fn send_written(&self, input: &[u8]) -> Result<(), NtStatus> {
        let mut send = Outgoing::empty();
        let message = send.load_write(input)?;
        let registered = self.agents.get(send.header.id);
        self.submit(&mut send, &message, registered.as_deref(), Origin::Write)
    }

    /// Sends what is queued in the send ring.
    pub(super) fn send_queued(&self) -> Result<(), NtStatus> {
        let (mut id, mut registered) = (0, None);
        self.buffers.drain_send_ring(|send, entry| {
            // Neighbours are mostly one agent's. If that has gone meanwhile, it admits nothing.
            if send.header.id != id {
                id = send.header.id;
                registered = self.agents.get(id);
            }
            self.submit(send, entry, registered.as_deref(), Origin::Ring)
        })
    }

    /// Sends a message. One that fails does so once: with a status, or else with a record.
    #[inline(always)]
    fn submit(
        &self,
        send: &mut Outgoing,
        source: &impl Source,
        registered: Option<&Registered>,
        origin: Origin,
    ) -> Result<(), NtStatus> {
        let Some(registered) = registered else {
            send.drop_high_half();
            return self.refuse(send, None, SendError::UnknownAgent, origin);
        };
        let agent = &*registered.agent;
        if agent.mode() == RmppMode::DEFAULT {
            send.drop_high_half();
        }
        let admitted = match agent.recipient().admit(send) {
            Ok(admitted) => admitted,
            Err(error) => return self.refuse(send, Some(agent), error, origin),
        };
        match agent.send_at_once(send, admitted) {
            Ok(()) => Ok(()),
            Err(admitted) => send_in_turn(registered, send, source, admitted, origin),
        }
    }

    /// Reports a send that was not admitted.
    #[cold]
    fn refuse(
        &self,
        send: &Outgoing,
        agent: Option<&Agent>,
        error: SendError,
        origin: Origin,
    ) -> Result<(), NtStatus> {
        crate::kernel::log::debug(&error);
        self.inbox.check_open()?;
        if let Some(status) = origin.status(error) {
            return Err(status);
        }
        let cause = error.record_status();
        self.inbox
            .reject(send, agent.map(Agent::recipient), cause)?;
        if let Some(agent) = agent {
            agent.capture_failure(&send.header, send.head(), cause);
        }
        Ok(())
    }
}

/// Sends an admitted message of any kind, or reports why it cannot go.
#[cold]
#[inline(never)]
fn send_in_turn(
    Registered { adapter, agent }: &Registered,
    send: &Outgoing,
    source: &impl Source,
    admitted: Admitted,
    origin: Origin,
) -> Result<(), NtStatus> {
    let Err(Unsent(error, outcome)) = adapter.send(agent, send, source, admitted) else {
        return Ok(());
    };
    if let Some(status) = origin.status(error) {
        agent.recipient().withdraw(outcome);
        return Err(status);
    }
    agent.end_send(outcome, Some(error.record_status()));
    Ok(())
}
