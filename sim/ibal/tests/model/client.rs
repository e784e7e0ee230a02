//! A client of IBAL on two adapters.

use std::ffi::c_void;
use std::path::Path;
use std::ptr::{self, null, null_mut};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use winmad_ibal_sys::*;
use winmad_sim_fabric::{Embedded, GSI_QKEY, Mad};
use winmad_sim_ibal::{Ibal, Stack, StackOptions};
use winmad_sim_nt::{
    Image, InterfaceQuery, Irql, Kernel, LowerDriver, NtStatus, PowerUp, Rule, current_irql,
};
use winmad_sim_sched::{self as sched, Mutex};

pub const CLASS: u8 = 0x0B;
pub const NOBODY: u16 = 0x4000;

static IMAGE: LazyLock<Image> = LazyLock::new(|| {
    let source = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/model/idle.c");
    Image::open(winmad_cross::kit::fixture(&source).unwrap()).unwrap()
});

pub struct Bench {
    pub kernel: Kernel,
    pub ibal: Ibal,
    pub fabric: Embedded,
    pub stacks: Vec<Arc<Stack>>,
}

/// Runs a test, as if in a driver, under a few schedules. Returns the rules that it breaks.
pub fn run(options: StackOptions, test: impl Fn(&Bench)) -> Vec<Rule> {
    LazyLock::force(&IMAGE);
    let run = || {
        let kernel = Kernel::boot(&IMAGE, Default::default()).unwrap();
        let (ibal, fabric) = (Ibal::start(&kernel), Embedded::new(2));
        let stacks = Vec::from_iter(
            fabric
                .hcas()
                .into_iter()
                .map(|hca| ibal.add_stack(hca, options)),
        );
        stacks
            .iter()
            .for_each(|stack| stack.power_up(PowerUp::Start));
        let bench = Bench {
            kernel,
            ibal,
            fabric,
            stacks,
        };
        bench
            .kernel
            .call_driver("test", Irql::PASSIVE, || test(&bench));
        Vec::from_iter(
            bench
                .kernel
                .unload()
                .into_iter()
                .map(|finding| finding.rule),
        )
    };
    let broken = sched::seeded(0, run);
    (1..8).for_each(|seed| assert_eq!(sched::seeded(seed, run), broken));
    broken
}

pub fn correctly(test: impl Fn(&Bench)) {
    assert_eq!(run(StackOptions::default(), test), []);
}

pub fn sleep_ms(milliseconds: u64) {
    sched::sleep(Duration::from_millis(milliseconds));
    sched::wait_until_idle();
}

impl Bench {
    pub fn query<T: Default>(
        &self,
        adapter: usize,
        guid: GUID,
        version: u16,
        size: usize,
    ) -> Result<T, NtStatus> {
        let mut table = T::default();
        let query = InterfaceQuery {
            guid: unsafe { std::mem::transmute::<GUID, [u8; 16]>(guid) },
            size: size as u16,
            version,
            interface: (&raw mut table).cast(),
            specific_data: null_mut(),
        };
        let status = unsafe { self.stacks[adapter].query_interface(&query) };
        if status.is_success() {
            Ok(table)
        } else {
            Err(status)
        }
    }

    pub fn open(&self, adapter: usize) -> Adapter {
        let al: &ib_al_ifc_t = Box::leak(Box::new(
            self.query(adapter, GUID_IB_AL_INTERFACE, 19, 960).unwrap(),
        ));
        let [mut h_al, mut h_ca, mut h_pd] = [null_mut(); 3];
        unsafe {
            assert_eq!(al.open_al.unwrap()(&mut h_al), IB_SUCCESS);
            assert_eq!(
                al.open_ca.unwrap()(h_al, al.ca_guid, None, null_mut(), &mut h_ca),
                IB_SUCCESS
            );
            assert_eq!(
                al.alloc_pd.unwrap()(h_ca, IB_PDT_ALIAS, null_mut(), &mut h_pd),
                IB_SUCCESS
            );
        }
        Adapter {
            al,
            h_al,
            h_ca,
            h_pd,
            port_guid: self.fabric.hca(adapter).port(1).guid.to_be(),
        }
    }
}

pub struct Adapter {
    pub al: &'static ib_al_ifc_t,
    pub h_al: Handle,
    pub h_ca: Handle,
    pub h_pd: Handle,
    port_guid: be64,
}

