//! What a handle sends.

use std::time::Duration;
use std::{slice, vec};

use winmad_abi::record::{Header, MAX_TIMEOUT_MS};
use zerocopy::IntoBytes;

use crate::mad::{self, MadHeader};
use crate::{Address, AgentId, Error, Message, Result};

/// A MAD that is ready to go, with its agent, address, timeout, retries and context.
///
/// Sending borrows it, so it can be changed and sent again. It is the same to a
/// [`Device`](crate::Device) and to a [`Ring`](crate::Ring).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SendBuffer {
    agent: AgentId,
    address: Address,
    timeout_ms: u32,
    retries: u32,
    context: u64,
    mad: Vec<u8>,
}

impl SendBuffer {
    /// A send that expects no response. `mad` needs its 24-byte header; the driver pads it to 256
    /// bytes, and a longer one must be an [RMPP message](crate::RmppMessage).
    pub fn new(agent: AgentId, address: Address, mad: impl Into<Vec<u8>>) -> Self {
        Self {
            agent,
            address,
            timeout_ms: 0,
            retries: 0,
            context: 0,
            mad: mad.into(),
        }
    }

    /// A MAD of 256 bytes that are zero after `header`.
    pub fn with_header(agent: AgentId, address: Address, header: &MadHeader) -> Self {
        let mut buffer = Self::new(agent, address, header.as_bytes());
        buffer.set_length(mad::SIZE);
        buffer
    }

    /// The response to `request`, to be filled in: a copy of it, addressed to its sender, with the
    /// method that answers it and, for a directed route, the direction turned round.
    pub fn reply_to(request: &Message) -> Self {
        const DIRECTION_RETURNING: u16 = 0x8000;
        let mut header = request.header();
        header.method = match header.method {
            mad::method::SET => mad::method::GET_RESPONSE,
            mad::method::TRAP => mad::method::TRAP_REPRESS,
            mad::method::GET_TRACE_TABLE => mad::method::GET_TABLE_RESPONSE,
            method => method | mad::method::RESPONSE,
        };
        header
            .status
            .set(if header.class == mad::class::SUBNET_DIRECTED {
                DIRECTION_RETURNING
            } else {
                0
            });
        let body = request
            .data
            .get(size_of::<MadHeader>()..)
            .unwrap_or_default();
        Self::new(
            request.agent,
            request.reply_address(),
            [header.as_bytes(), body].concat(),
        )
    }

    /// Expects a response, and waits this long for it in each attempt, rounded up to a millisecond.
    /// The send then has exactly one outcome: the response, or a [`Failure`](crate::Failure).
    #[must_use]
    pub fn with_timeout(self, timeout: Duration) -> Self {
        let timeout_ms = timeout
            .as_nanos()
            .div_ceil(1_000_000)
            .min(MAX_TIMEOUT_MS.into()) as u32;
        Self { timeout_ms, ..self }
    }

    /// Sets the number of attempts after the first.
    #[must_use]
    pub fn with_retries(self, retries: u32) -> Self {
        Self { retries, ..self }
    }

    /// Sets a number that comes back with the outcome, in [`Message::context`].
    ///
    /// Without shared rings this crate finds it again by agent and transaction id, and only for a
    /// send that has a timeout.
    #[must_use]
    pub fn with_context(self, context: u64) -> Self {
        Self { context, ..self }
    }

    /// Starts a batch with this send and `next`.
    pub fn chain(self, next: Self) -> Batch {
        Batch(vec![self, next])
    }

    /// The agent that sends it.
    pub fn agent(&self) -> AgentId {
        self.agent
    }

    /// Where it goes.
    pub fn address(&self) -> &Address {
        &self.address
    }

    /// Where it goes, for changing.
    pub fn address_mut(&mut self) -> &mut Address {
        &mut self.address
    }

    /// The wait in each attempt. Zero if no response is expected.
    pub fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_ms.into())
    }

    /// The attempts after the first.
    pub fn retries(&self) -> u32 {
        self.retries
    }

    /// The caller's number.
    pub fn context(&self) -> u64 {
        self.context
    }

    /// The MAD, from its header on.
    pub fn mad(&self) -> &[u8] {
        &self.mad
    }

    /// The MAD, for changing.
    pub fn mad_mut(&mut self) -> &mut [u8] {
        &mut self.mad
    }

    /// Cuts the MAD, or extends it with zeros.
    pub fn set_length(&mut self, length: usize) {
        self.mad.resize(length, 0);
    }

    /// The bytes that a write of this send carries, for use with a [transport](crate::transport).
    pub fn to_record(&self) -> Result<Vec<u8>> {
        Ok([self.record_header()?.as_bytes(), &self.mad].concat())
    }

    pub(crate) fn record_header(&self) -> Result<Header> {
        const LONGEST: usize = i32::MAX as usize;
        let (length, shortest) = (self.mad.len(), size_of::<MadHeader>());
        if !(shortest..=LONGEST).contains(&length) {
            return Err(Error::Invalid(format!(
                "a MAD has from {shortest} to {LONGEST} bytes, not {length}"
            )));
        }
        Ok(Header {
            id: self.agent.0,
            address: self.address.into(),
            timeout: self.timeout_ms,
            retries: self.retries,
            length: length as u32,
            ..Header::default()
        })
    }
}

/// Sends that go together, in order. Through a [`Ring`](crate::Ring) they cost one request.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Batch(Vec<SendBuffer>);

impl Batch {
    /// An empty batch.
    pub fn new() -> Self {
        Self::default()
    }

    /// Adds a send, and gives the batch back.
    #[must_use]
    pub fn chain(mut self, next: SendBuffer) -> Self {
        self.push(next);
        self
    }

    /// Adds a send.
    pub fn push(&mut self, next: SendBuffer) {
        self.0.push(next);
    }

    /// The number of sends.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The sends, in order.
    pub fn iter(&self) -> slice::Iter<'_, SendBuffer> {
        self.0.iter()
    }
}

impl FromIterator<SendBuffer> for Batch {
    fn from_iter<I: IntoIterator<Item = SendBuffer>>(sends: I) -> Self {
        Self(sends.into_iter().collect())
    }
}

impl IntoIterator for Batch {
    type Item = SendBuffer;
    type IntoIter = vec::IntoIter<SendBuffer>;

    fn into_iter(self) -> Self::IntoIter {
        self.0.into_iter()
    }
}

impl<'a> IntoIterator for &'a Batch {
    type Item = &'a SendBuffer;
    type IntoIter = slice::Iter<'a, SendBuffer>;

    fn into_iter(self) -> Self::IntoIter {
        self.iter()
    }
}
