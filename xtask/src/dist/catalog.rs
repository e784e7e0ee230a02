//! Writes a driver package's catalog, as Inf2Cat does on Windows: an unsigned PKCS #7 message
//! around a list of the files' hashes. Windows admits no package to its driver store without one.

use anyhow::{Context, Result};
use sha1_smol::Sha1;

const INTEGER: u8 = 0x02;
const BIT_STRING: u8 = 0x03;
const OCTET_STRING: u8 = 0x04;
const NULL: u8 = 0x05;
const OBJECT_IDENTIFIER: u8 = 0x06;
const UTC_TIME: u8 = 0x17;
const BMP_STRING: u8 = 0x1E;
const SEQUENCE: u8 = 0x30;
const SET: u8 = 0x31;
const IMPLICIT_0: u8 = 0x80;
const EXPLICIT_0: u8 = 0xA0;
const EXPLICIT_2: u8 = 0xA2;

const SIGNED_DATA: &[u8] = &[0x2A, 0x86, 0x48, 0x86, 0xF7, 0x0D, 1, 7, 2];
const SHA1: &[u8] = &[0x2B, 14, 3, 2, 26];

// Under Microsoft's arc, 1.3.6.1.4.1.311.
const TRUST_LIST: &[u8] = &[10, 1];
const CATALOG_LIST: &[u8] = &[12, 1, 1];
const CATALOG_MEMBER: &[u8] = &[12, 1, 2];
const NAME_VALUE: &[u8] = &[12, 2, 1];
const MEMBER_INFO: &[u8] = &[12, 2, 2];
const INDIRECT_DATA: &[u8] = &[2, 1, 4];
const IMAGE_DATA: &[u8] = &[2, 1, 15];
const FLAT_DATA: &[u8] = &[2, 1, 25];

/// Which part of Windows checks each kind of member.
const IMAGE_SUBJECT: &str = "{C689AAB8-8E78-11D0-8C47-00C04FC295EE}";
const FLAT_SUBJECT: &str = "{DE351A42-8E59-11D0-8C47-00C04FC295EE}";

type Der = Vec<u8>;

/// The catalog of an INF and its unsigned image. `time` is `YYMMDDhhmmssZ`.
pub fn catalog(inf_name: &str, inf: &[u8], image: &[u8], time: &str) -> Result<Der> {
    let link = || {
        value(
            EXPLICIT_2,
            &value(IMPLICIT_0, &big_endian("<<<Obsolete>>>")),
        )
    };
    let image_data = sequence([value(BIT_STRING, &[5, 0xA0]), value(EXPLICIT_0, &link())]);
    let image_hash = image_hash(image).context("the driver is not an x64 image")?;
    let mut members = [
        (
            Sha1::from(inf),
            inf_name,
            FLAT_SUBJECT,
            [microsoft(FLAT_DATA), link()],
        ),
        (
            image_hash,
            "winmad.sys",
            IMAGE_SUBJECT,
            [microsoft(IMAGE_DATA), image_data],
        ),
    ];
    // Windows finds a member by binary search.
    members.sort_by_key(|(hash, ..)| hash.digest());
    let members =
        sequence(members.map(|(hash, name, subject, kind)| member(&hash, name, subject, kind)));

    let identifier = Sha1::from(&members).digest().bytes();
    let system = sequence([
        microsoft(NAME_VALUE),
        value(OCTET_STRING, &name_value("OS", "_v100_X64")),
    ]);
    let list = sequence([
        sequence([microsoft(CATALOG_LIST)]),
        value(OCTET_STRING, &identifier[..16]),
        value(UTC_TIME, time.as_bytes()),
        sequence([microsoft(CATALOG_MEMBER), value(NULL, &[])]),
        members,
        value(EXPLICIT_0, &sequence([system])),
    ]);
    let content = sequence([microsoft(TRUST_LIST), value(EXPLICIT_0, &list)]);
    let message = sequence([value(INTEGER, &[1]), set([]), content, set([])]);
    Ok(sequence([
        value(OBJECT_IDENTIFIER, SIGNED_DATA),
        value(EXPLICIT_0, &message),
    ]))
}

/// Authenticode's hash, which leaves out the two fields that signing changes.
fn image_hash(image: &[u8]) -> Option<Sha1> {
    let headers = u32::from_le_bytes(*image.get(0x3C..)?.first_chunk()?) as usize;
    let (checksum, certificates) = (headers + 88, headers + 168);
    let mut hash = Sha1::from(image.get(..checksum)?);
    hash.update(image.get(checksum + 4..certificates)?);
    hash.update(image.get(certificates + 8..)?);
    Some(hash)
}

fn member(hash: &Sha1, name: &str, subject: &str, kind: [Der; 2]) -> Der {
    let attribute = |arc, content| sequence([microsoft(arc), set([content])]);
    let algorithm = sequence([value(OBJECT_IDENTIFIER, SHA1), value(NULL, &[])]);
    let digest = sequence([algorithm, value(OCTET_STRING, &hash.digest().bytes())]);
    let subject = sequence([
        value(BMP_STRING, &big_endian(subject)),
        value(INTEGER, &[2, 0]),
    ]);
    let tag = little_endian(&hash.digest().to_string().to_uppercase());
    let attributes = set([
        attribute(NAME_VALUE, name_value("File", name)),
        attribute(NAME_VALUE, name_value("OSAttr", "2:10.0")),
        attribute(INDIRECT_DATA, sequence([sequence(kind), digest])),
        attribute(MEMBER_INFO, subject),
    ]);
    sequence([value(OCTET_STRING, &tag), attributes])
}

fn name_value(name: &str, text: &str) -> Der {
    const AUTHENTICATED_TEXT: [u8; 4] = [0x10, 0x01, 0x00, 0x01];
    sequence([
        value(BMP_STRING, &big_endian(name)),
        value(INTEGER, &AUTHENTICATED_TEXT),
        value(OCTET_STRING, &little_endian(text)),
    ])
}

fn microsoft(arc: &[u8]) -> Der {
    value(
        OBJECT_IDENTIFIER,
        &[&[0x2B, 6, 1, 4, 1, 0x82, 0x37], arc].concat(),
    )
}

fn big_endian(text: &str) -> Vec<u8> {
    text.encode_utf16().flat_map(u16::to_be_bytes).collect()
}

fn little_endian(text: &str) -> Vec<u8> {
    text.encode_utf16()
        .chain([0])
        .flat_map(u16::to_le_bytes)
        .collect()
}

fn sequence<const N: usize>(items: [Der; N]) -> Der {
    value(SEQUENCE, &items.concat())
}

fn set<const N: usize>(mut items: [Der; N]) -> Der {
    items.sort();
    value(SET, &items.concat())
}

fn value(tag: u8, contents: &[u8]) -> Der {
    let length = contents.len().to_be_bytes();
    let significant = &length[contents.len().leading_zeros() as usize / 8..];
    match contents.len() {
        short @ ..0x80 => [&[tag, short as u8], contents].concat(),
        _ => [
            &[tag, 0x80 | significant.len() as u8],
            significant,
            contents,
        ]
        .concat(),
    }
}
