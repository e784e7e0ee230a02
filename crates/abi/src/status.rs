code! {
    /// An `NTSTATUS`. The constants are those that a client of the driver can meet.
    NtStatus(u32) {
        SUCCESS = 0,
        PENDING = 0x103,
        /// A success: the read returned a header only, and the record is still first.
        MORE_ENTRIES = 0x105,
        /// A warning: the report returned its header only.
        BUFFER_OVERFLOW = 0x8000_0005,
        DEVICE_BUSY = 0x8000_0011,
        NO_MORE_ENTRIES = 0x8000_001A,
        UNSUCCESSFUL = 0xC000_0001,
        ACCESS_VIOLATION = 0xC000_0005,
        INVALID_PARAMETER = 0xC000_000D,
        NO_SUCH_DEVICE = 0xC000_000E,
        INVALID_DEVICE_REQUEST = 0xC000_0010,
        NO_MEMORY = 0xC000_0017,
        ACCESS_DENIED = 0xC000_0022,
        BUFFER_TOO_SMALL = 0xC000_0023,
        OBJECT_NAME_NOT_FOUND = 0xC000_0034,
        OBJECT_NAME_COLLISION = 0xC000_0035,
        /// A ring was corrupt, and is shut down.
        DATA_ERROR = 0xC000_003E,
        INVALID_PORT_HANDLE = 0xC000_0042,
        QUOTA_EXCEEDED = 0xC000_0044,
        PROCEDURE_NOT_FOUND = 0xC000_007A,
        INSUFFICIENT_RESOURCES = 0xC000_009A,
        WORKING_SET_QUOTA = 0xC000_00A1,
        NOT_SUPPORTED = 0xC000_00BB,
        BAD_NETWORK_PATH = 0xC000_00BE,
        CANCELLED = 0xC000_0120,
        FILE_CLOSED = 0xC000_0128,
        INVALID_DEVICE_STATE = 0xC000_0184,
        INVALID_BUFFER_SIZE = 0xC000_0206,
        NOT_FOUND = 0xC000_0225,
    }
}

impl NtStatus {
    /// `NT_SUCCESS`: a success or an informational status.
    pub const fn is_success(self) -> bool {
        self.0 >> 31 == 0
    }

    /// `NT_ERROR`: no output reaches the caller.
    pub const fn is_error(self) -> bool {
        self.0 >> 30 == 3
    }
}
