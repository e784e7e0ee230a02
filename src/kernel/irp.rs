//! The few members of an IRP that the driver reads.
//!
//! They are declared here because the bindings name the headers' anonymous unions differently in
//! each kit. The layout is part of Windows' ABI.

use core::ffi::c_void;
use core::hint::cold_path;
use core::mem::{MaybeUninit, offset_of};
use core::ptr::NonNull;
use wdk_sys::{IRP, NTSTATUS, PFILE_OBJECT, PIRP, ntddk};
use winmad_abi::NtStatus;

const IRP_MJ_READ: u8 = 3;
const IRP_MJ_WRITE: u8 = 4;
const IRP_MJ_DEVICE_CONTROL: u8 = 14;
/// The bits of a control code that are zero for `METHOD_BUFFERED`.
const METHOD_BITS: u32 = 3;

#[repr(C)]
pub struct Irp {
    _header: [usize; 3],
    system_buffer: *mut MaybeUninit<u8>,
    _thread_list: [usize; 2],
    status: NTSTATUS,
    information: usize,
    _others: [usize; 15],
    stack: *const StackLocation,
    _tail: [usize; 2],
}

/// Which of the lengths are set depends on the major function.
#[repr(C)]
struct StackLocation {
    major_function: u8,
    _flags: [u8; 7],
    length: u32,
    _padding: u32,
    input_length: u32,
    _more_padding: u32,
    control_code: u32,
    _type_3_input: *mut c_void,
    _device: *mut c_void,
    file: PFILE_OBJECT,
}

const _: () = {
    assert!(size_of::<Irp>() == size_of::<IRP>());
    assert!(offset_of!(Irp, system_buffer) == offset_of!(IRP, AssociatedIrp));
    assert!(offset_of!(Irp, status) == offset_of!(IRP, IoStatus));
    assert!(offset_of!(Irp, stack) == 184 && offset_of!(StackLocation, file) == 48);
};

#[derive(Clone, Copy)]
pub enum Operation {
    Read,
    Write,
    Ioctl(u32),
    /// A read or write of no bytes, which KMDF's queues complete with success.
    Empty,
    Other,
}

/// The system buffer, and the lengths of its two uses.
#[derive(Clone, Copy)]
pub struct Buffer {
    pub start: NonNull<MaybeUninit<u8>>,
    pub input: u32,
    pub output: u32,
}

impl Buffer {
    const NONE: Self = Self {
        start: NonNull::dangling(),
        input: 0,
        output: 0,
    };

    #[inline(always)]
    fn new(start: *mut MaybeUninit<u8>, input: u32, output: u32) -> Self {
        let Some(start) = NonNull::new(start) else {
            cold_path();
            return Self::NONE;
        };
        Self {
            start,
            input,
            output,
        }
    }
}

impl Irp {
    /// # Safety
    /// The driver must own the IRP.
    #[inline(always)]
    pub unsafe fn file(irp: PIRP) -> PFILE_OBJECT {
        // SAFETY: the caller's promise.
        unsafe { Self::members(irp) }.1.file
    }

    /// What the IRP asks for.
    ///
    /// # Safety
    /// The driver must own the IRP, on a device whose reads and writes are buffered.
    #[inline(always)]
    pub unsafe fn parameters(irp: PIRP) -> (Operation, Buffer) {
        // SAFETY: the caller's promise.
        let (start, stack) = unsafe { Self::members(irp) };
        match stack.major_function {
            IRP_MJ_READ | IRP_MJ_WRITE if stack.length == 0 => (Operation::Empty, Buffer::NONE),
            IRP_MJ_READ => (Operation::Read, Buffer::new(start, 0, stack.length)),
            IRP_MJ_WRITE => (Operation::Write, Buffer::new(start, stack.length, 0)),
            IRP_MJ_DEVICE_CONTROL if stack.control_code & METHOD_BITS == 0 => (
                Operation::Ioctl(stack.control_code),
                Buffer::new(start, stack.input_length, stack.length),
            ),
            IRP_MJ_DEVICE_CONTROL => (Operation::Ioctl(stack.control_code), Buffer::NONE),
            _ => (Operation::Other, Buffer::NONE),
        }
    }

    /// A read's buffer. Any other IRP is taken to have none.
    ///
    /// # Safety
    /// As for [`parameters`](Self::parameters).
    #[inline(always)]
    pub unsafe fn read_buffer(irp: PIRP) -> Buffer {
        // SAFETY: the caller's promise.
        let (start, stack) = unsafe { Self::members(irp) };
        match stack.major_function {
            IRP_MJ_READ => Buffer::new(start, 0, stack.length),
            _ => Buffer::NONE,
        }
    }

    /// # Safety
    /// The driver must own the IRP for as long as it uses the stack location.
    #[inline(always)]
    unsafe fn members<'a>(irp: PIRP) -> (*mut MaybeUninit<u8>, &'a StackLocation) {
        let irp = irp.cast::<Self>();
        // SAFETY: the caller's promise. Nobody else writes these members, or the driver's stack location.
        unsafe { ((*irp).system_buffer, &*(*irp).stack) }
    }

    /// Completes an IRP that the framework has not seen, and returns what its dispatch routine must.
    ///
    /// # Safety
    /// The driver must own the IRP, and not use it again.
    pub unsafe fn fail(irp: PIRP, status: NtStatus) -> NTSTATUS {
        let (members, status) = (irp.cast::<Self>(), status.0 as NTSTATUS);
        // SAFETY: the caller's promise.
        unsafe {
            (*members).status = status;
            (*members).information = 0;
            ntddk::IofCompleteRequest(irp, 0);
        }
        status
    }
}
