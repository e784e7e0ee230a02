//! The names of classes, methods, attributes and statuses, spelled as Linux's library spells them.
//! Attributes and statuses arrive in network order.

use std::ffi::{CStr, c_char};

use winmad_client::mad::class;

const UNKNOWN: &CStr = c"<unknown>";

pub extern "C" fn umad_class_str(class: u8) -> *const c_char {
    let name = match class {
        0x01 | 0x81 => c"Subn",
        0x03 => c"SubnAdm",
        0x04 => c"Perf",
        0x05 => c"BM",
        0x06 => c"DevMgt",
        0x07 => c"ComMgt",
        0x08 => c"SNMP",
        0x10 => c"DevAdm",
        0x11 => c"BootMgt",
        0x12 => c"BIS",
        0x21 => c"CongestionManagment",
        0x09..=0x0F | 0x30..=0x4F => c"Vendor",
        0x13..=0x2F => c"Application",
        _ => UNKNOWN,
    };
    name.as_ptr()
}

pub extern "C" fn umad_method_str(class: u8, method: u8) -> *const c_char {
    let name = match method {
        0x01 => c"Get",
        0x02 => c"Set",
        0x03 => c"Send",
        0x05 => c"Trap",
        0x06 => c"Report",
        0x07 => c"TrapRepress",
        0x81 => c"GetResp",
        0x86 => c"ReportResp",
        _ if class != class::SUBNET_ADMIN => UNKNOWN,
        0x12 => c"GetTable",
        0x13 => c"GetTraceTable",
        0x14 => c"GetMulti",
        0x15 => c"Delete",
        0x92 => c"GetTableResp",
        0x94 => c"GetMultiResp",
        0x95 => c"DeleteResp",
        _ => UNKNOWN,
    };
    name.as_ptr()
}

pub extern "C" fn umad_common_mad_status_str(status: u16) -> *const c_char {
    let status = u16::from_be(status);
    let name = match status >> 2 & 7 {
        _ if status & 1 != 0 => c"Busy",
        _ if status & 2 != 0 => c"Redirection required",
        1 => c"Bad Version",
        2 => c"Method not supported",
        3 => c"Method/Attribute combo not supported",
        7 => c"Invalid attribute/modifier field",
        _ => c"Success",
    };
    name.as_ptr()
}

pub extern "C" fn umad_sa_mad_status_str(status: u16) -> *const c_char {
    let name = match u16::from_be(status) >> 8 {
        0x00 => c"Success",
        0x01 => c"No Resources",
        0x02 => c"Request Invalid",
        0x03 => c"No Records",
        0x04 => c"Too Many Records",
        0x05 => c"Invalid GID",
        0x06 => c"Insufficient Components",
        0x07 => c"Request Denied",
        0x08 => c"Priority Suggested",
        _ => c"Undefined Error",
    };
    name.as_ptr()
}

pub extern "C" fn umad_attribute_str(class: u8, attribute: u16) -> *const c_char {
    let name = match (class, u16::from_be(attribute)) {
        (_, 1) => c"Class Port Info",
        (_, 2) => c"Notice",
        (_, 3) => c"Inform Info",
        (class::SUBNET_LID_ROUTED | class::SUBNET_DIRECTED, attribute) => {
            management_attribute(attribute)
        }
        (class::SUBNET_ADMIN, attribute) => administration_attribute(attribute),
        (class::COMMUNICATION, attribute) => communication_attribute(attribute),
        _ => UNKNOWN,
    };
    name.as_ptr()
}

fn management_attribute(attribute: u16) -> &'static CStr {
    match attribute {
        0x10 => c"NodeDescription",
        0x11 => c"NodeInfo",
        0x12 => c"SwitchInfo",
        0x14 => c"GUIDInfo",
        0x15 => c"PortInfo",
        0x16 => c"P_KeyTable",
        0x17 => c"SLtoVLMappingTable",
        0x18 => c"VLArbitrationTable",
        0x19 => c"LinearForwardingTable",
        0x1A => c"RandomForwardingTable",
        0x1B => c"MulticastForwardingTable",
        0x1C => c"LinkSpeedWidthPairsTable",
        0x1D => c"VendorSpecificMadsTable",
        0x1E => c"HierarchyInfo",
        0x20 => c"SMInfo",
        0x30 => c"VendorDiag",
        0x31 => c"LedInfo",
        0x32 => c"CableInfo",
        0x33 => c"PortInfoExtended",
        _ => UNKNOWN,
    }
}

fn administration_attribute(attribute: u16) -> &'static CStr {
    match attribute {
        0x11 => c"NodeRecord",
        0x12 => c"PortInfoRecord",
        0x13 => c"SLtoVLMappingTableRecord",
        0x14 => c"SwitchInfoRecord",
        0x15 => c"LinearForwardingTableRecord",
        0x16 => c"RandomForwardingTableRecord",
        0x17 => c"MulticastForwardingTableRecord",
        0x18 => c"SMInfoRecord",
        0x19 => c"LinkSpeedWidthPairsTableRecord",
        0x20 => c"LinkRecord",
        0x30 => c"GuidInfoRecord",
        0x31 => c"ServiceRecord",
        0x33 => c"P_KeyTableRecord",
        0x35 => c"PathRecord",
        0x36 => c"VLArbitrationTableRecord",
        0x38 => c"MCMemberRecord",
        0x39 => c"TraceRecord",
        0x3A => c"MultiPathRecord",
        0x3B => c"ServiceAssociationRecord",
        0x3C => c"HierarchyInfoRecord",
        0x3D => c"CableInfoRecord",
        0x3E => c"PortInfoExtendedRecord",
        0xF3 => c"InformInfoRecord",
        _ => UNKNOWN,
    }
}

fn communication_attribute(attribute: u16) -> &'static CStr {
    match attribute {
        0x10 => c"ConnectRequest",
        0x11 => c"MsgRcptAck",
        0x12 => c"ConnectReject",
        0x13 => c"ConnectReply",
        0x14 => c"ReadyToUse",
        0x15 => c"DisconnectRequest",
        0x16 => c"DisconnectReply",
        0x17 => c"ServiceIDResReq",
        0x18 => c"ServiceIDResReqResp",
        0x19 => c"LoadAlternatePath",
        0x1A => c"AlternatePathResponse",
        0x1B => c"SuggestAlternatePath",
        0x1C => c"SuggestPathResponse",
        _ => UNKNOWN,
    }
}