impl Adapter {
    /// A service on QP1 that owns Gets of version 1 of `class`.
    pub fn service(&self, svc_type: u32, class: u8) -> Result<Service, ib_api_status_t> {
        let log = Box::leak(Box::new(Log {
            al: self.al,
            entries: Mutex::default(),
        }));
        let mut service = Service {
            al: self.al,
            log,
            h_qp: null_mut(),
            pool_key: null_mut(),
            h_svc: null_mut(),
        };
        let create = ib_qp_create_t {
            qp_type: IB_QPT_QP1_ALIAS,
            ..Default::default()
        };
        let context = ptr::from_ref(service.log).cast_mut().cast();
        let request = ib_mad_svc_t {
            mad_svc_context: context,
            pfn_mad_send_cb: Some(note::<true>),
            pfn_mad_recv_cb: Some(note::<false>),
            support_unsol: 1,
            mgmt_class: class,
            mgmt_version: 1,
            method_array: std::array::from_fn(|method| (method == 1).into()),
            svc_type,
        };
        let Service {
            pool_key,
            h_qp,
            h_svc,
            ..
        } = &mut service;
        unsafe {
            assert_eq!(
                self.al.get_spl_qp.unwrap()(
                    self.h_pd,
                    self.port_guid,
                    &create,
                    context,
                    None,
                    pool_key,
                    h_qp
                ),
                IB_SUCCESS
            );
            match self.al.reg_mad_svc.unwrap()(*h_qp, &request, h_svc) {
                IB_SUCCESS => Ok(service),
                status => Err(status),
            }
        }
    }

    pub fn plain_service(&self) -> Service {
        self.service(IB_MAD_SVC_DEFAULT, CLASS).unwrap()
    }

    pub fn close_al(&self) -> ib_api_status_t {
        unsafe { self.al.close_al.unwrap()(self.h_al) }
    }

    pub fn dereference(&self) {
        unsafe { self.al.wdm.InterfaceDereference.unwrap()(self.al.wdm.Context) }
    }
}

#[derive(Debug, PartialEq, Eq)]
pub enum Entry {
    Received {
        tid: u64,
        size: u32,
        send_context: usize,
    },
    Sent(ib_wc_status_t),
    Destroyed,
}

pub struct Log {
    al: &'static ib_al_ifc_t,
    entries: Mutex<Vec<Entry>>,
}

unsafe extern "win64" fn note<const SENT: bool>(
    _: Handle,
    context: *mut c_void,
    element: *mut ib_mad_element_t,
) {
    let (log, fields) = unsafe { (&*context.cast::<Log>(), *element) };
    assert_eq!(current_irql(), Irql::DISPATCH);
    let tid = u64::from_be(unsafe { fields.p_mad_buf.add(8).cast::<u64>().read_unaligned() });
    let received = Entry::Received {
        tid,
        size: fields.size,
        send_context: fields.send_context1.addr(),
    };
    log.entries.lock().push(if SENT {
        Entry::Sent(fields.status)
    } else {
        received
    });
    unsafe { log.al.put_mad.unwrap()(null(), 0, element) };
}

pub unsafe extern "win64" fn note_destruction(context: *mut c_void) {
    assert_eq!(current_irql(), Irql::PASSIVE);
    unsafe { &*context.cast::<Log>() }
        .entries
        .lock()
        .push(Entry::Destroyed);
}

pub struct Service {
    al: &'static ib_al_ifc_t,
    log: &'static Log,
    pub h_qp: Handle,
    pool_key: Handle,
    pub h_svc: Handle,
}

/// A Get.
pub fn mad(class: u8, tid: u64) -> Mad {
    let mut mad = [0; 256];
    mad[..4].copy_from_slice(&[1, class, 1, 1]);
    mad[8..16].copy_from_slice(&tid.to_be_bytes());
    mad
}

impl Service {
    /// An element for `lid`, which expects a response if it has a timeout.
    pub fn element(
        &self,
        bytes: &[u8],
        lid: u16,
        timeout_ms: u32,
    ) -> &'static mut ib_mad_element_t {
        let mut element = null_mut();
        assert_eq!(
            unsafe {
                self.al.get_mad.unwrap()(null(), 0, self.pool_key, bytes.len(), &mut element)
            },
            IB_SUCCESS
        );
        let element = unsafe { &mut *element };
        unsafe { element.p_mad_buf.copy_from(bytes.as_ptr(), bytes.len()) };
        (element.remote_lid, element.remote_qp, element.remote_qkey) =
            (lid.to_be(), 1u32.to_be(), GSI_QKEY.to_be());
        (element.timeout_ms, element.resp_expected) = (timeout_ms, (timeout_ms != 0).into());
        element
    }

    pub fn send(&self, element: *mut ib_mad_element_t) -> ib_api_status_t {
        unsafe { self.al.send_mad.unwrap()(self.h_svc, element, null_mut()) }
    }

    pub fn put(&self, element: *mut ib_mad_element_t) -> ib_api_status_t {
        unsafe { self.al.put_mad.unwrap()(null(), 0, element) }
    }

    pub fn destroy(&self, callback: ib_pfn_destroy_cb_t) -> ib_api_status_t {
        unsafe { self.al.destroy_qp.unwrap()(self.h_qp, callback) }
    }

    /// The callbacks since the last call, once nothing is left to run.
    pub fn callbacks(&self) -> Vec<Entry> {
        sched::wait_until_idle();
        std::mem::take(&mut self.log.entries.lock())
    }
}
