//! RAW MAD services, each on its own alias of a port's QP0 or QP1. IBAL only carries their packets.

use super::ca::Qps;
use super::element::{Element, Envelope, FILE, Lent};
use super::interface::Calls;
use super::{Ca, IbalError, check};
use crate::kernel::pool::{NoMemory, try_box};
use crate::kernel::{revocable::OwnedGuard, shared::Shared};
use alloc::boxed::Box;
use core::ffi::c_void;
use core::mem::ManuallyDrop;
use core::ptr::{NonNull, null_mut};
use winmad_abi::{be, mad, record::Status};
use winmad_ibal_sys::*;

/// Both calls come up to dispatch level, on any thread, at once, and even from inside a send.
///
/// It is dropped at passive level once no more can come, which can be well after its service is.
pub trait MadHandler: Send + Sync + 'static {
    fn received(&self, element: Element<'_>);
    /// IBAL has transmitted a packet, or failed to.
    fn returned(&self, element: Lent<'_>, token: u32, transmission: Transmission);
}

/// What became of a packet.
#[derive(Clone, Copy)]
pub struct Transmission(ib_wc_status_t);

impl Transmission {
    #[inline(always)]
    pub fn result(self) -> Result<(), Status> {
        // A RAW service matches nothing, so a packet that may be local always seems to time out.
        if self.0 == IB_WCS_SUCCESS || self.is_batched() {
            return Ok(());
        }
        Err(failure(self.0))
    }

    /// Whether IBAL's timer returned it. One DPC then returns all of the service's that are due.
    pub fn is_batched(self) -> bool {
        self.0 == IB_WCS_TIMEOUT_RETRY_ERR
    }
}

/// A port's QP0 or QP1.
#[derive(Clone, Copy)]
pub struct SpecialQp {
    pub port_guid: be::U64,
    pub number: u8,
}

/// The unsolicited MADs that a listener owns in IBAL.
#[derive(Clone, Copy, Default)]
pub struct Ownership {
    pub class: u8,
    pub version: u8,
    /// Bit `m` is method `m`.
    pub methods: u128,
}

#[derive(Clone, Copy, thiserror_no_std::Error)]
pub enum ServiceError {
    #[error("{0}")]
    NoMemory(#[from] NoMemory),
    /// IBAL has one status for both.
    #[error("a kernel client of IBAL holds a method, or IBAL has no memory")]
    ClaimRefused,
    #[error("{0}")]
    Ibal(#[from] IbalError),
}

/// What IBAL's callbacks are given. The QP's destroy callback frees it.
struct Context<H> {
    handler: H,
    calls: Calls,
    qps: Shared<Qps>,
}

/// A service that owns no methods, and sends.
///
/// Dropping it starts its destruction, and does not wait. Unless the adapter is going, IBAL must
/// have returned all its packets by then, or a response can make IBAL free the service twice.
///
/// Invariant: `qp` is open, and once `open` has returned, so are `pool` and `service`.
pub struct Service {
    qp: Handle,
    pool: Handle,
    service: Handle,
    destroyed: unsafe extern "win64" fn(*mut c_void),
    ca: OwnedGuard<Ca>,
}

// SAFETY: IBAL's handles belong to no thread.
unsafe impl Send for Service {}
// SAFETY: IBAL synchronises their use.
unsafe impl Sync for Service {}

/// A service that owns methods. It cannot send, so it is safe to drop at any time, and its methods
/// are free at once.
pub struct Listener {
    _service: Service,
}

impl Listener {
    /// Opens a listener. The handler can be called before this returns.
    pub fn open(
        ca: OwnedGuard<Ca>,
        qp: SpecialQp,
        ownership: Ownership,
        handler: impl MadHandler,
    ) -> Result<Self, ServiceError> {
        let _service = Service::register(ca, qp, ownership, handler)?;
        Ok(Self { _service })
    }
}

impl Service {
    /// Opens a service. The handler can be called before this returns.
    pub fn open(
        ca: OwnedGuard<Ca>,
        qp: SpecialQp,
        handler: impl MadHandler,
    ) -> Result<Self, ServiceError> {
        Self::register(ca, qp, Ownership::default(), handler)
    }

    fn register<H: MadHandler>(
        ca: OwnedGuard<Ca>,
        qp: SpecialQp,
        ownership: Ownership,
        handler: H,
    ) -> Result<Self, ServiceError> {
        let (mut this, context) = Self::open_qp(ca, qp, handler)?;
        let request = ib_mad_svc_t {
            mad_svc_context: context,
            pfn_mad_send_cb: Some(returned::<H>),
            pfn_mad_recv_cb: Some(received::<H>),
            support_unsol: (ownership.methods != 0).into(),
            mgmt_class: ownership.class,
            mgmt_version: ownership.version,
            method_array: core::array::from_fn(|method| {
                (ownership.methods >> method & 1 == 1).into()
            }),
            svc_type: IB_MAD_SVC_RAW,
        };
        // SAFETY: `qp` is open, and the context lasts until its destroy callback.
        match unsafe {
            (this.ca.calls().reg_mad_svc)(this.qp, &raw const request, &raw mut this.service)
        } {
            IB_SUCCESS => Ok(this),
            IB_INSUFFICIENT_MEMORY if ownership.methods != 0 => Err(ServiceError::ClaimRefused),
            status => Err(IbalError(status).into()),
        }
    }

    /// Returns the QP, and its context.
    fn open_qp<H: MadHandler>(
        ca: OwnedGuard<Ca>,
        special: SpecialQp,
        handler: H,
    ) -> Result<(Self, *mut c_void), ServiceError> {
        let context = Box::into_raw(try_box(Context {
            handler,
            calls: *ca.calls(),
            qps: ca.qps.clone(),
        })?);
        let request = ib_qp_create_t {
            qp_type: match special.number {
                0 => IB_QPT_QP0_ALIAS,
                _ => IB_QPT_QP1_ALIAS,
            },
            sq_depth: 1,
            rq_depth: 1,
            sq_sge: 1,
            rq_sge: 1,
            sq_signaled: 1,
            ..Default::default()
        };
        let (mut pool, mut qp) = (null_mut(), null_mut());
        // SAFETY: `pd` is open, and the rest are locals.
        let opened = check(unsafe {
            (ca.calls().get_spl_qp)(
                ca.pd,
                special.port_guid.get().to_be(),
                &raw const request,
                context.cast(),
                None,
                &raw mut pool,
                &raw mut qp,
            )
        });
        if let Err(error) = opened {
            // SAFETY: there is no QP, so the box is still ours.
            drop(unsafe { Box::from_raw(context) });
            return Err(error.into());
        }
        ca.qps.add();
        let this = Self {
            qp,
            pool,
            service: null_mut(),
            destroyed: destroyed::<H>,
            ca,
        };
        Ok((this, context.cast()))
    }

    /// An element with a packet of zeros. The error is the status of the send's failure record.
    #[inline]
    pub fn new_element(&self) -> Result<Element<'_>, Status> {
        let (calls, mut raw) = (self.ca.calls(), null_mut());
        // SAFETY: `pool` is open, and the file name is static.
        let got = unsafe { (calls.get_mad)(FILE.as_ptr(), 0, self.pool, mad::SIZE, &raw mut raw) };
        check(got).map_err(refusal)?;
        let raw = NonNull::new(raw).ok_or(Status::OVER_LIMIT)?;
        Ok(Element { raw, calls })
    }

    /// Hands IBAL a packet, or gives it back with the status of the send's failure record.
    /// Any service's callbacks can run inside, so hold no spin lock.
    #[inline(always)]
    pub fn send<'a>(
        &self,
        mut element: Lent<'a>,
        envelope: &Envelope<'_>,
    ) -> Result<(), (Lent<'a>, Status)> {
        element.address(envelope);
        let raw = element.0.raw.as_ptr();
        // SAFETY: the service is open, and the element is the driver's. It is IBAL's after a success.
        let sent = unsafe { (self.ca.calls().send_mad)(self.service, raw, null_mut()) };
        check(sent).map_err(|error| (element, refusal(error)))
    }
}

impl Drop for Service {
    fn drop(&mut self) {
        // SAFETY: `qp` is open, and nothing borrows the pool or the service, which go with it.
        unsafe { (self.ca.calls().destroy_qp)(self.qp, self.destroyed as ib_pfn_destroy_cb_t) };
    }
}

unsafe extern "win64" fn received<H: MadHandler>(
    _: Handle,
    context: *mut c_void,
    raw: *mut ib_mad_element_t,
) {
    // SAFETY: the context lasts until the destroy callback, which is the last.
    let Context { handler, calls, .. } = unsafe { &*context.cast::<Context<H>>() };
    if let Some(raw) = NonNull::new(raw) {
        handler.received(Element { raw, calls });
    }
}

unsafe extern "win64" fn returned<H: MadHandler>(
    _: Handle,
    context: *mut c_void,
    raw: *mut ib_mad_element_t,
) {
    // SAFETY: as in `received`.
    let Context { handler, calls, .. } = unsafe { &*context.cast::<Context<H>>() };
    if let Some(raw) = NonNull::new(raw) {
        let element = ManuallyDrop::new(Element { raw, calls });
        let (token, status) = (element.get().context1 as usize as u32, element.status());
        handler.returned(Lent(element), token, Transmission(status));
    }
}

unsafe extern "win64" fn destroyed<H>(context: *mut c_void) {
    // SAFETY: `open_qp` made the box, and this is IBAL's last use of it.
    let Context { handler, qps, .. } = *unsafe { Box::from_raw(context.cast::<Context<H>>()) };
    drop(handler);
    qps.remove();
}

#[cold]
#[inline(never)]
fn failure(status: ib_wc_status_t) -> Status {
    match status {
        IB_WCS_CANCELED => Status::CANCELLED,
        IB_WCS_LOCAL_OP_ERR => Status::INVALID_ROUTE,
        IB_WCS_WR_FLUSHED_ERR => Status::ADAPTER_GONE,
        _ => Status::HARDWARE_ERROR,
    }
}

#[cold]
fn refusal(error: IbalError) -> Status {
    match error.0 {
        _ if error.is_shortage() => Status::OVER_LIMIT,
        IB_INVALID_PARAMETER | IB_NOT_FOUND => Status::INVALID_ROUTE,
        IB_INVALID_STATE => Status::ADAPTER_GONE,
        _ => Status::HARDWARE_ERROR,
    }
}
