//! A Unix socket, from Windows code.
//!
//! Wine's Winsock has no `AF_UNIX`, and a TCP port would be open to every user of the machine. But
//! this code runs in a Linux process, so it can make Linux's system calls itself.

use std::{arch::asm, io};

const READ: usize = 0;
const CLOSE: usize = 3;
const SOCKET: usize = 41;
const CONNECT: usize = 42;
const SENDTO: usize = 44;

const AF_UNIX: u16 = 1;
const SOCK_STREAM: usize = 1;
const SOCK_CLOEXEC: usize = 0x8_0000;
const MSG_NOSIGNAL: usize = 0x4000;
const EINTR: isize = 4;

pub struct Socket(usize);

#[repr(C)]
struct Address {
    family: u16,
    path: [u8; 108],
}

impl Socket {
    pub fn connect(path: &[u8]) -> io::Result<Self> {
        let mut address = Address {
            family: AF_UNIX,
            path: [0; _],
        };
        let room = address.path.get_mut(..path.len());
        room.ok_or(io::ErrorKind::InvalidFilename)?
            .copy_from_slice(path);
        // SAFETY: no memory is involved.
        let socket =
            Self(unsafe { call(SOCKET, [AF_UNIX.into(), SOCK_STREAM | SOCK_CLOEXEC, 0, 0]) }?);
        // SAFETY: the address is as long as stated.
        unsafe {
            call(
                CONNECT,
                [
                    socket.0,
                    &raw const address as usize,
                    size_of::<Address>(),
                    0,
                ],
            )
        }?;
        Ok(socket)
    }

    pub fn send(&self, mut bytes: &[u8]) -> io::Result<()> {
        while !bytes.is_empty() {
            // SAFETY: the bytes are as long as stated.
            let count = unsafe {
                call(
                    SENDTO,
                    [self.0, bytes.as_ptr() as usize, bytes.len(), MSG_NOSIGNAL],
                )
            }?;
            bytes = &bytes[count..];
        }
        Ok(())
    }

    pub fn receive(&self, room: &mut [u8]) -> io::Result<usize> {
        // SAFETY: the room is writable, and as long as stated.
        unsafe { call(READ, [self.0, room.as_mut_ptr() as usize, room.len(), 0]) }
    }
}

impl Drop for Socket {
    fn drop(&mut self) {
        // SAFETY: the descriptor is this value's alone.
        _ = unsafe { call(CLOSE, [self.0, 0, 0, 0]) };
    }
}

/// Makes a system call, again if one of Wine's signals interrupts it.
///
/// # Safety
/// The arguments are valid for the call.
unsafe fn call(number: usize, arguments: [usize; 4]) -> io::Result<usize> {
    loop {
        let result: isize;
        // SAFETY: this is Linux's convention on x86-64, and the caller vouches for the rest.
        unsafe {
            asm!(
                "syscall",
                inlateout("rax") number => result,
                in("rdi") arguments[0],
                in("rsi") arguments[1],
                in("rdx") arguments[2],
                in("r10") arguments[3],
                in("r8") 0usize,
                in("r9") 0usize,
                lateout("rcx") _,
                lateout("r11") _,
                options(nostack),
            );
        }
        if result != -EINTR {
            return usize::try_from(result)
                .map_err(|_| io::Error::other(format!("errno {}", -result)));
        }
    }
}
