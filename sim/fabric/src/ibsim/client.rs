//! ibsim's client protocol: a control socket and a data socket, both abstract Unix datagrams.

use std::io;
use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::time::Duration;

use crate::mad::{self, CLASS, Fields, HOP_COUNT, HOP_POINTER, TRANSACTION, class};
use crate::{MAD_SIZE, Packet};

/// ibsim answers at once or never, so this only keeps a wedged one from hanging the machine.
pub const PATIENCE: Duration = Duration::from_secs(30);

const CONTROL_MAGIC: u32 = 0xDEAD_BEEF;
const CONTROL_HEADER_SIZE: usize = 16;
const CONTROL_DATA_SIZE: usize = 64;

#[derive(Clone, Copy, Debug)]
pub enum Request {
    Connect = 1,
    Disconnect = 2,
    NodeInfo = 7,
    PortInfo = 8,
    SetIsSm = 9,
    PKeys = 10,
}

/// Whether requests that ibsim does not answer itself come to a client.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Listener,
    Asker,
}

/// One of ibsim's ten client slots, on the first port of a node.
pub struct Client {
    id: u32,
    control: UnixDatagram,
}

impl Client {
    /// Returns the client and its data socket.
    pub fn connect(
        socket_name: &str,
        node_id: &str,
        role: Role,
    ) -> io::Result<(Self, UnixDatagram)> {
        static NEXT_NUMBER: AtomicU32 = AtomicU32::new(1);
        let number = NEXT_NUMBER.fetch_add(1, Relaxed);
        let address =
            |suffix: String| SocketAddr::from_abstract_name(format!("{socket_name}:{suffix}\0"));

        let control = UnixDatagram::bind_addr(&address(format!("ctl{number}"))?)?;
        control.connect_addr(&address("ctl".into())?)?;
        control.set_read_timeout(Some(PATIENCE))?;
        let data = UnixDatagram::bind_addr(&address(format!("in{number}"))?)?;

        let words = [number, 0, u32::from(role == Role::Listener)].map(u32::to_ne_bytes);
        let mut client = Self { id: 0, control };
        let reply = client.ask(
            Request::Connect,
            &[words.as_flattened(), node_id.as_bytes()].concat(),
        )?;
        client.id = u32::from_ne_bytes(reply.array(0));
        data.connect_addr(&address(format!("out{}", client.id))?)?;
        Ok((client, data))
    }

    pub fn ask(&mut self, request: Request, data: &[u8]) -> io::Result<[u8; CONTROL_DATA_SIZE]> {
        let mut message = [0; CONTROL_HEADER_SIZE + CONTROL_DATA_SIZE];
        let header = [
            CONTROL_MAGIC,
            self.id,
            request as u32,
            CONTROL_DATA_SIZE as u32,
        ];
        message.put(0, header.map(u32::to_ne_bytes).as_flattened());
        message.put(CONTROL_HEADER_SIZE, data);
        self.control.send(&message)?;
        receive(&self.control, &mut message)?;
        if u32::from_ne_bytes(message.array(8)) != request as u32 {
            return Err(io::Error::other(format!(
                "it refused the request {request:?}"
            )));
        }
        Ok(message.array(CONTROL_HEADER_SIZE))
    }
}

/// Waits for one message that fills `buffer`.
pub fn receive(socket: &UnixDatagram, buffer: &mut [u8]) -> io::Result<()> {
    loop {
        match socket.recv(buffer) {
            Ok(length) if length == buffer.len() => return Ok(()),
            Ok(_) => return Err(io::ErrorKind::UnexpectedEof.into()),
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            Err(error) => return Err(error),
        }
    }
}

/// A packet on the data socket. It carries no SL, P_Key, Q_Key or GRH.
pub struct Datagram(pub [u8; Self::MAD + MAD_SIZE]);

impl Datagram {
    const DLID: usize = 0;
    const SLID: usize = 4;
    const DST_QP: usize = 8;
    const SRC_QP: usize = 12;
    const STATUS: usize = 16;
    const LENGTH: usize = 24;
    const MAD: usize = 32;

    pub const EMPTY: Self = Self([0; _]);

    pub fn encode(packet: &Packet) -> Self {
        let Self(mut bytes) = Self::EMPTY;
        bytes.put(Self::DLID, packet.dlid.to_be_bytes());
        bytes.put(Self::SLID, packet.slid.to_be_bytes());
        bytes.put(Self::DST_QP, packet.dst_qp.to_be_bytes());
        bytes.put(Self::SRC_QP, packet.src_qp.to_be_bytes());
        bytes.put(Self::LENGTH, (MAD_SIZE as u64).to_be_bytes());
        bytes.put(Self::MAD, packet.mad);
        // ibsim walks a directed route in one go, and wants it untrodden in both directions.
        if packet.mad[CLASS] == class::DIRECTED {
            bytes[Self::MAD + HOP_POINTER] = 0;
            bytes.put(Self::SLID, packet.dlid.to_be_bytes());
        }
        Self(bytes)
    }

    /// `None` for a packet that ibsim bounced, which a real wire would have lost in silence.
    pub fn decode(&self) -> Option<Packet> {
        let bytes = &self.0;
        if bytes.be32(Self::STATUS) != 0 {
            return None;
        }
        let mut mad = bytes.array(Self::MAD);
        let is_response = mad::is_response(&mad);
        if is_response {
            // ibsim stamped the request with our slot. IBAL's own numbers never reach that high.
            mad.put(TRANSACTION, [0, 0]);
        }
        if mad[CLASS] == class::DIRECTED {
            mad[HOP_POINTER] = if is_response { 1 } else { mad[HOP_COUNT] };
        }
        let (slid, dlid) = (bytes.be16(Self::SLID), bytes.be16(Self::DLID));
        Some(match bytes.be32(Self::DST_QP) {
            0 => Packet::smp(slid, dlid, mad),
            dst_qp => Packet {
                src_qp: bytes.be32(Self::SRC_QP),
                dst_qp,
                ..Packet::gmp(slid, dlid, mad)
            },
        })
    }
}
