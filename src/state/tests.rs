use super::ids::Ids;
use super::message::Message;
use super::quota::{Priority, Quota};
use super::send::Outgoing;
use crate::kernel::pool::{NoMemory, OutOfRange};
use proptest::prelude::*;
use proptest::sample::Index;
use std::collections::BTreeSet;
use winmad_abi::record::Header;
use zerocopy::IntoBytes;

/// Its period is a prime, so a byte that is out of place shows.
static PATTERN: std::sync::LazyLock<Vec<u8>> =
    std::sync::LazyLock::new(|| (0..=250).cycle().take(3_000_251).collect());

pub fn quota(limit: u64) -> &'static Quota {
    Box::leak(Box::new(Quota::new(limit)))
}

pub fn outgoing(id: u64, context: u64, message: &[u8]) -> Outgoing {
    let header = Header {
        id,
        length: message.len() as u32,
        ..Default::default()
    };
    let mut send = Outgoing::empty();
    send.load_write(&[header.as_bytes(), message].concat())
        .unwrap();
    send.prefix.context = context;
    send
}

#[test]
fn a_freed_id_comes_back_only_after_the_other_small_ones() {
    let mut ids = Ids::default();
    let mut next = || {
        ids.insert(())
            .inspect(|&id| ids.remove(id).unwrap())
            .unwrap()
    };
    assert!((1..32).chain(1..3).all(|id| next() == id));
}

#[test]
fn expendable_charges_leave_room_for_essential_ones() {
    let quota = quota(800);
    let _flood = quota.charge(600, Priority::Expendable).unwrap();
    assert!(quota.charge(1, Priority::Expendable).is_err());
    let _send = quota.charge(100, Priority::Normal).unwrap();
    assert!(quota.charge(1, Priority::Normal).is_err());
    let _record = quota.charge(100, Priority::Essential).unwrap();
    assert!(quota.charge(1, Priority::Essential).is_err());
}

proptest! {
    #[test]
    fn ids_are_distinct_and_small_while_a_small_one_is_free(
        steps in prop::collection::vec(prop::option::weighted(0.35, any::<Index>()), 0..400),
    ) {
        let (mut ids, mut live) = (Ids::default(), Vec::new());
        for step in steps {
            match step {
                Some(which) if !live.is_empty() => {
                    let id = live.swap_remove(which.index(live.len()));
                    prop_assert_eq!((ids.remove(id), ids.remove(id)), (Some(()), None));
                }
                _ => {
                    let small_is_free = (1..32).any(|id| !live.contains(&id));
                    let id = ids.insert(()).unwrap();
                    prop_assert!(id > 0 && !live.contains(&id));
                    prop_assert_eq!(id < 32, small_is_free);
                    live.push(id);
                }
            }
            prop_assert_eq!(ids.live() as usize, live.len());
            prop_assert!(live.iter().all(|&id| ids.get(id).is_some()));
            let listed: BTreeSet<_> = std::iter::successors(ids.after(0), |&id| ids.after(id)).collect();
            prop_assert_eq!(listed, live.iter().copied().collect());
        }
    }
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]

    #[test]
    fn a_message_holds_what_was_appended_and_is_charged_for_little_more(
        steps in prop::collection::vec((0..3u8, prop_oneof![0..700usize, 0..3_000_000usize]), 0..12),
    ) {
        let pool = quota(u64::MAX);
        let (mut message, mut model) = (Message::new(pool, Priority::Normal), Vec::new());
        for (step, size) in steps {
            let before = model.len();
            if step == 0 {
                message.truncate(size);
                model.truncate(size);
            } else {
                model.extend_from_slice(&PATTERN[before % 251..][..size]);
                let fill = |offset, part: &mut [u8]| {
                    part.copy_from_slice(&model[offset..][..part.len()]);
                    Ok::<(), NoMemory>(())
                };
                if step == 1 { message.append(&model[before..]) } else { message.append_with(size, fill) }.unwrap();
            }
            prop_assert!(message.chunks().collect::<Vec<_>>().concat() == model);
            let mut half = vec![0; model.len() / 2];
            message.read_at(model.len() / 3, &mut half).unwrap();
            prop_assert!(model[model.len() / 3..].starts_with(&half));
            prop_assert_eq!(message.read_at(model.len(), &mut [0]), Err(OutOfRange));
            prop_assert!((model.len()..=2 * model.len() + 2048).contains(&(pool.used() as usize)));
        }
        drop(message);
        prop_assert_eq!(pool.used(), 0);
    }
}
