//! One machine: its state, its boot and its shutdown.

use std::any::Any;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};

use winmad_sim_sched::{self as sched, Condvar, Mutex};

use crate::image::Instance;
use crate::ntos::layout::DriverObject;
use crate::ntos::{self, Text};
use crate::verifier::{Findings, Heap, Injector, Lent, Longest, OutputWatch, Pauses};
use crate::{
    Device, Finding, Image, Irql, NtStatus, Options, Process, Verifier, Windows, cpu, wdf,
};

/// A running machine with one driver loaded. Clones are the same machine.
#[derive(Clone)]
pub struct Kernel {
    pub(crate) core: Arc<Core>,
}

pub(crate) struct Core {
    pub options: Options,
    pub instance: Instance,
    pub driver_object: Lent<DriverObject>,
    pub ntos: ntos::State,
    pub framework: Mutex<wdf::Framework>,
    /// Notified when the driver lets go of a queue's last request.
    pub queue_drained: Condvar,
    /// Notified when a timer is due sooner, is cancelled for good, or has run its callback.
    pub timer_changed: Condvar,
    pub processes: Mutex<Vec<Process>>,
    pub devices: Mutex<Vec<Device>>,
    pub heap: Heap,
    pub output_watch: OutputWatch,
    pub findings: Findings,
    pub injector: Injector,
    pub pauses: Pauses,
    pub longest: Longest,
    pub tally: Tally,
    extension: OnceLock<Box<dyn Any + Send + Sync>>,
    workers: Mutex<usize>,
    workers_done: Condvar,
    is_unloaded: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Tally {
    pub allocations: AtomicU64,
    pub lock_acquisitions: AtomicU64,
    pub requests: AtomicU64,
    pub instructions: AtomicU64,
    pub framework_calls: AtomicU64,
    pub bytes_copied: AtomicU64,
    pub counts_instructions: AtomicBool,
}

/// What the driver has done since it was loaded, and what it holds now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counters {
    /// Pool allocations made.
    pub allocations: u64,
    /// Spin locks and mutexes taken. A wait on a synchronization event counts as a mutex. With
    /// the verifier off they are not counted.
    pub lock_acquisitions: u64,
    /// Reads, writes and ioctls submitted.
    pub requests: u64,
    /// The driver's own instructions, while [`Kernel::count_instructions`] was on.
    pub instructions: u64,
    /// Its calls to KMDF in the same time.
    pub framework_calls: u64,
    /// The bytes that it has passed to `memcpy` and `memmove`, with the verifier on.
    pub bytes_copied: u64,
    /// Pool allocations held.
    pub pool_blocks: u64,
    /// Their total size.
    pub pool_bytes: u64,
    /// Pages of processes held locked.
    pub locked_pages: u64,
    /// KMDF objects alive, requests included.
    pub objects: u64,
    /// Requests that wait in a KMDF queue.
    pub queued_requests: u64,
}

/// Why a machine did not start.
#[derive(Debug, thiserror::Error)]
pub enum BootError {
    /// The system refused the memory.
    #[error("cannot map the driver: {0}")]
    Map(#[from] std::io::Error),
    /// The driver is for a later Windows.
    #[error("the driver needs {needs}, which {windows} lacks")]
    TooNew {
        /// The imports, or the version of KMDF.
        needs: String,
        /// The machine's release.
        windows: Windows,
    },
    /// The driver refused to load.
    #[error("DriverEntry failed with {status}")]
    DriverEntry {
        /// What it returned.
        status: NtStatus,
        /// What it did wrong on the way out.
        findings: Vec<Finding>,
    },
}

impl Kernel {
    /// Loads the image and calls its entry point.
    pub fn boot(image: &Image, options: Options) -> Result<Self, BootError> {
        Self::boot_with(image, options, |_| {})
    }

