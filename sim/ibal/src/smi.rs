//! The subnet management interface: directed-route steps, and which MADs belong to the firmware.

use winmad_sim_fabric::{Mad, PERMISSIVE_LID, PortAttributes};

use crate::mad::{Fields, class, method};

pub(crate) const HOP_POINTER: usize = 6;
const HOP_COUNT: usize = 7;
const DR_SLID: usize = 32;
const DR_DLID: usize = 34;
const INITIAL_PATH: usize = 128;
const RETURN_PATH: usize = 192;
const MAX_HOPS: usize = 64;

const CLASS_PORT_INFO: u16 = 0x01;
const NODE_DESCRIPTION: u16 = 0x10;
const NODE_INFO: u16 = 0x11;
const SWITCH_INFO: u16 = 0x12;
const GUID_INFO: u16 = 0x14;
const PORT_INFO: u16 = 0x15;
const PKEY_TABLE: u16 = 0x16;
const SL_TO_VL: u16 = 0x17;
const VL_ARBITRATION: u16 = 0x18;
const SM_INFO: u16 = 0x20;
const VENDOR_DIAG: u16 = 0x30;
const LED_INFO: u16 = 0x31;

/// Where a MAD that is being sent goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outgoing {
    Wire,
    /// Back into this port's routing table, unchanged.
    Loop,
    /// To IBAL's cache, which answers at once.
    Cache,
    /// To the firmware, from a system thread.
    Firmware,
    Invalid,
}

/// Where a MAD that has arrived goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Incoming {
    Clients,
    Firmware,
    Dropped,
}

/// Routes a MAD out of `port`, stepping its hop pointer. `to_self` says that it is addressed to the
/// LID that it is sent from.
pub(crate) fn outgoing(mad: &mut Mad, port: u8, to_self: bool) -> Outgoing {
    match mad.class() {
        class::DIRECTED if mad.is_response() => directed_response(mad, port),
        class::DIRECTED => directed_request(mad, port),
        class::SUBNET
        | class::PERFORMANCE
        | class::BASEBOARD
        | class::MELLANOX_1
        | class::MELLANOX_2
            if to_self && mad.method() & method::RESPONSE == 0 =>
        {
            local(mad)
        }
        _ => Outgoing::Wire,
    }
}

fn hops(mad: &Mad) -> (usize, usize) {
    (mad[HOP_POINTER].into(), mad[HOP_COUNT].into())
}

fn directed_request(mad: &mut Mad, port: u8) -> Outgoing {
    let starts_here = mad.be16(DR_SLID) == PERMISSIVE_LID;
    match hops(mad) {
        (MAX_HOPS.., _) | (_, MAX_HOPS..) => Outgoing::Invalid,
        (0, 0) if starts_here && mad.be16(DR_DLID) == PERMISSIVE_LID => local(mad),
        (0, 1..) if !starts_here => Outgoing::Wire,
        (0, 1..) if mad[INITIAL_PATH + 1] == port => {
            mad[HOP_POINTER] = 1;
            Outgoing::Wire
        }
        (pointer, count @ 1..) if pointer == count + 1 => local(mad),
        _ => Outgoing::Invalid,
    }
}

fn directed_response(mad: &mut Mad, port: u8) -> Outgoing {
    let (pointer, count) = hops(mad);
    if !(1..MAX_HOPS).contains(&count) || pointer != count + 1 {
        return Outgoing::Invalid;
    }
    if mad.be16(DR_DLID) == PERMISSIVE_LID {
        if mad[RETURN_PATH + count] != port {
            return Outgoing::Invalid;
        }
        mad[HOP_POINTER] -= 1;
    }
    Outgoing::Wire
}

fn local(mad: &Mad) -> Outgoing {
    match mad.attribute() {
        _ if !mad.is_smp() => Outgoing::Firmware,
        SM_INFO => Outgoing::Loop,
        NODE_DESCRIPTION | NODE_INFO | GUID_INFO | PKEY_TABLE | SL_TO_VL | VL_ARBITRATION
            if mad.method() == method::GET =>
        {
            Outgoing::Cache
        }
        _ => Outgoing::Firmware,
    }
}

/// The hop pointer left in the client's buffer once `sent` has gone out. IBAL steps it back even
/// where it had not stepped it.
pub(crate) fn stepped_back(sent: &Mad) -> u8 {
    sent[HOP_POINTER].wrapping_add_signed(if sent.is_response() { 1 } else { -1 })
}

/// Routes a MAD that arrived on `port`, stepping its hop pointer.
pub(crate) fn incoming(mad: &mut Mad, port: u8, attributes: &PortAttributes) -> Incoming {
    if mad.class() == class::DIRECTED && !ends_here(mad, port, attributes) {
        Incoming::Dropped
    } else if is_for_firmware(mad) {
        Incoming::Firmware
    } else {
        Incoming::Clients
    }
}

