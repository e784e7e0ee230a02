//! The threads that move packets, fire timers and run the client's MAD callbacks.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Weak};

use winmad_sim_fabric::{Packet, Receiver};
use winmad_sim_nt::{Irql, Kernel, spin_locks_held};
use winmad_sim_sched::{self as sched, Condvar, Instant, JoinHandle, Mutex};

use crate::Misuse;
use crate::adapter::QpId;
use crate::service::Callbacks;
use crate::state::{Delivery, Effect, Effects, State};
use crate::worker::Worker;

/// A machine's access layer, which all of its adapters share.
pub struct Ibal(pub(crate) Arc<Model>);

impl Ibal {
    /// Starts IBAL's threads.
    ///
    /// # Panics
    /// If the kernel has had an IBAL before.
    pub fn start(kernel: &Kernel) -> Self {
        let model = Arc::new_cyclic(|this| Model {
            this: this.clone(),
            kernel: kernel.clone(),
            state: Mutex::default(),
            changed: Condvar::new(),
            timers_changed: Condvar::new(),
            dpcs: Worker::default(),
            is_always_inline: AtomicBool::new(false),
            system: Worker::default(),
            pnp: Worker::default(),
            destruction: Worker::default(),
            threads: Mutex::default(),
        });
        model.state.lock().pool.is_unchecked = !kernel.verifies();
        assert!(
            kernel
                .extension()
                .set(Box::new(Arc::downgrade(&model)))
                .is_ok(),
            "a machine has one IBAL"
        );
        model.spawn("ibal timer", Model::serve_timers);
        model.spawn("ibal system", |model| model.system.serve(model));
        model.spawn("ibal pnp", |model| model.pnp.serve(model));
        model.spawn("ibal destroy", |model| model.destruction.serve(model));
        if sched::is_seeded() {
            for name in ["ibal dpc 0", "ibal dpc 1"] {
                model.spawn(name, |model| model.dpcs.serve(model));
            }
        }
        Self(model)
    }

    /// Makes a seeded run call back inside `send_mad` wherever it can, and so gives the longest
    /// stays at dispatch level.
    pub fn always_call_back_inline(&self) {
        self.0.is_always_inline.store(true, Relaxed);
    }

    /// Ends IBAL's threads, and reports whatever clients still hold. Every stack should be gone.
    pub fn stop(&self) {
        self.end_threads();
        self.0.change(Context::System, |state, effects| {
            state.report_leaks(effects)
        });
    }

    fn end_threads(&self) {
        let model = &self.0;
        model.change(Context::System, |state, effects| {
            state.is_stopped = true;
            effects.push(Effect::WakeTimerThread);
        });
        [&model.dpcs, &model.system, &model.pnp, &model.destruction]
            .into_iter()
            .for_each(Worker::close);
        let threads = std::mem::take(&mut *model.threads.lock());
        // After a crash or a failed test, a thread may be stuck in the driver for good.
        if !model.kernel.is_crashed() && !std::thread::panicking() {
            threads.into_iter().for_each(JoinHandle::join);
        }
    }
}

impl Drop for Ibal {
    fn drop(&mut self) {
        self.end_threads();
    }
}

/// What the current thread is to the callbacks that it runs.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Context {
    /// Inside a client's call, on its stack, at `DISPATCH_LEVEL`.
    Call,
    Dpc,
    /// A system thread, at `PASSIVE_LEVEL`.
    System,
}

pub(crate) struct Model {
    pub this: Weak<Model>,
    pub kernel: Kernel,
    pub state: Mutex<State>,
    /// For those who wait for objects to fall idle or references to be dropped.
    pub changed: Condvar,
    timers_changed: Condvar,
    dpcs: Worker,
    is_always_inline: AtomicBool,
    pub system: Worker,
    pub pnp: Worker,
    destruction: Worker,
    threads: Mutex<Vec<JoinHandle<()>>>,
}

impl Model {
    pub fn of(kernel: &Kernel) -> Option<Arc<Self>> {
        kernel
            .extension()
            .get()?
            .downcast_ref::<Weak<Self>>()?
            .upgrade()
    }

    fn spawn(&self, name: &str, body: impl FnOnce(&Self) + Send + 'static) {
        let model = self.this.upgrade().expect("the caller has a reference");
        let thread = sched::spawn(name, move || body(&model));
        self.threads.lock().push(thread);
    }

    pub fn report(&self, misuse: Misuse, message: String) {
        self.kernel.report(misuse.rule(), message);
    }

    /// Changes the state, and then does what follows from that.
    pub fn change<R>(
        &self,
        context: Context,
        change: impl FnOnce(&mut State, &mut Effects) -> R,
    ) -> R {
        let mut effects = Effects::new();
        let mut state = self.state.lock();
        let result = change(&mut state, &mut effects);
        for handle in state.objects.newly_idle.drain(..) {
            self.destruction
                .post(move |model| model.finish_destruction(handle));
        }
        drop(state);
        self.changed.notify_all();
        if !effects.is_empty() {
            effects
                .drain(..)
                .for_each(|effect| self.carry_out(effect, context));
        }
        result
    }

    fn carry_out(&self, effect: Effect, context: Context) {
        let may_defer = sched::is_seeded() && !self.is_always_inline.load(Relaxed);
        let defer = || may_defer && sched::chance(0.5);
        match effect {
            Effect::Deliver(delivery) => self.deliver(&delivery, context),
            Effect::Transmit(qp) if defer() => self
                .dpcs
                .post(move |model| model.transmit(qp, Context::Dpc)),
            Effect::Transmit(qp) => self.transmit(qp, context),
            Effect::Receive(qp) if defer() => self.dpcs.post(move |model| model.receive(qp)),
            Effect::Receive(qp) => self.receive(qp),
            Effect::Local(local) => self.process_locals(local, context),
            Effect::Reset(qp) => self.system.post(move |model| model.reset(qp)),
            Effect::Scan => self.pnp.post(Self::scan),
            Effect::WakeTimerThread => self.timers_changed.notify_one(),
            Effect::Report(rule, message) => self.kernel.report(rule, message),
        }
    }

