//! MAD elements, and who owns each.

use std::collections::VecDeque;
use std::mem::offset_of;
use std::ptr::NonNull;

use rustc_hash::FxHashMap;
use winmad_ibal_sys as sys;
use winmad_sim_fabric::{Grh, MAD_SIZE, Mad};

use crate::objects::Handle;
use crate::receive::Message;
use crate::send::{Address, Peer, SendId};
use crate::state::{Effect, Effects, State};
use crate::{Error, Misuse, Result};

/// Fills an element that has been put, so that a later use shows.
const FREED: u8 = 0xDD;
/// Follows a receive buffer, where IBAL has other people's memory.
pub const BEYOND_BUFFER: u8 = 0xBD;

/// IBAL's own vendor-class sender overstates its message by this much.
const REASSEMBLY_PADDING: usize = 36;
/// How much of a lying RMPP length is backed by memory, and how much of that is marked.
const OVERRUN_LIMIT: usize = 256 << 20;
const OVERRUN_MARKED: usize = 4096;

/// A put element rests behind this many others before it is reused, and beyond the second figure
/// its memory is given back.
const QUARANTINE: usize = 128;
const SPARES: usize = 1024;

#[repr(C)]
struct Record {
    fields: sys::ib_mad_element_t,
    grh: Grh,
    inline: Mad,
    beyond: [u8; 64],
    /// The buffer, if it is not the inline one.
    large: Vec<u8>,
}

const VISIBLE: usize = offset_of!(Record, beyond);

/// An element's address. The model follows it only while the pool lists it, and the client has
/// either handed it over or not been given it yet, so no other reference to it exists.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub(crate) struct Element(NonNull<Record>);

// SAFETY: a record is plain memory, and the pool's lock orders each change of its owner.
unsafe impl Send for Element {}

impl Element {
    pub fn from_raw(pointer: *mut sys::ib_mad_element_t) -> Option<Self> {
        NonNull::new(pointer.cast()).map(Self)
    }

    pub fn as_raw(self) -> *mut sys::ib_mad_element_t {
        self.0.as_ptr().cast()
    }

    fn record(&mut self) -> &mut Record {
        // SAFETY: the type's invariant.
        unsafe { self.0.as_mut() }
    }

    fn visible_bytes(&mut self) -> &mut [u8; VISIBLE] {
        // SAFETY: the type's invariant. These bytes are always written whole, and any value will do.
        unsafe { self.0.cast().as_mut() }
    }

    pub fn fields(&mut self) -> &mut sys::ib_mad_element_t {
        &mut self.record().fields
    }

    pub fn inline_buffer(&mut self) -> &Mad {
        &self.record().inline
    }

    pub fn buffer(&mut self) -> &mut [u8] {
        let record = self.record();
        if record.large.is_empty() {
            &mut record.inline
        } else {
            &mut record.large
        }
    }

    /// Gives a new element its size, and a separate buffer unless `large` is empty.
    pub fn set_buffer(&mut self, size: u32, large: Vec<u8>) {
        self.record().large = large;
        let buffer = self.buffer().as_mut_ptr();
        let record = self.record();
        record.fields.size = size;
        record.fields.p_mad_buf = buffer;
        record.fields.p_grh = (&raw mut record.grh).cast();
    }

    pub fn peer(&mut self) -> Peer {
        let Record { fields, grh, .. } = self.record();
        Peer {
            address: Address {
                lid: u16::from_be(fields.remote_lid),
                sl: fields.remote_sl,
                path_bits: fields.path_bits,
                grh: (fields.grh_valid != 0).then_some(*grh),
            },
            qp: u32::from_be(fields.remote_qp),
            qkey: u32::from_be(fields.remote_qkey),
            pkey_index: fields.pkey_index,
        }
    }

    /// Makes a new element a received one.
    pub fn fill(&mut self, message: Message, peer: &Peer) {
        self.record()
            .inline
            .copy_from_slice(&message.bytes()[..MAD_SIZE]);
        match message {
            Message::Single(_) => self.set_buffer(MAD_SIZE as u32, Vec::new()),
            Message::Reassembled(bytes, size) if bytes.len() == MAD_SIZE => {
                self.set_buffer(size, Vec::new())
            }
            Message::Reassembled(bytes, size) => {
                self.set_buffer(size, padded(bytes, size as usize))
            }
        }
        let Record { fields, grh, .. } = self.record();
        fields.remote_qp = peer.qp.to_be();
        fields.remote_qkey = peer.qkey.to_be();
        fields.remote_lid = peer.address.lid.to_be();
        fields.remote_sl = peer.address.sl;
        fields.path_bits = peer.address.path_bits;
        fields.pkey_index = peer.pkey_index;
        if let Some(header) = peer.address.grh {
            *grh = header;
            fields.grh_valid = sys::IB_RECV_OPT_GRH_VALID;
        }
    }
}

