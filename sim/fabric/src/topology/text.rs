//! Turns a file into text, whichever editor or shell saved it.

/// Decodes UTF-8 or UTF-16, with or without a byte-order mark, or else Latin-1. Lines end in `\n`.
pub fn decode(bytes: &[u8]) -> String {
    let text = match bytes {
        [0xFF, 0xFE, ..] | [1..=0x7F, 0, ..] => utf16(bytes, u16::from_le_bytes),
        [0xFE, 0xFF, ..] | [0, 1..=0x7F, ..] => utf16(bytes, u16::from_be_bytes),
        _ => bytes.utf8_chunks().fold(String::new(), |mut text, chunk| {
            text.push_str(chunk.valid());
            text.extend(chunk.invalid().iter().copied().map(char::from));
            text
        }),
    };
    // A mark can also stand where two files were joined, and DOS ends a file with Ctrl-Z.
    let text = text.replace(['\u{FEFF}', '\x1A'], "");
    if text.contains('\n') {
        text.replace('\r', "")
    } else {
        text.replace('\r', "\n")
    }
}

fn utf16(bytes: &[u8], unit: fn([u8; 2]) -> u16) -> String {
    let units = bytes.as_chunks().0.iter().copied().map(unit);
    char::decode_utf16(units)
        .map(|decoded| decoded.unwrap_or(char::REPLACEMENT_CHARACTER))
        .collect()
}
