//! Sending replies from whichever thread completes a request, without ever blocking it.
//!
//! That thread may be running another client's request, or the fabric. So a reply goes straight
//! into the socket if it fits, and otherwise into a queue that a short-lived thread drains.

use std::io::IoSlice;
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::{mem, thread};

use rustix::io::Errno;
use rustix::net::{SendAncillaryBuffer, SendFlags, send, sendmsg};
use winmad_sim_protocol::{NO_REPLY, Reply};

pub struct Replies {
    socket: Arc<UnixStream>,
    /// `Some` while a draining thread runs. Replies then queue here, to keep their order.
    overflow: Mutex<Option<Vec<u8>>>,
}

impl Replies {
    pub fn new(socket: Arc<UnixStream>) -> Arc<Self> {
        Arc::new(Self {
            socket,
            overflow: Mutex::default(),
        })
    }

    pub fn send(self: &Arc<Self>, tag: u64, reply: Reply<'_>) {
        if tag == NO_REPLY {
            return;
        }
        let Ok((header, data)) = reply.encode(tag) else {
            return self.hang_up();
        };
        let mut overflow = self.overflow.lock().unwrap();
        if let Some(queued) = &mut *overflow {
            queued.extend_from_slice(&header);
            queued.extend_from_slice(data);
            return;
        }
        let parts = [IoSlice::new(&header), IoSlice::new(data)];
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        let sent = match sendmsg(
            &self.socket,
            &parts,
            &mut SendAncillaryBuffer::default(),
            flags,
        ) {
            Ok(count) if count == header.len() + data.len() => return,
            Ok(count) => count,
            Err(Errno::AGAIN | Errno::INTR) => 0,
            Err(_) => return self.hang_up(),
        };
        let from_header = sent.min(header.len());
        *overflow = Some([&header[from_header..], &data[sent - from_header..]].concat());
        let replies = Arc::clone(self);
        if thread::Builder::new()
            .name("replies".into())
            .spawn(move || replies.drain())
            .is_err()
        {
            self.hang_up();
        }
    }

    fn drain(&self) {
        while let Some(bytes) = self.take_overflow() {
            let mut rest = &bytes[..];
            while !rest.is_empty() {
                match send(&self.socket, rest, SendFlags::NOSIGNAL) {
                    Ok(count) => rest = &rest[count..],
                    Err(Errno::INTR) => {}
                    Err(_) => return self.hang_up(),
                }
            }
        }
    }

    fn take_overflow(&self) -> Option<Vec<u8>> {
        let mut overflow = self.overflow.lock().unwrap();
        overflow.take_if(|queued| queued.is_empty());
        overflow.as_mut().map(mem::take)
    }

    /// A client that has missed a reply must not go on waiting for it.
    fn hang_up(&self) {
        let _ = self.socket.shutdown(Shutdown::Both);
    }
}
