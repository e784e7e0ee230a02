//! Storage for each simulated thread.

use std::any::Any;
use std::cell::{Cell, OnceCell};
use std::marker::PhantomData;
use std::ptr;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicUsize, Ordering};

/// One thread's values, indexed by [`Local::slot`].
#[derive(Default)]
pub(crate) struct Slots([OnceCell<Box<dyn Any>>; 16]);

thread_local! {
    static OF_REAL_THREAD: Slots = Slots::default();
    static OF_COROUTINE: Cell<*const Slots> = const { Cell::new(ptr::null()) };
}

impl Slots {
    /// Makes these the current thread's values while `resume` runs.
    pub(crate) fn lend<R>(&self, resume: impl FnOnce() -> R) -> R {
        OF_COROUTINE.set(self);
        let result = resume();
        OF_COROUTINE.set(ptr::null());
        result
    }
}

/// What `thread_local!` is to real threads: `static DEPTH: Local<Cell<u32>> = Local::new();`
pub struct Local<T> {
    slot: OnceLock<usize>,
    value: PhantomData<fn() -> T>,
}

impl<T: Default + 'static> Local<T> {
    /// A key whose value starts as `T::default()` on each thread.
    #[expect(clippy::new_without_default, reason = "only a static is of use")]
    pub const fn new() -> Self {
        Self {
            slot: OnceLock::new(),
            value: PhantomData,
        }
    }

    /// Lends the current thread's value to `use_value`, which may block.
    #[inline]
    pub fn with<R>(&'static self, use_value: impl FnOnce(&T) -> R) -> R {
        static TAKEN: AtomicUsize = AtomicUsize::new(0);
        let slot = *self
            .slot
            .get_or_init(|| TAKEN.fetch_add(1, Ordering::Relaxed));
        let mut slots = OF_COROUTINE.get();
        if slots.is_null() {
            slots = OF_REAL_THREAD.with(ptr::from_ref);
        }
        // SAFETY: a thread's slots stay in place for as long as the thread can run.
        let value = unsafe { &*slots }.0[slot].get_or_init(|| Box::<T>::default());
        // SAFETY: the slot is this key's alone, so the line above is what filled it.
        use_value(unsafe { &*ptr::from_ref::<dyn Any>(&**value).cast::<T>() })
    }
}
