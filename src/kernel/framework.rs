//! What all KMDF objects have in common: calls, attributes, contexts and strings.

use super::shared::Shared;
use core::{ffi::CStr, ptr::NonNull};
use wdk_sys::{
    _WDF_EXECUTION_LEVEL, _WDF_SYNCHRONIZATION_SCOPE, NTSTATUS, UNICODE_STRING,
    WDF_OBJECT_ATTRIBUTES, WDF_OBJECT_CONTEXT_TYPE_INFO, WDFOBJECT,
    call_unsafe_wdf_function_binding,
};
use winmad_abi::NtStatus;

/// A structure with its `Size` set, the given members, and zero for the rest.
macro_rules! sized {
    ($name:ident { $($members:tt)* }) => {
        $name { Size: size_of::<$name>() as _, $($members)* ..Default::default() }
    };
}

pub fn check(status: NTSTATUS) -> Result<(), NtStatus> {
    if wdk::nt_success(status) {
        Ok(())
    } else {
        Err(NtStatus(status as u32))
    }
}

pub fn to_status(result: Result<(), NtStatus>) -> NTSTATUS {
    result.err().unwrap_or(NtStatus::SUCCESS).0 as NTSTATUS
}

/// A kind of context, which the framework tells apart by its address.
#[repr(transparent)]
pub struct ContextType(WDF_OBJECT_CONTEXT_TYPE_INFO);

// SAFETY: it is never written, and points only to constants.
unsafe impl Sync for ContextType {}

/// The context of a device or a file: an `Option<Shared<T>>`, which starts out as `None`.
pub static OWNER: ContextType = ContextType::of::<usize>(c"Owner", &raw const OWNER);

impl ContextType {
    /// `this` is the static being defined.
    pub const fn of<T>(name: &'static CStr, this: *const Self) -> Self {
        assert!(align_of::<T>() <= 16);
        Self(WDF_OBJECT_CONTEXT_TYPE_INFO {
            Size: size_of::<WDF_OBJECT_CONTEXT_TYPE_INFO>() as u32,
            ContextName: name.as_ptr().cast_mut(),
            ContextSize: size_of::<T>(),
            UniqueType: this.cast(),
            EvtDriverGetUniqueContextType: None,
        })
    }

    /// Attributes for an object with this context.
    pub fn attributes(&'static self) -> WDF_OBJECT_ATTRIBUTES {
        WDF_OBJECT_ATTRIBUTES {
            ContextTypeInfo: &raw const self.0,
            ..attributes()
        }
    }

    /// # Safety
    /// The object must be alive, and have this context.
    pub unsafe fn of_object<T>(&'static self, object: WDFOBJECT) -> NonNull<T> {
        // SAFETY: the caller's promise. Only a missing context gives null.
        unsafe {
            let context = call_unsafe_wdf_function_binding!(
                WdfObjectGetTypedContextWorker,
                object,
                &raw const self.0
            );
            NonNull::new_unchecked(context.cast())
        }
    }
}

/// `WDF_OBJECT_ATTRIBUTES_INIT`.
pub fn attributes() -> WDF_OBJECT_ATTRIBUTES {
    sized!(WDF_OBJECT_ATTRIBUTES {
        ExecutionLevel: _WDF_EXECUTION_LEVEL::WdfExecutionLevelInheritFromParent,
        SynchronizationScope: _WDF_SYNCHRONIZATION_SCOPE::WdfSynchronizationScopeInheritFromParent,
    })
}

/// # Safety
/// The object must have an [`OWNER`] context, and no other callback of it may be running yet.
pub unsafe fn set_owner<T>(object: WDFOBJECT, owner: Shared<T>) {
    // SAFETY: the caller's promise.
    unsafe { OWNER.of_object(object).write(Some(owner)) };
}

/// A reference of the callback's own, since completing a request can let its file be destroyed.
///
/// # Safety
/// The object must be alive, with an [`OWNER`] context for `T`.
pub unsafe fn owner<T>(object: WDFOBJECT) -> Option<Shared<T>> {
    // SAFETY: the caller's promise. The context is not written while other callbacks can run.
    unsafe { OWNER.of_object::<Option<Shared<T>>>(object).as_ref() }.clone()
}

/// The destroy callback of an object with an [`OWNER`] context for `T`.
pub unsafe extern "C" fn drop_owner<T>(object: WDFOBJECT) {
    // SAFETY: this is the object's last callback, and its context is still there.
    drop(unsafe { OWNER.of_object::<Option<Shared<T>>>(object).replace(None) });
}

/// ASCII text as the kernel wants it.
pub struct Name {
    text: [u16; 80],
    length: u16,
}

impl Name {
    pub fn new(text: &str) -> Self {
        Self {
            text: [0; _],
            length: 0,
        }
        .and(text.bytes())
    }

    pub fn and(mut self, more: impl IntoIterator<Item = u8>) -> Self {
        for (place, byte) in self.text.iter_mut().skip(self.length.into()).zip(more) {
            *place = byte.into();
            self.length += 1;
        }
        self
    }

    /// It points into `self`.
    pub fn raw(&self) -> UNICODE_STRING {
        let bytes = self.length * 2;
        UNICODE_STRING {
            Length: bytes,
            MaximumLength: bytes,
            Buffer: self.text.as_ptr().cast_mut(),
        }
    }
}
