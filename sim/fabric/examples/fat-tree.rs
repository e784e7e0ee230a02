//! Writes a generated fabric to standard output, in `ibnetdiscover`'s format.

use std::io::{self, Write};
use std::process::ExitCode;

use winmad_sim_fabric::Topology;

const USAGE: &str = "usage: fat-tree               2 switches and 4 hosts
       fat-tree RADIX         two levels: 36 gives 648 hosts
       fat-tree RADIX PODS    three levels: 36 16 gives 5,184 hosts
RADIX is even, from 2 to 254, and PODS is from 1 to RADIX.";

fn main() -> ExitCode {
    let numbers: Result<Vec<u8>, _> = std::env::args()
        .skip(1)
        .map(|argument| argument.parse())
        .collect();
    let is_radix = |radix: u8| radix > 0 && radix.is_multiple_of(2);
    let topology = match numbers.as_deref() {
        Ok([]) => Topology::small(),
        Ok(&[radix]) if is_radix(radix) => Topology::two_level(radix),
        Ok(&[radix, pods]) if is_radix(radix) && (1..=radix).contains(&pods) => {
            Topology::three_level(radix, pods)
        }
        _ => {
            eprintln!("{USAGE}");
            return ExitCode::FAILURE;
        }
    };
    io::stdout()
        .write_all(topology.to_string().as_bytes())
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}
