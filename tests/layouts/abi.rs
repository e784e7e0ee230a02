use crate::{FACTS, number};
use winmad_abi::{NtStatus, ioctl, mad, record, register};

#[test]
fn the_original_structures_keep_their_layouts() {
    layout!(register::Registration: guid qpn port class version reserved oui methods)
        .assert_is("WM_IO_REGISTER", &[]);
    layout!(record::Header: id address status timeout retries length).assert_is("WM_IO_MAD", &[]);
    layout!(record::Address: qpn qkey version_class_flow pkey_index hop_limit gid_index gid traffic_class
        reserved lid service_level path_bits static_rate grh_valid)
    .assert_is("WM_IO_UMAD_AV", &[("version_class_flow", "FlowLabel")]);
}

#[test]
fn the_mad_headers_are_those_of_the_wire() {
    layout!(mad::MadHeader: base_version class class_version method status class_specific tid attribute reserved modifier)
        .assert_is("ib_mad_t", &[
            ("base_version", "base_ver"), ("class", "mgmt_class"), ("class_version", "class_ver"),
            ("class_specific", "class_spec"), ("tid", "trans_id"), ("attribute", "attr_id"),
            ("reserved", "resv"), ("modifier", "attr_mod"),
        ]);
    layout!(mad::RmppHeader: version kind flags status segment payload_length).assert_fields(
        "ib_rmpp_mad_t",
        size_of::<mad::MadHeader>(),
        &[
            ("version", "rmpp_version"),
            ("kind", "rmpp_type"),
            ("flags", "rmpp_flags"),
            ("status", "rmpp_status"),
            ("segment", "seg_num"),
            ("payload_length", "paylen_newwin"),
        ],
    );
}

#[test]
fn the_original_codes_keep_their_values() {
    let constants = FACTS["constants"].as_object().unwrap();
    for (name, value) in [
        ("WM_IOCTL_REGISTER", ioctl::REGISTER),
        ("WM_IOCTL_DEREGISTER", ioctl::DEREGISTER),
        ("WM_IOCTL_CANCEL", ioctl::CANCEL),
        ("WM_IO_SUCCESS", record::Status::RECEIVED.0),
        ("WM_IO_TIMEOUT", record::Status::TIMEOUT.0),
    ] {
        assert_eq!(value as usize, number(&constants[name]), "{name}");
    }
    for (name, value) in constants {
        if let Some(name) = name.strip_prefix("STATUS_") {
            assert_eq!(NtStatus(number(value) as u32).name(), Some(name));
        }
    }
}
