//! What travels on a cable.

/// The length of every management datagram on the wire.
pub const MAD_SIZE: usize = 256;
/// The LID that any port answers to, used by directed routes.
pub const PERMISSIVE_LID: u16 = 0xFFFF;
/// The well-known Q_Key of QP1.
pub const GSI_QKEY: u32 = 0x8001_0000;
/// Full membership of the default partition.
pub const DEFAULT_PKEY: u16 = 0xFFFF;

/// A management datagram, in wire byte order.
pub type Mad = [u8; MAD_SIZE];
/// A global route header, in wire byte order: the source GID is at 8, the destination's at 24.
pub type Grh = [u8; 40];
/// A subnet prefix and a port GUID, in wire byte order.
pub type Gid = [u8; 16];

/// An unreliable datagram between two management queue pairs. Numbers are in host byte order.
///
/// A directed-route SMP has the hop pointer that it has on a real cable. For `n` hops a request
/// leaves with 1 and arrives with `n`; its response leaves with `n` and arrives with 1. The sender's
/// and the receiver's own steps belong to their SMI, not to the wire.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Packet {
    /// The sender's LID, path bits included.
    pub slid: u16,
    /// The receiver's LID, path bits included.
    pub dlid: u16,
    /// The sending queue pair.
    pub src_qp: u32,
    /// The receiving queue pair.
    pub dst_qp: u32,
    /// The Q_Key, which the receiving adapter checks on QP1.
    pub qkey: u32,
    /// The P_Key itself, not an index: the receiving adapter looks it up on QP1.
    pub pkey: u16,
    /// The service level.
    pub sl: u8,
    /// The global route header, if there is one.
    pub grh: Option<Grh>,
    /// The payload.
    pub mad: Mad,
}

impl Packet {
    /// A packet between two QP0s.
    pub fn smp(slid: u16, dlid: u16, mad: Mad) -> Self {
        Self {
            src_qp: 0,
            dst_qp: 0,
            qkey: 0,
            ..Self::gmp(slid, dlid, mad)
        }
    }

    /// A packet between two QP1s, in the default partition.
    pub fn gmp(slid: u16, dlid: u16, mad: Mad) -> Self {
        Self {
            slid,
            dlid,
            src_qp: 1,
            dst_qp: 1,
            qkey: GSI_QKEY,
            pkey: DEFAULT_PKEY,
            sl: 0,
            grh: None,
            mad,
        }
    }

    /// The packet that carries `mad` back to this one's sender.
    pub fn reply(&self, mad: Mad) -> Self {
        let grh = self.grh.map(|mut grh| {
            grh[8..].rotate_left(size_of::<Gid>());
            grh
        });
        Self {
            slid: self.dlid,
            dlid: self.slid,
            src_qp: self.dst_qp,
            dst_qp: self.src_qp,
            grh,
            mad,
            ..*self
        }
    }
}
