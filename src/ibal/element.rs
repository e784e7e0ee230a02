//! IBAL's MAD elements. On a RAW service each holds one packet.

use super::interface::Calls;
use core::{ffi::CStr, hint::assert_unchecked, mem::ManuallyDrop, ptr::NonNull};
use winmad_abi::mad::{self, class};
use winmad_abi::record::Address;
use winmad_ibal_sys::{ib_gid_t, ib_grh_t, ib_mad_element_t};

/// For IBAL's checked builds, which keep the pointer.
pub(super) const FILE: &CStr = c"winmad";

/// An element that is the driver's, and goes back to IBAL's pool when dropped.
///
/// Invariant: the driver owns it, no [`Loan`] names it, its buffer holds a packet, and `calls` is valid.
pub struct Element<'a> {
    pub(super) raw: NonNull<ib_mad_element_t>,
    pub(super) calls: &'a Calls,
}

/// Names an element from just before it is sent until it is put back.
///
/// Invariant: the element is not freed while this lives, since putting it back consumes this.
pub struct Loan {
    raw: NonNull<ib_mad_element_t>,
    buffer: NonNull<[u8; mad::SIZE]>,
}

// SAFETY: an element belongs to no thread.
unsafe impl Send for Loan {}

/// An element that is filled and has a [`Loan`], and is not with IBAL. Dropping it leaks it.
#[must_use]
pub struct Lent<'a>(pub(super) ManuallyDrop<Element<'a>>);

/// Where and how to send.
pub struct Envelope<'a> {
    pub address: &'a Address,
    /// Whether a reply from this port's firmware is to be delivered.
    pub may_be_local: bool,
    /// What the send callback reports.
    pub token: u32,
}

impl<'a> Element<'a> {
    pub fn packet(&mut self) -> &mut [u8; mad::SIZE] {
        let buffer = self.get().p_mad_buf;
        // SAFETY: there is a buffer, which the driver owns, and `self` is borrowed exclusively.
        unsafe {
            assert_unchecked(!buffer.is_null());
            &mut *buffer.cast()
        }
    }

    /// The work completion's status, normally 0.
    pub fn status(&self) -> u32 {
        self.get().status
    }

    /// The source of a received packet, but for its GRH.
    #[inline(always)]
    pub fn source(&self) -> Address {
        let raw = self.get();
        Address {
            qpn: u32::from_be(raw.remote_qp).into(),
            qkey: u32::from_be(raw.remote_qkey).into(),
            lid: u16::from_be(raw.remote_lid).into(),
            pkey_index: raw.pkey_index,
            service_level: raw.remote_sl,
            path_bits: raw.path_bits,
            ..Default::default()
        }
    }

    pub fn has_grh(&self) -> bool {
        self.get().grh_valid != 0
    }

    /// Adds a received packet's GRH to its source, and returns the GID to which it was sent.
    pub fn read_grh(&self, address: &mut Address) -> [u8; 16] {
        let raw = self.get();
        // SAFETY: every element has a GRH of its own.
        let grh = unsafe { raw.p_grh.read() };
        address.grh_valid = (raw.grh_valid as u8).max(1);
        address.version_class_flow = u32::from_be(grh.ver_class_flow).into();
        address.hop_limit = grh.hop_limit;
        address.gid = grh.src_gid.raw;
        grh.dest_gid.raw
    }

    /// Ends the filling of a packet that is to be sent.
    pub fn lend(mut self) -> (Lent<'a>, Loan) {
        let loan = Loan {
            raw: self.raw,
            buffer: NonNull::from(self.packet()),
        };
        (Lent(ManuallyDrop::new(self)), loan)
    }

    pub(super) fn get(&self) -> &ib_mad_element_t {
        // SAFETY: the driver owns the element.
        unsafe { self.raw.as_ref() }
    }
}

impl Drop for Element<'_> {
    fn drop(&mut self) {
        // SAFETY: the driver owns the element, and it is chained to no other.
        unsafe { (self.calls.put_mad)(FILE.as_ptr(), 0, self.raw.as_ptr()) };
    }
}

impl Lent<'_> {
    /// Gives the element back to IBAL's pool, if that is its loan.
    pub fn put(self, loan: Option<Loan>) {
        if loan.is_some_and(|loan| loan.raw == self.0.raw) {
            drop(ManuallyDrop::into_inner(self.0));
        }
    }

    /// It always has an implicit address vector and no retries, so that a barred adapter refuses it at once.
    #[inline(always)]
    pub(super) fn address(&mut self, envelope: &Envelope<'_>) {
        let (address, raw) = (envelope.address, self.raw());
        raw.context1 = envelope.token as usize as _;
        raw.remote_qp = address.qpn.get().to_be();
        raw.remote_qkey = address.qkey.get().to_be();
        raw.remote_lid = address.lid.get().to_be();
        raw.remote_sl = address.service_level;
        raw.path_bits = address.path_bits;
        raw.pkey_index = address.pkey_index;
        raw.resp_expected = envelope.may_be_local.into();
        // With 0, IBAL would divide by zero.
        raw.timeout_ms = envelope.may_be_local.into();
    }

    pub fn add_grh(&mut self, source: [u8; 16], to: &Address) {
        let raw = self.raw();
        raw.grh_valid = 1;
        let grh = ib_grh_t {
            ver_class_flow: to.version_class_flow.get().to_be(),
            hop_limit: to.hop_limit,
            src_gid: ib_gid_t { raw: source },
            dest_gid: ib_gid_t { raw: to.gid },
            ..Default::default()
        };
        // SAFETY: every element has a GRH of its own.
        unsafe { raw.p_grh.write(grh) };
    }

    fn raw(&mut self) -> &mut ib_mad_element_t {
        // SAFETY: the element is not with IBAL, and its loan reaches only the buffer.
        unsafe { self.0.raw.as_mut() }
    }
}

impl Loan {
    /// Turns a packet that IBAL has kept for too long into a directed route of 255 hops.
    ///
    /// If the adapter refuses to take it, it would stay in IBAL's queue for ever, and IBAL would free
    /// memory under it as the adapter goes. An invalid route is the one thing that IBAL fails without
    /// the adapter. This is the only write to an element that IBAL owns.
    pub fn invalidate_route(&self) {
        const CLASS: usize = 1;
        const HOP_COUNT: usize = 7;
        let bytes = self.buffer.cast::<u8>();
        // SAFETY: the buffer is alive, and the driver has no reference to it. The hop count goes first,
        // so that IBAL never sees a directed route that is valid.
        unsafe {
            bytes.add(HOP_COUNT).write_volatile(0xFF);
            bytes.add(CLASS).write_volatile(class::SUBNET_DIRECTED);
        }
    }
}
