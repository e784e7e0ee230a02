use crate::NtStatus;
use zerocopy::FromBytes;

plain! {
    /// How every sized input begins, and the whole input of an ioctl that takes no arguments.
    pub struct Query {
        /// The size of the whole structure.
        pub size: u32,
        pub flags: u32,
    }

    /// How a report begins. Its entries each start with their own size, so that they can grow.
    ///
    /// With too little room the ioctl gives `BUFFER_OVERFLOW` and this header alone.
    pub struct ReportHeader {
        /// The bytes in the whole report, this header included.
        pub length: u32,
        /// The number of top-level entries.
        pub count: u32,
    }
}

impl Query {
    /// The prefix of a `T`.
    pub const fn of<T>(flags: u32) -> Self {
        Self {
            size: size_of::<T>() as u32,
            flags,
        }
    }
}

/// Reads a structure that begins with a [`Query`].
///
/// A larger structure, from a newer client, is accepted if the part that is unknown here is zero.
/// A flag outside `known_flags`, or a `size` that is too small or beyond the input, gives
/// `INVALID_PARAMETER`.
pub fn read_sized<T: FromBytes>(input: &[u8], known_flags: u32) -> Result<T, NtStatus> {
    let (value, _) = T::read_from_prefix(input).map_err(|_| NtStatus::BUFFER_TOO_SMALL)?;
    let (query, _) = Query::read_from_prefix(input).map_err(|_| NtStatus::BUFFER_TOO_SMALL)?;
    match input.get(size_of::<T>()..query.size as usize) {
        Some(newer) if query.flags & !known_flags == 0 && newer.iter().all(|&b| b == 0) => {
            Ok(value)
        }
        _ => Err(NtStatus::INVALID_PARAMETER),
    }
}