fn ends_here(mad: &mut Mad, port: u8, attributes: &PortAttributes) -> bool {
    let (pointer, count) = hops(mad);
    let lid = mad.be16(if mad.is_response() { DR_SLID } else { DR_DLID });
    if pointer >= MAX_HOPS || count >= MAX_HOPS {
        false
    } else if lid != PERMISSIVE_LID {
        attributes.owns_lid(lid)
    } else if mad.is_response() {
        mad[HOP_POINTER] = 0;
        pointer == 1
    } else {
        mad[RETURN_PATH + pointer] = port;
        mad[HOP_POINTER] += 1;
        pointer == count
    }
}

fn is_for_firmware(mad: &Mad) -> bool {
    let get_or_set = matches!(mad.method(), method::GET | method::SET);
    match mad.class() {
        class::SUBNET | class::DIRECTED if get_or_set => matches!(
            mad.attribute(),
            NODE_DESCRIPTION
                | NODE_INFO
                | SWITCH_INFO
                | GUID_INFO
                | PORT_INFO
                | PKEY_TABLE
                | SL_TO_VL
                | VL_ARBITRATION
                | VENDOR_DIAG
                | LED_INFO
        ),
        class::SUBNET | class::DIRECTED => mad.method() == method::TRAP_REPRESS,
        class::PERFORMANCE => get_or_set,
        class::BASEBOARD => get_or_set && mad.attribute() == CLASS_PORT_INFO,
        class::MELLANOX_1 | class::MELLANOX_2 => mad.method() & method::RESPONSE == 0,
        _ => false,
    }
}

pub(crate) fn sets_port_info(mad: &Mad) -> bool {
    mad.is_smp() && mad.method() == method::SET && mad.attribute() == PORT_INFO
}

#[cfg(test)]
mod tests {
    use winmad_sim_fabric::Embedded;

    use super::*;

    const GET_RESPONSE: u8 = method::GET | method::RESPONSE;

    /// A wholly directed SMP whose paths all name port 1.
    fn directed(method: u8, attribute: u16, pointer: u8, count: u8) -> Mad {
        let mut mad = [0; 256];
        mad[..8].copy_from_slice(&[1, class::DIRECTED, 1, method, 0, 0, pointer, count]);
        mad[16..18].copy_from_slice(&attribute.to_be_bytes());
        mad[DR_SLID..DR_SLID + 4].fill(0xFF);
        mad[INITIAL_PATH..].fill(1);
        mad
    }

    #[test]
    fn outgoing_directed_routes_follow_their_hop_fields() {
        for (method, attribute, pointer, count, port, route, pointer_after) in [
            (method::GET, NODE_INFO, 0, 0, 1, Outgoing::Cache, 0),
            (method::GET, PORT_INFO, 0, 0, 1, Outgoing::Firmware, 0),
            (method::GET, SM_INFO, 3, 2, 1, Outgoing::Loop, 3),
            (method::GET, NODE_INFO, 0, 2, 1, Outgoing::Wire, 1),
            (method::GET, NODE_INFO, 0, 2, 2, Outgoing::Invalid, 0),
            (method::GET, NODE_INFO, 1, 2, 1, Outgoing::Invalid, 1),
            (method::GET, NODE_INFO, 0, 64, 1, Outgoing::Invalid, 0),
            (GET_RESPONSE, SM_INFO, 64, 63, 1, Outgoing::Wire, 63),
            (GET_RESPONSE, SM_INFO, 3, 2, 2, Outgoing::Invalid, 3),
            (GET_RESPONSE, SM_INFO, 1, 0, 1, Outgoing::Invalid, 1),
        ] {
            let mut mad = directed(method, attribute, pointer, count);
            assert_eq!(
                (outgoing(&mut mad, port, false), mad[HOP_POINTER]),
                (route, pointer_after)
            );
        }
    }

    #[test]
    fn a_pointer_that_was_never_stepped_is_stepped_back() {
        let mut mad = directed(method::GET, NODE_INFO, 0, 1);
        mad[DR_SLID] = 0;
        assert_eq!(outgoing(&mut mad, 1, false), Outgoing::Wire);
        assert_eq!(stepped_back(&mad), 255);
    }

    #[test]
    fn incoming_directed_routes_must_end_here() {
        let attributes = Embedded::new(1).hca(0).port(1);
        for (method, attribute, pointer, count, route) in [
            (method::GET, NODE_INFO, 2, 2, Incoming::Firmware),
            (method::GET, SM_INFO, 2, 2, Incoming::Clients),
            (method::GET, SM_INFO, 1, 2, Incoming::Dropped),
            (method::GET, SM_INFO, 64, 64, Incoming::Dropped),
            (GET_RESPONSE, NODE_INFO, 1, 2, Incoming::Clients),
            (GET_RESPONSE, NODE_INFO, 2, 2, Incoming::Dropped),
        ] {
            assert_eq!(
                incoming(
                    &mut directed(method, attribute, pointer, count),
                    1,
                    &attributes
                ),
                route
            );
        }
        let mut request = directed(method::GET, SM_INFO, 2, 2);
        incoming(&mut request, 7, &attributes);
        assert_eq!((request[HOP_POINTER], request[RETURN_PATH + 2]), (3, 7));
    }
}
