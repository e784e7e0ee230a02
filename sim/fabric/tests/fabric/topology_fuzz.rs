//! Damaged topology files are refused with a line, or load as a fabric that makes sense.

use fastrand::Rng;
use winmad_sim_fabric::Topology;
use winmad_sim_fabric::topology::ParseError;

const SPLINTERS: &[&str] = &[
    "",
    "\"",
    "[",
    "]",
    "(",
    ")",
    "#",
    "=",
    " ",
    "\t",
    "\n",
    "\r",
    "\0",
    "é",
    "\u{FEFF}",
    "0",
    "1",
    "9",
    "255",
    "256",
    "65536",
    "-1",
    "0x",
    "ffffffffffffffff",
    "18446744073709551616",
    "lid ",
    "lmc ",
    "Switch",
    "Ca",
    "[ext 1]",
];

fn damage(rng: &mut Rng, file: &mut Vec<u8>) {
    let start = rng.usize(..=file.len());
    let end = file.len().min(start + rng.usize(..4));
    let mut lines: Vec<_> = file.split_inclusive(|&byte| byte == b'\n').collect();
    let (one, other) = (rng.usize(..lines.len()), rng.usize(..lines.len()));
    match rng.u8(..8) {
        0 => lines.swap(one, other),
        1 => lines[one] = lines[other],
        2 => lines[one] = b"\n",
        3 => return drop(file.splice(start..end, [rng.u8(..)])),
        _ => return drop(file.splice(start..end, SPLINTERS[rng.usize(..SPLINTERS.len())].bytes())),
    }
    *file = lines.concat();
}

#[test]
fn a_damaged_file_is_refused_or_loads_with_every_cable_joined_at_both_ends() {
    let (clean, mut loaded) = (Topology::small().to_string(), 0);
    for seed in 0..2000 {
        let (mut rng, mut file) = (Rng::with_seed(seed), clean.clone().into_bytes());
        (0..rng.u8(1..4)).for_each(|_| damage(&mut rng, &mut file));
        if rng.u8(..8) == 0 {
            file = String::from_utf8_lossy(&file)
                .encode_utf16()
                .flat_map(u16::to_le_bytes)
                .collect();
            file.truncate(file.len() - rng.usize(..2));
        }
        let topology = match Topology::parse(&file) {
            Ok(topology) => topology,
            Err(error) => {
                let lines = 1..=1 + file.iter().filter(|byte| b"\r\n".contains(byte)).count();
                assert!(
                    !matches!(error, ParseError::Line { line, .. } if !lines.contains(&line)),
                    "seed {seed}: {error}"
                );
                continue;
            }
        };
        loaded += 1;
        for (index, node) in topology.nodes.iter().enumerate() {
            for link in &node.links {
                let back = topology.nodes[link.peer]
                    .link(link.peer_port)
                    .map(|back| (back.peer, back.peer_port));
                assert_eq!(back, Some((index, link.port)), "seed {seed}");
                assert!((1..=node.port_count).contains(&link.port), "seed {seed}");
            }
        }
        let again = Topology::parse(topology.to_string().as_bytes());
        assert_eq!(
            again.map(|again| again.nodes.len()),
            Ok(topology.nodes.len()),
            "seed {seed}"
        );
    }
    assert!((200..1800).contains(&loaded), "{loaded} files loaded");
}
