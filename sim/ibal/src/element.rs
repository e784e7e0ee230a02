//! MAD elements, and who owns each.

use std::collections::VecDeque;
use std::mem::offset_of;
use std::ptr::NonNull;

use rustc_hash::FxHashMap;
use winmad_ibal_sys as sys;
use winmad_sim_fabric::{Grh, MAD_SIZE, Mad};

use crate::address::{Address, Remote};
use crate::buffer::LargeBuffer;
use crate::objects::Handle;
use crate::receive::Message;
use crate::send::SendId;
use crate::state::{Effect, Effects, State};
use crate::{Error, Misuse, Result};

/// Fills an element that has been put, so that a later use shows.
const FREED: u8 = 0xDD;
/// Follows the inline buffer, where IBAL has the rest of its private record.
pub const BEYOND_BUFFER: u8 = 0xBD;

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
    large: LargeBuffer,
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

    pub fn inline_buffer(&mut self) -> &mut Mad {
        &mut self.record().inline
    }

    pub fn buffer(&mut self) -> &mut [u8] {
        let record = self.record();
        record.large.bytes().unwrap_or(&mut record.inline)
    }

    /// Whether its buffer is the inline one, which is what the adapter transmits.
    pub fn is_inline(&mut self) -> bool {
        self.record().large.bytes().is_none()
    }

    /// Gives a new element its size and its buffer.
    pub fn set_buffer(&mut self, size: u32, large: LargeBuffer) {
        self.record().large = large;
        let buffer = self.buffer().as_mut_ptr();
        let record = self.record();
        record.fields.size = size;
        record.fields.p_mad_buf = buffer;
        record.fields.p_grh = (&raw mut record.grh).cast();
    }

    /// Moves a new element's fields as a member inserted ahead of `p_mad_buf` would. It can then only be put.
    pub fn insert_member(&mut self) {
        const START: usize = offset_of!(sys::ib_mad_element_t, p_mad_buf);
        const MEMBER: usize = size_of::<u64>();
        self.visible_bytes()[START..size_of::<sys::ib_mad_element_t>()].rotate_right(MEMBER);
    }

    pub fn remote(&mut self) -> Remote {
        let Record { fields, grh, .. } = self.record();
        Remote {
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
    pub fn fill(&mut self, message: Message, remote: &Remote) {
        self.record()
            .inline
            .copy_from_slice(&message.bytes()[..MAD_SIZE]);
        match message {
            Message::Single(_) => self.set_buffer(MAD_SIZE as u32, LargeBuffer::None),
            Message::Reassembled(bytes, size) if bytes.len() == MAD_SIZE => {
                self.set_buffer(size, LargeBuffer::None)
            }
            Message::Reassembled(bytes, size) => {
                self.set_buffer(size, LargeBuffer::received(bytes, size as usize))
            }
        }
        self.set_remote(remote);
    }

    pub fn set_remote(&mut self, remote: &Remote) {
        let Record { fields, grh, .. } = self.record();
        fields.remote_qp = remote.qp.to_be();
        fields.remote_qkey = remote.qkey.to_be();
        fields.remote_lid = remote.address.lid.to_be();
        fields.remote_sl = remote.address.sl;
        fields.path_bits = remote.address.path_bits;
        fields.pkey_index = remote.pkey_index;
        if let Some(header) = remote.address.grh {
            *grh = header;
            fields.grh_valid = sys::IB_RECV_OPT_GRH_VALID;
        }
    }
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
    /// The adapter whose deregistration waits for it.
    adapter: usize,
}

#[derive(Default)]
pub(crate) struct Pool {
    live: FxHashMap<Element, Loan>,
    freed: VecDeque<Element>,
    /// With no verifier to tell of a write after a put, an element is reused while it is still cached.
    pub is_unchecked: bool,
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

    /// Checks that an element from a client is the client's to give.
    pub fn check_owned(&self, element: Element) -> Result<()> {
        let problem = match self.live.get(&element) {
            Some(&Loan {
                owner: Owner::Client,
                ..
            }) => return Ok(()),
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
        let recycled = if self.is_unchecked {
            self.freed.pop_back()
        } else if self.freed.len() > QUARANTINE {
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
                large: LargeBuffer::None,
            };
            return Element(Box::leak(Box::new(record)).into());
        };
        if !self.is_unchecked && *element.visible_bytes() != [FREED; VISIBLE] {
            effects.push(Effect::Report(
                Misuse::BadElement.rule(),
                "an element was written after it was put".into(),
            ));
        }
        element.visible_bytes().fill(0);
        element
    }

    fn give_back(&mut self, mut element: Element) {
        element.record().large = LargeBuffer::None;
        if !self.is_unchecked {
            element.visible_bytes().fill(FREED);
        }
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
        adapter: usize,
        owner: Owner,
        effects: &mut Effects,
    ) -> Element {
        let element = self.pool.take(effects);
        self.pool.live.insert(
            element,
            Loan {
                owner,
                holder,
                adapter,
            },
        );
        self.adapters.0[adapter].elements += 1;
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
        self.objects.queue_if_idle(loan.holder);
        self.adapters.0[loan.adapter].elements -= 1;
        self.pool.give_back(element);
    }

    /// Frees every element of an adapter, whoever has it.
    pub fn free_elements_of(&mut self, adapter: usize) {
        let loans = self
            .pool
            .live
            .iter()
            .filter(|(_, loan)| loan.adapter == adapter);
        for element in loans.map(|(&element, _)| element).collect::<Vec<_>>() {
            self.free_element(element);
        }
    }
}
