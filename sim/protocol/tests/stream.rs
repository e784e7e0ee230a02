//! Messages survive any way of cutting the stream, and noise is refused without a panic.

use winmad_sim_protocol::{FrameBuffer, HEADER_SIZE, Malformed, Reply, Request};

fn bytes_of(request: Request<'_>, tag: u64) -> Vec<u8> {
    let (header, payload) = request.encode(tag).unwrap();
    [&header, payload].concat()
}

/// Moves at most `step` bytes from `stream` into `buffer`.
fn feed(buffer: &mut FrameBuffer, stream: &mut &[u8], step: usize) {
    let space = buffer.space();
    let count = step.min(space.len()).min(stream.len());
    space[..count].copy_from_slice(stream.split_off(..count).unwrap());
    buffer.filled(count);
}

fn first_error(mut stream: &[u8]) -> Option<Malformed> {
    let mut buffer = FrameBuffer::default();
    feed(&mut buffer, &mut stream, usize::MAX);
    buffer
        .next_frame()
        .and_then(|frame| frame.map(Request::decode).transpose())
        .err()
}

#[test]
fn requests_arrive_whole_however_the_stream_is_cut() {
    let large: Vec<u8> = (0..200_000_u32).map(|i| (i % 251) as u8).collect();
    let requests = [
        Request::Open {
            process: 7,
            administrator: true,
        },
        Request::Write { data: &large },
        Request::Read { capacity: u32::MAX },
        Request::Write { data: &[] },
        Request::Ioctl {
            code: 0x3B_E004,
            input: b"input",
            capacity: 8,
        },
        Request::Cancel,
        Request::Map {
            address: 1 << 46,
            length: 1 << 33,
        },
        Request::Unmap { address: 1 << 46 },
        Request::Command {
            words: b"remove\x001",
        },
        Request::Close,
    ];
    let all: Vec<u8> = (0..)
        .zip(requests)
        .flat_map(|(tag, request)| bytes_of(request, tag))
        .collect();
    for step in [1, HEADER_SIZE - 1, HEADER_SIZE, 4096, usize::MAX] {
        let (mut buffer, mut stream, mut expected) =
            (FrameBuffer::default(), &all[..], (0..).zip(requests));
        while !stream.is_empty() {
            feed(&mut buffer, &mut stream, step);
            while let Some(frame) = buffer.next_frame().unwrap() {
                assert_eq!(Request::decode(frame).ok(), expected.next());
            }
        }
        assert_eq!(expected.next(), None);
        assert!(
            buffer.space().len() < large.len(),
            "the room for a large message is given back"
        );
    }
}

#[test]
fn a_reply_keeps_its_status_count_and_data() {
    let reply = Reply {
        status: 0x105,
        information: 64,
        data: b"header",
    };
    let (header, payload) = reply.encode(9).unwrap();
    let mut buffer = FrameBuffer::default();
    feed(
        &mut buffer,
        &mut &[&header, payload].concat()[..],
        usize::MAX,
    );
    let frame = buffer.next_frame().unwrap().unwrap();
    assert_eq!(Reply::decode(frame), Ok((9, reply)));
    assert!(matches!(Request::decode(frame), Err(Malformed::Kind(_))));
}

#[test]
fn noise_and_other_versions_are_named() {
    assert_eq!(first_error(&[0; HEADER_SIZE]), Some(Malformed::Kind(0)));
    assert_eq!(
        first_error(&[0xFF; HEADER_SIZE]),
        Some(Malformed::TooLarge(u32::MAX.into()))
    );
    let mut open = bytes_of(
        Request::Open {
            process: 0,
            administrator: true,
        },
        1,
    );
    open[16] = 99;
    assert_eq!(first_error(&open), Some(Malformed::Version(99)));
}
