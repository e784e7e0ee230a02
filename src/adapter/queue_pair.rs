//! A port's QP0 or QP1: its engine, under a spin lock, and the threads that drive it.
//!
//! Whoever gives the engine something then [runs](QueuePair::run) it for a few steps, letting go of
//! the lock around each call to IBAL or an inbox. A work item does whatever is left.

use super::agent::Agent;
use super::capture::Tap;
use super::listeners::Listeners;
use super::members::Member;
use super::status::AdapterStatus;
use crate::engine::{Directory, Engine, Host, LocalPort, Settings};
use crate::ibal::{Ca, Element, Lent, Loan, MadHandler, Service, SpecialQp, Transmission};
use crate::inbox::{Captures, Outcome, SendCharge};
use crate::kernel::lock::{Mutex, SpinGuard, SpinLock};
use crate::kernel::pool::NoMemory;
use crate::kernel::work::{Work, WorkItem};
use crate::kernel::{clock, driver::System, event, log::debug};
use crate::kernel::{revocable::Revocable, shared::Shared, timer::Timer};
use crate::state::limits::POOL;
use winmad_abi::adapters::{LinkLayer, PortInfo};
use winmad_abi::be;

/// The packets, or the timeouts, that one call deals with before it leaves the rest to the work item.
const STEPS: usize = 8;
/// After this many the work item starts afresh, so that steady traffic cannot put off its chores.
const STEPS_IN_A_WORK_ITEM: usize = 256;

/// What all the queue pairs of a session share.
#[derive(Clone)]
pub struct Surroundings {
    pub system: System,
    pub guid: be::U64,
    pub message_bytes: u32,
    pub status: Shared<AdapterStatus>,
    pub captures: Shared<Captures>,
    pub timer: Shared<Timer>,
    pub ca: Shared<Revocable<Ca>>,
}

/// What the engine keeps for the driver.
pub struct Driver;

impl Host for Driver {
    type Agent = Shared<Member>;
    type Outcome = Outcome;
    type Charge = SendCharge;
    type Element = Loan;
}

pub struct QueuePair {
    engine: SpinLock<Engine<Driver>>,
    pub(super) listeners: Mutex<Listeners>,
    /// The agents for whose sake the port's IsSM bit is set.
    pub(super) managers: Mutex<u32>,
    /// It is set once the gate is shut and IBAL has returned every packet.
    pub(super) drained: event::Event,
    work: WorkItem<Self>,
    pub(super) around: Surroundings,
    pub(super) special: SpecialQp,
    pub(super) port: u8,
    /// Whether IBAL refuses every address without a GRH.
    pub(super) needs_grh: bool,
}

pub type Guard<'a> = SpinGuard<'a, Engine<Driver>>;

fn local_port(port: &PortInfo) -> LocalPort {
    LocalPort {
        number: port.number,
        lid: port.lid.get(),
        lmc: port.lmc,
    }
}

impl QueuePair {
    pub fn new(
        around: &Surroundings,
        port: &PortInfo,
        number: u8,
    ) -> Result<Shared<Self>, NoMemory> {
        let engine = Engine::new(&Settings {
            port: local_port(port),
            message_bytes: around.message_bytes,
            pool_bytes: POOL.limit(),
            seed: clock::uptime_us(),
        })?;
        Shared::new(Self {
            listeners: Mutex::new(Listeners::default())?,
            managers: Mutex::new(0)?,
            drained: event::Event::new()?,
            work: WorkItem::new(around.system)?,
            around: around.clone(),
            special: SpecialQp {
                port_guid: port.guid,
                number,
            },
            port: port.number,
            needs_grh: port.link_layer == LinkLayer::ROCE,
            engine: SpinLock::new(engine),
        })
    }

    pub fn port_reported(&self, port: &PortInfo) {
        if port.guid == self.special.port_guid {
            self.lock().set_port(local_port(port));
        }
    }

