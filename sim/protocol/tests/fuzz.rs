//! A damaged stream reads the same however it is cut, and what decodes from it encodes again.

use fastrand::Rng;
use winmad_sim_protocol::{FrameBuffer, Malformed, Reply, Request};

/// Above this, an announced length only costs memory to wait for.
const LONGEST_WAIT: usize = 1 << 20;

fn damaged_stream(rng: &mut Rng) -> Vec<u8> {
    let mut stream = Vec::new();
    for _ in 0..rng.usize(1..8) {
        let (data, small, large) = (
            &vec![rng.u8(..); rng.usize(..100)],
            rng.u32(..),
            rng.u64(..),
        );
        let requests = [
            Request::Open {
                process: small,
                administrator: true,
            },
            Request::Read { capacity: small },
            Request::Write { data },
            Request::Ioctl {
                code: small,
                input: data,
                capacity: small,
            },
            Request::Map {
                address: large,
                length: large,
            },
            Request::Command { words: data },
        ];
        let reply = Reply {
            status: small,
            information: large,
            data,
        };
        let encoded = requests
            .get(rng.usize(..8))
            .map_or_else(|| reply.encode(large), |request| request.encode(large));
        let (header, payload) = encoded.unwrap();
        stream.extend([&header, payload].concat());
    }
    for _ in 0..rng.usize(..6) {
        let index = rng.usize(..stream.len());
        stream[index] ^= 1 << rng.u8(..8);
    }
    stream
}

/// Each message encoded again, or why it does not decode.
fn read(mut stream: &[u8], mut step: impl FnMut() -> usize) -> Vec<Result<Vec<u8>, Malformed>> {
    let (mut buffer, mut messages) = (FrameBuffer::default(), Vec::new());
    loop {
        match buffer.next_frame() {
            Ok(Some(frame)) => {
                let reply = Reply::decode(frame).and_then(|(tag, reply)| reply.encode(tag));
                let encoded = reply.or_else(|_| {
                    Request::decode(frame).and_then(|(tag, request)| request.encode(tag))
                });
                messages.push(encoded.map(|(header, payload)| [&header, payload].concat()));
            }
            Ok(None) => {
                let space = buffer.space();
                assert!(!space.is_empty());
                if stream.is_empty() || space.len() > LONGEST_WAIT {
                    return messages;
                }
                let count = step().min(space.len()).min(stream.len());
                space[..count].copy_from_slice(stream.split_off(..count).unwrap());
                buffer.filled(count);
            }
            Err(error) => {
                messages.push(Err(error));
                return messages;
            }
        }
    }
}

#[test]
fn a_damaged_stream_reads_alike_whole_or_in_pieces() {
    let mut refused = 0;
    for seed in 0..10_000 {
        let mut rng = Rng::with_seed(seed);
        let stream = damaged_stream(&mut rng);
        let messages = read(&stream, || usize::MAX);
        assert_eq!(read(&stream, || rng.usize(1..64)), messages, "seed {seed}");
        refused += messages.iter().filter(|message| message.is_err()).count();

        let sound: Vec<_> = messages.into_iter().filter(Result::is_ok).collect();
        let again: Vec<u8> = sound.iter().flatten().flatten().copied().collect();
        assert_eq!(read(&again, || usize::MAX), sound, "seed {seed}");
    }
    assert!(refused > 500, "only {refused} messages were refused");
}