    fn deliver(&self, delivery: &Delivery, context: Context) {
        if let Some(callbacks) = delivery.callbacks {
            self.call_back_driver(delivery, callbacks, context);
        }
        self.change(context, |state, _| {
            if delivery.callbacks.is_none() {
                state.deliver_to_peer(delivery);
            }
            state.end_delivery(delivery.service, delivery.av_parent);
        });
    }

    fn call_back_driver(&self, delivery: &Delivery, callbacks: Callbacks, context: Context) {
        for (name, callback, element) in [
            ("mad_recv_cb", callbacks.receive, delivery.received),
            ("mad_send_cb", callbacks.send, delivery.sent),
        ] {
            let Some(element) = element else { continue };
            // SAFETY: the client registered the callback, with this signature and context.
            let call = || unsafe { callback(delivery.service, callbacks.context, element) };
            match context {
                Context::Dpc if spin_locks_held() == 0 => self.kernel.call_dpc(name, call),
                Context::Dpc | Context::Call => self.kernel.call_driver(name, Irql::DISPATCH, call),
                Context::System => self.kernel.call_driver(name, Irql::PASSIVE, call),
            }
        }
    }

    /// Plays the adapter: takes each posted send to the wire, and completes it. Only the first
    /// completion comes inside a client's call, since the rest are no work of that client's.
    fn transmit(&self, qp: QpId, mut context: Context) {
        let hca = self.state.lock().adapters.0[qp.adapter].hca.clone();
        while let Some(packet) = self.change(context, |state, _| state.next_packet(qp)) {
            hca.transmit(qp.port, &packet);
            sched::switch_point();
            self.change(context, |state, effects| state.complete_oldest(qp, effects));
            context = Context::Dpc;
        }
    }

    fn receive(&self, qp: QpId) {
        while self.change(Context::Dpc, |state, effects| {
            state.receive_next(qp, effects)
        }) {}
    }

    fn reset(&self, qp: QpId) {
        let is_transmitting = |state: &mut State| {
            state.adapters[qp].sends.is_transmitting && !self.kernel.is_crashed()
        };
        drop(self.changed.wait_while(self.state.lock(), is_transmitting));
        self.change(Context::System, |state, effects| {
            state.end_reset(qp, effects)
        });
    }

    /// Reads a port's attributes afresh. Of two readings that overlap, the later one counts.
    pub fn read_port(&self, adapter: usize, port: u8) {
        let (hca, reading) = self.change(Context::Dpc, |state, _| {
            let hca = state.adapters.0[adapter].hca.clone();
            let (begun, _) = &mut state.adapters.port_mut(adapter, port).readings;
            *begun += 1;
            (hca, *begun)
        });
        let attributes = hca.port(port);
        let mut state = self.state.lock();
        let port = state.adapters.port_mut(adapter, port);
        if reading > port.readings.1 {
            (port.attributes, port.readings.1) = (attributes, reading);
        }
    }

    pub fn port_changed(&self, adapter: usize, port: u8) {
        self.read_port(adapter, port);
        self.change(Context::Dpc, State::request_scan);
    }

    /// Fires one timer, if any is due. All the callbacks that follow from it share one DPC.
    fn fire_timer(&self, time: Instant) -> bool {
        let fire = |context| self.change(context, |state, effects| state.fire_timer(time, effects));
        let is_batch = self.state.lock().timers.due_sends(time).nth(1).is_some();
        if is_batch {
            self.kernel.call_dpc("send timer", || fire(Context::Call))
        } else {
            fire(Context::Dpc)
        }
    }

    fn serve_timers(&self) {
        loop {
            let time = sched::now();
            while self.fire_timer(time) {}
            let mut state = self.state.lock();
            if state.is_stopped {
                return;
            }
            let alarm = state.timers.next_alarm(time);
            drop(self.timers_changed.wait_until(state, alarm));
        }
    }
}

/// One adapter's interrupts.
pub(crate) struct Interrupts {
    pub model: Weak<Model>,
    pub adapter: usize,
}

impl Receiver for Interrupts {
    fn receive(&self, port: u8, packet: &Packet) {
        let Some(model) = self.model.upgrade() else {
            return;
        };
        let qp = QpId {
            adapter: self.adapter,
            port,
            qpn: packet.dst_qp as u8,
        };
        model.change(Context::Dpc, |state, effects| {
            let adapter = &state.adapters.0[self.adapter];
            let listens =
                adapter.is_registered && adapter.responds() && adapter.check_port(port).is_ok();
            if !listens || packet.dst_qp > 1 {
                return;
            }
            let arrivals = &mut state.adapters[qp].arrivals;
            if arrivals.packets.len() >= qp.depth() {
                state.adapters.0[self.adapter].receive_overflows += 1;
                return;
            }
            arrivals.packets.push_back(packet.clone());
            if !std::mem::replace(&mut arrivals.is_draining, true) {
                effects.push(Effect::Receive(qp));
            }
        });
    }

    fn port_changed(&self, port: u8) {
        let Some(model) = self.model.upgrade() else {
            return;
        };
        if model.state.lock().adapters.0[self.adapter]
            .check_port(port)
            .is_ok()
        {
            model.port_changed(self.adapter, port);
        }
    }
}