    pub(super) fn lock(&self) -> Guard<'_> {
        self.engine.lock()
    }

    /// Takes the lock, and tells the engine the time.
    #[inline(always)]
    pub(super) fn enter(&self) -> Guard<'_> {
        let mut engine = self.engine.lock();
        engine.set_time(clock::uptime_us());
        engine
    }

    /// Sends a few packets, sees that the rest of the engine's work will be done, and lets go of the lock.
    #[inline(never)]
    pub(super) fn run(this: &Shared<Self>, mut engine: Guard<'_>) {
        let mut sent = 0;
        while engine.has_waiting()
            && sent < STEPS
            && let Some(departure) = engine.depart()
        {
            this.transmit(&mut engine, departure);
            sent += 1;
        }
        if engine.take_news() || sent == STEPS {
            Self::schedule(this, &engine);
        }
    }

    /// Runs the engine after one of IBAL's callbacks has told the agent its news. Had a packet left
    /// before that, a local MAD's reply could have overtaken the record.
    #[inline(never)]
    pub(super) fn resume(this: &Shared<Self>) {
        let mut engine = this.enter();
        // IBAL would add a local MAD to the loop that it is in, whose reply would bring the next.
        if engine.is_next_local() {
            return Self::run_later(this, &mut engine);
        }
        Self::run(this, engine);
    }

    /// Leaves all that there is to do to the work item and the timer.
    pub(super) fn run_later(this: &Shared<Self>, engine: &mut Engine<Driver>) {
        if engine.take_news() || engine.can_depart() {
            Self::schedule(this, engine);
        }
    }

    /// Hands the engine's work to the timer and the work item.
    #[cold]
    fn schedule(this: &Shared<Self>, engine: &Engine<Driver>) {
        if engine.has_chores() || engine.is_due() || engine.can_depart() {
            this.work.queue(this);
        }
        if engine.is_shut() && engine.lent() == 0 && !engine.is_transmitting() {
            this.drained.set();
        }
        this.around.timer.expire_by(engine.deadline());
    }

    pub fn timer_expired(this: &Shared<Self>) {
        let mut engine = this.enter();
        let mut steps = 0;
        while steps < STEPS && engine.is_due() {
            this.step(&mut engine);
            steps += 1;
        }
        // The timer has forgotten the deadline, even if it was not yet due.
        this.around.timer.expire_by(engine.deadline());
        Self::run(this, engine);
    }

    /// Does a little of what is due.
    fn step(&self, engine: &mut Guard<'_>) {
        let event = engine.step();
        engine.unlocked(|| self.tell(event));
    }

    pub(super) fn tap<'a>(&'a self, agent: Option<&'a Agent>) -> Tap<'a> {
        Tap {
            captures: &self.around.captures,
            status: &self.around.status,
            guid: self.around.guid,
            port: self.port,
            qpn: self.special.number,
            agent,
        }
    }
}

impl Work for QueuePair {
    fn run(this: &Shared<Self>) {
        let mut engine = this.enter();
        let (litter, stalled) = (engine.take_litter(), engine.take_stall());
        let wanted = engine.wanted_directory();
        drop(engine);
        drop(litter);
        if let Some(Ok(directory)) = wanted.map(Directory::new) {
            let replaced = this.lock().adopt(directory);
            drop(replaced);
        }
        if stalled {
            this.restart_queue();
        }
        this.destroy_retired();
        for _ in 0..STEPS_IN_A_WORK_ITEM {
            let mut engine = this.enter();
            let is_due = engine.is_due();
            if is_due {
                this.step(&mut engine);
            }
            match engine.depart() {
                Some(departure) => this.transmit(&mut engine, departure),
                None if is_due => {}
                None => return Self::run(this, engine),
            }
        }
        this.work.queue(this);
    }
}

impl QueuePair {
    /// Makes IBAL look at its send queue, as it does whenever a service is destroyed.
    fn restart_queue(&self) {
        if let Some(ca) = Revocable::access_owned(&self.around.ca)
            && let Err(error) = Service::open(ca, self.special, Deaf)
        {
            debug(&error);
        }
    }
}

/// The handler of a service that is opened only to be destroyed.
struct Deaf;

impl MadHandler for Deaf {
    fn received(&self, _: Element<'_>) {}

    fn returned(&self, _: Lent<'_>, _: u32, _: Transmission) {}
}