/// Lets a client that trusts `size` read marked bytes rather than the simulator's heap.
fn padded(mut bytes: Vec<u8>, size: usize) -> Vec<u8> {
    let end = bytes.len() + REASSEMBLY_PADDING;
    if size <= end {
        bytes.resize(end, 0);
        return bytes;
    }
    let mut buffer = vec![0; size.clamp(end + OVERRUN_MARKED, end + OVERRUN_LIMIT)];
    buffer[..bytes.len()].copy_from_slice(&bytes);
    buffer[end..][..OVERRUN_MARKED].fill(BEYOND_BUFFER);
    buffer
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Owner {
    Client,
    Send(SendId),
    Response(SendId),
}

struct Loan {
    owner: Owner,
    /// The PD or AL handle whose destruction waits for the element.
    holder: Handle,
}

#[derive(Default)]
pub(crate) struct Pool {
    live: FxHashMap<Element, Loan>,
    freed: VecDeque<Element>,
}

impl Pool {
    pub fn len(&self) -> usize {
        self.live.len()
    }

    pub fn owner(&self, element: Element) -> Option<Owner> {
        Some(self.live.get(&element)?.owner)
    }

    pub fn set_owner(&mut self, element: Element, owner: Owner) {
        self.live.get_mut(&element).expect("the model has it").owner = owner;
    }

    /// Checks that an element from a client is the client's to give, and returns its holder.
    pub fn check_owned(&self, element: Element) -> Result<Handle> {
        let problem = match self.live.get(&element) {
            Some(&Loan {
                owner: Owner::Client,
                holder,
            }) => return Ok(holder),
            Some(_) => "belongs to IBAL until its send callback",
            None if self.freed.contains(&element) => "has already been put",
            None => "did not come from IBAL, or was put long ago",
        };
        Err(Error::Misuse(
            Misuse::BadElement,
            format!("the element {problem}"),
        ))
    }

    fn take(&mut self, effects: &mut Effects) -> Element {
        let recycled = if self.freed.len() > QUARANTINE {
            self.freed.pop_front()
        } else {
            None
        };
        let Some(mut element) = recycled else {
            let record = Record {
                fields: sys::ib_mad_element_t::default(),
                grh: [0; _],
                inline: [0; _],
                beyond: [BEYOND_BUFFER; _],
                large: Vec::new(),
            };
            return Element(Box::leak(Box::new(record)).into());
        };
        if *element.visible_bytes() != [FREED; VISIBLE] {
            effects.push(Effect::Report(
                Misuse::BadElement,
                "an element was written after it was put".into(),
            ));
        }
        element.visible_bytes().fill(0);
        element
    }

    fn give_back(&mut self, mut element: Element) {
        element.record().large = Vec::new();
        element.visible_bytes().fill(FREED);
        self.freed.push_back(element);
        if self.freed.len() > SPARES {
            self.freed.pop_front().into_iter().for_each(deallocate);
        }
    }
}

fn deallocate(element: Element) {
    // SAFETY: `take` leaked the box, and the pool is forgetting its one entry for it.
    drop(unsafe { Box::from_raw(element.0.as_ptr()) });
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.live
            .keys()
            .chain(&self.freed)
            .copied()
            .for_each(deallocate);
    }
}

impl State {
    /// A zeroed element with no buffer yet.
    pub fn allocate_element(
        &mut self,
        holder: Handle,
        owner: Owner,
        effects: &mut Effects,
    ) -> Element {
        let element = self.pool.take(effects);
        self.pool.live.insert(element, Loan { owner, holder });
        self.objects
            .get_mut(holder)
            .expect("a holder outlives its children")
            .elements += 1;
        element
    }

    pub fn free_element(&mut self, element: Element) {
        let loan = self
            .pool
            .live
            .remove(&element)
            .expect("an element is freed once");
        if let Some(holder) = self.objects.get_mut(loan.holder) {
            holder.elements -= 1;
        }
        self.pool.give_back(element);
    }

    /// Frees the elements that the client still has of holders that are gone.
    pub fn free_orphans(&mut self) {
        let is_orphan =
            |loan: &Loan| loan.owner == Owner::Client && self.objects.get(loan.holder).is_none();
        let orphans = self
            .pool
            .live
            .iter()
            .filter(|(_, loan)| is_orphan(loan))
            .map(|(&element, _)| element);
        for element in orphans.collect::<Vec<_>>() {
            self.free_element(element);
        }
    }
}
