//! How an incoming transfer ends: delivered and remembered for a while, or given up.

use super::packet::Control;
use super::peers::Usage;
use super::table::{Id, Key};
use super::transfers::Transfer;
use super::{Engine, Event, Host, Loss, Lost, Micros, Report, SECOND};
use crate::kernel::pool::NoMemory;
use winmad_abi::register::RmppMode;

/// A finished transfer is remembered for this long, so that a lost final ACK can be repeated.
const MEMORY: Micros = 10 * SECOND;
/// Past this many, the oldest are forgotten early.
const MAX_REMEMBERED: u32 = 2048;

impl<H: Host> Engine<H> {
    /// Delivers a transfer whose last segment has come, or starts to rebuild it.
    pub(super) fn complete_transfer(&mut self, id: Id) -> Option<Event<H>> {
        let transfer = self.transfers.get_mut(id)?;
        let assembly = transfer.assembly.as_ref()?;
        if !assembly.needs_rebuilding() {
            return self.deliver_transfer(id);
        }
        let Ok(rebuild) = assembly.start_rebuilding() else {
            return self.refuse_transfer(id, Loss::NoRoom);
        };
        transfer.rebuild = Some(rebuild);
        transfer.replaceable = false;
        let agent = transfer.agent;
        self.transfer_deadlines.cancel(&mut self.transfers, id);
        self.transfers.push_back(&mut self.rebuilding, id);
        self.wake_by(self.now);
        self.event(agent, Report::Nothing)
    }

    /// Does one step of the first transfer that is being rebuilt.
    pub(super) fn rebuild_some(&mut self) -> Option<Event<H>> {
        let id = self.rebuilding.first();
        let transfer = self.transfers.get_mut(id)?;
        let (assembly, rebuild) = (transfer.assembly.as_mut()?, transfer.rebuild.as_mut()?);
        match assembly.rebuild(&transfer.first, rebuild) {
            Ok(true) => self.deliver_transfer(id),
            Ok(false) => {
                let request = transfer.request;
                self.go_on(request, self.now);
                // A long one must not hold up the others.
                self.transfers.unlink(&mut self.rebuilding, id);
                self.transfers.push_back(&mut self.rebuilding, id);
                None
            }
            Err(NoMemory) => self.refuse_transfer(id, Loss::NoRoom),
        }
    }

    fn deliver_transfer(&mut self, id: Id) -> Option<Event<H>> {
        let transfer = self.transfers.get_mut(id)?;
        let (agent, request, source) = (transfer.agent, transfer.request, transfer.source);
        let is_default = self.agents.get(agent)?.info.mode == RmppMode::DEFAULT;
        let message = if is_default && transfer.first.is_busy() {
            None
        } else {
            Some(transfer.assembly.as_mut()?.take_message())
        };
        transfer.replaceable = is_default;
        self.release_transfer(id);
        self.remember(id);
        match message {
            Some(message) => {
                let outcome = self.end(request);
                self.event(agent, Report::Message(message, source, outcome))
            }
            None if request != Id::NONE => self.answered_busy(request),
            None => {
                self.count(agent, |info| &mut info.busy);
                self.event(agent, Report::Nothing)
            }
        }
    }

    /// Without memory for this, a repeat of the segment is taken for a new message.
    pub(super) fn remember_lone_segment(&mut self, transfer: Transfer, key: Key) {
        if let Some(agent) = self.agents.get_mut(transfer.agent)
            && let Ok(id) = self.transfers.insert(transfer)
        {
            self.transfers.index(id, key);
            self.transfers.push_back(&mut agent.transfers, id);
            self.remember(id);
        }
    }

    fn remember(&mut self, id: Id) {
        if self.remembered_count == MAX_REMEMBERED {
            self.forget_transfer(self.remembered.first());
        }
        self.remembered_count += 1;
        self.transfers.push_back(&mut self.remembered, id);
        self.set_transfer_deadline(id, self.now + MEMORY);
    }

    /// Stops a transfer for which there is no room, and fails its request.
    pub(super) fn refuse_transfer(&mut self, id: Id, cause: Loss) -> Option<Event<H>> {
        let transfer = self.transfers.get(id)?;
        let assembly = transfer.assembly.as_ref()?;
        let lost = Lost {
            cause,
            first: transfer.first,
            source: transfer.source,
            length: assembly.least_length(transfer.first.common.class),
        };
        let (agent, request) = (transfer.agent, transfer.request);
        self.abort_transfer(id, Control::Stop);
        let outcome = self.end(request);
        self.event(agent, Report::Lost(lost, outcome))
    }

    /// Gives up an open transfer, and tells its sender. Its request goes on waiting.
    pub(super) fn abort_transfer(&mut self, id: Id, control: Control) {
        let Some(transfer) = self.transfers.get(id) else {
            return;
        };
        let (agent, first, source) = (transfer.agent, transfer.first, transfer.source);
        let needed = transfer.request != Id::NONE;
        self.forget_transfer(id);
        self.count(agent, |info| &mut info.aborts);
        self.send_control(agent, (&first, &source), control, needed);
    }

    pub(super) fn forget_transfer(&mut self, id: Id) {
        let Some(transfer) = self.transfers.get(id) else {
            return;
        };
        let agent = transfer.agent;
        if transfer.assembly.is_some() {
            self.release_transfer(id);
        } else {
            self.transfers.unlink(&mut self.remembered, id);
            self.remembered_count -= 1;
        }
        if let Some(agent) = self.agents.get_mut(agent) {
            self.transfers.unlink(&mut agent.transfers, id);
        }
        self.transfer_deadlines.cancel(&mut self.transfers, id);
        self.transfers.remove(id);
        if self.transfers.can_shrink() {
            self.start_idling();
        }
    }

    /// Lets go of all that an open transfer holds, but for its entry.
    fn release_transfer(&mut self, id: Id) {
        let Some(transfer) = self.transfers.get_mut(id) else {
            return;
        };
        self.peers
            .change(transfer.peer, &mut transfer.counted, Usage::default());
        if let Some(agent) = self.agents.get_mut(transfer.agent) {
            agent.info.transfers -= 1;
        }
        if let Some(request) = self.sends.get_mut(core::mem::take(&mut transfer.request)) {
            request.response = Id::NONE;
        }
        self.has_news = true;
        if let Some(assembly) = transfer.assembly.take() {
            self.litter.add_message(assembly.message);
        }
        match transfer.rebuild.take() {
            Some(rebuild) => {
                self.litter.add_message(rebuild.message);
                self.transfers.unlink(&mut self.rebuilding, id);
            }
            None => self.transfers.unlink(&mut self.unsolicited, id),
        }
    }
}