    /// Boots, with a chance to inject faults before the driver's first instruction.
    pub fn boot_with(
        image: &Image,
        options: Options,
        prepare: impl FnOnce(&Self),
    ) -> Result<Self, BootError> {
        let windows = options.windows;
        let mut missing = image.imports().to_vec();
        missing.retain(|name| !windows.exports(name));
        if !missing.is_empty() {
            let needs = missing.join(", ");
            return Err(BootError::TooNew { needs, windows });
        }
        cpu::install_handlers();
        let heap = Heap::new(&options);
        let core = Core {
            instance: image.instantiate(windows)?,
            driver_object: Lent::new(&heap, "the DRIVER_OBJECT", |_| {}),
            ntos: ntos::State::default(),
            framework: Mutex::default(),
            queue_drained: Condvar::new(),
            timer_changed: Condvar::new(),
            processes: Mutex::default(),
            devices: Mutex::default(),
            heap,
            output_watch: OutputWatch::default(),
            findings: Findings::default(),
            injector: Injector::default(),
            pauses: Pauses::default(),
            longest: Longest::default(),
            tally: Tally::default(),
            extension: OnceLock::new(),
            workers: Mutex::new(0),
            workers_done: Condvar::new(),
            is_unloaded: AtomicBool::new(false),
            options,
        };
        let kernel = Self {
            core: Arc::new(core),
        };
        prepare(&kernel);

        let path = Text::new(r"\Registry\Machine\System\CurrentControlSet\Services\WinMad");
        let (entry, object) = (
            kernel.core.instance.entry(),
            kernel.core.driver_object.address(),
        );
        let status =
            kernel.call_driver("DriverEntry", Irql::PASSIVE, || entry(object, &path.view()));
        if status.is_success() {
            return Ok(kernel);
        }
        wdf::abandon_driver(&kernel);
        kernel.settle();
        ntos::report_leaks(&kernel);
        if let Some(needs) = kernel.core.framework.lock().refused.take() {
            return Err(BootError::TooNew { needs, windows });
        }
        Err(BootError::DriverEntry {
            status,
            findings: kernel.findings(),
        })
    }

    /// Ends every process, removes every device, unloads the driver and looks for what it left
    /// behind. Returns the findings of the whole run. A crashed machine is left as it is.
    pub fn unload(&self) -> Vec<Finding> {
        if !self.is_crashed() && !self.core.is_unloaded.swap(true, Relaxed) {
            let processes = self.core.processes.lock().clone();
            processes.iter().for_each(Process::exit);
            self.devices().iter().rev().for_each(Device::remove);
            // Work items keep the image, but do not put off its unload routine.
            self.wait_for_workers();
            wdf::unload_driver(self);
            self.settle();
            ntos::report_leaks(self);
        }
        self.findings()
    }

    /// Waits for what the kernel does on its own threads, such as closing a file whose last
    /// request has just ended, and for the driver's work items.
    pub fn settle(&self) {
        self.wait_for_workers();
        while self.core.ntos.work_items.drain(self) {
            self.wait_for_workers();
        }
    }

    fn wait_for_workers(&self) {
        let Core {
            workers,
            workers_done,
            ..
        } = &*self.core;
        drop(
            self.wait("a system worker", workers_done, workers.lock(), |count| {
                *count > 0
            }),
        );
    }

    /// The counters at this moment.
    pub fn counters(&self) -> Counters {
        let Core {
            tally,
            ntos,
            framework,
            ..
        } = &*self.core;
        let (pool_blocks, pool_bytes) = ntos.pool.usage();
        let (objects, queued_requests) = {
            let mut framework = framework.lock();
            (framework.object_count(), framework.queued_requests())
        };
        Counters {
            allocations: tally.allocations.load(Relaxed),
            lock_acquisitions: tally.lock_acquisitions.load(Relaxed),
            requests: tally.requests.load(Relaxed),
            instructions: tally.instructions.load(Relaxed),
            framework_calls: tally.framework_calls.load(Relaxed),
            bytes_copied: tally.bytes_copied.load(Relaxed),
            pool_blocks,
            pool_bytes,
            locked_pages: ntos.mdls.locked_pages(),
            objects,
            queued_requests,
        }
    }

    /// Starts or stops single-stepping the driver, on every thread, from its next call in or out.
    /// Each instruction then takes a few microseconds.
    pub fn count_instructions(&self, on: bool) {
        self.core.tally.counts_instructions.store(on, Relaxed);
    }

    /// A place for the lower drivers' state, which their [`routine`](crate::routine)s must find.
    pub fn extension(&self) -> &OnceLock<Box<dyn Any + Send + Sync>> {
        &self.core.extension
    }

    /// Whether findings are wanted. If not, models skip the checks that only lead to one.
    #[inline]
    pub fn verifies(&self) -> bool {
        self.core.options.verifier != Verifier::Off
    }

    pub(crate) fn count_lock(&self) {
        // All threads share the count, so it costs as much as the lock itself.
        if self.verifies() {
            self.core.tally.lock_acquisitions.fetch_add(1, Relaxed);
        }
    }

    /// Runs `work` on a system thread, at `PASSIVE_LEVEL`.
    pub(crate) fn defer(&self, work: impl FnOnce(&Self) + Send + 'static) {
        *self.core.workers.lock() += 1;
        let kernel = self.clone();
        sched::spawn("system worker", move || {
            work(&kernel);
            *kernel.core.workers.lock() -= 1;
            kernel.core.workers_done.notify_all();
        });
    }
}
