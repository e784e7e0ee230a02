use super::ids::Ids;
use super::ledger::Ledger;
use super::limits::Limits;
use super::message::{Fault, Outgoing, Tracking, trusted_length};
use super::quota::{Priority, Quota};
use super::record::{Kind, Label, Parcel};
use super::sends::Sends;
use proptest::prelude::*;
use proptest::sample::Index;
use std::collections::{BTreeMap, BTreeSet};
use winmad_abi::record::{Header, Status};

fn quota(limit: u64) -> &'static Quota {
    Box::leak(Box::new(Quota::new(limit)))
}

fn outgoing(id: u64, context: u64, message: &[u8]) -> Outgoing {
    let header = Header {
        id,
        length: message.len() as u32,
        ..Default::default()
    };
    Outgoing::new(header, context, |head| {
        head.copy_from_slice(&message[..head.len()])
    })
}

/// The first segment of a message of `length` bytes, as the InfiniBand specification has it.
fn first_segment(class: u8, header: u32, length: u32) -> [u8; 256] {
    let data = 256 - header;
    let segments = (length - header).div_ceil(data);
    let padding = segments * data - (length - header);
    let mut head = [0; 256];
    head[1] = class;
    head[32..36].copy_from_slice(&(220 * segments - padding).to_be_bytes());
    head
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
        }
    }

    #[test]
    fn a_token_yields_its_own_entry_once(steps in prop::collection::vec(prop::option::weighted(0.3, any::<Index>()), 0..600)) {
        let (mut sends, mut issued, mut live) = (Sends::default(), Vec::new(), BTreeMap::new());
        for (n, step) in steps.into_iter().enumerate() {
            match step {
                Some(which) if !issued.is_empty() => {
                    let token = *which.get(&issued);
                    prop_assert_eq!(sends.take(token), live.remove(&token));
                }
                _ => {
                    let token = sends.insert(n).unwrap();
                    prop_assert!(!issued.contains(&token));
                    issued.push(token);
                    live.insert(token, n);
                }
            }
        }
        let found: BTreeSet<_> = std::iter::successors(sends.find(None, |_| true), |&at| sends.find(Some(at), |_| true)).collect();
        prop_assert_eq!(found, live.into_keys().collect());
    }

    #[test]
    fn every_accepted_send_is_read_once_and_in_order_whatever_the_flood(steps in prop::collection::vec((0..5u8, any::<Index>()), 0..500)) {
        let limits = Limits { backlog_records: 8, sends: 4, ..Limits::read(|parameter| parameter.default) };
        let pool = quota(u64::MAX);
        let mut ledger = Ledger::new(limits, pool);
        let id = ledger.reserve_id().unwrap();
        ledger.confirm(id, ()).unwrap();
        let (mut tokens, mut accepted, mut ended, mut outcomes) = (Vec::new(), Vec::new(), Vec::new(), Vec::new());
        let mut read = |ledger: &mut Ledger<()>| {
            let record = ledger.dequeue()?;
            outcomes.extend((record.label.kind == Kind::Outcome).then_some(record.label.context));
            Some(())
        };
        for (context, (step, which)) in (1..).zip(steps) {
            let front = ledger.backlog().front().map(|record| record.sequence);
            match step {
                0 | 1 => {
                    let send = outgoing(id.into(), context, &[0; 24]);
                    match ledger.admit(&send) {
                        Ok((token, ())) => tokens.push(token),
                        Err(_) if ledger.reject(&send, Status::OVER_LIMIT).is_ok() => ended.push(context),
                        Err(_) => continue,
                    }
                    accepted.push(context);
                }
                2 if !tokens.is_empty() => {
                    if let Some(record) = ledger.settle(*which.get(&tokens)) {
                        ended.push(record.label.context);
                        ledger.fail(record, Status::TIMEOUT);
                    }
                }
                3 => {
                    let parcel = Parcel::new(Label { agent: id, ..Default::default() }, [&[0; 256], &[]]);
                    if ledger.has_room(&parcel.label) {
                        let mut record = ledger.blank_record(Priority::Expendable).unwrap();
                        record.fill(&parcel, None);
                        ledger.enqueue(record);
                    }
                }
                _ => {
                    read(&mut ledger);
                    continue;
                }
            }
            prop_assert!(front.is_none() || front == ledger.backlog().front().map(|record| record.sequence));
            prop_assert!(ledger.backlog().len() <= limits.backlog_records + limits.sends + 1);
            prop_assert_eq!(ledger.backlog().len(), ledger.counters(id).unwrap().backlog as usize);
        }
        while let Some(record) = ledger.send_after(None, id).and_then(|token| ledger.settle(token)) {
            ended.push(record.label.context);
            ledger.fail(record, Status::ADAPTER_GONE);
        }
        while read(&mut ledger).is_some() {}
        prop_assert_eq!(&outcomes, &ended);
        outcomes.sort_unstable();
        prop_assert_eq!(outcomes, accepted);
        drop(ledger);
        prop_assert_eq!(pool.used(), 0);
    }

    #[test]
    fn only_a_message_that_ibal_segments_may_exceed_a_mad(
        class in prop::sample::select(vec![0x01, 0x03, 0x04, 0x2F, 0x30, 0x4F, 0x50]),
        method in prop::sample::select(vec![0x01, 0x12, 0x14, 0x81, 0x92, 0x94]),
        (kind, flags) in (0..3u8, 0..2u8),
        length in 257..600usize,
    ) {
        let mut message = vec![0; length];
        (message[1], message[3], message[25], message[26]) = (class, method, kind, flags);
        let segmented = kind < 2 && match class {
            0x03 => [0x14, 0x92, 0x94].contains(&method),
            0x30 | 0x4F => flags == 1,
            _ => false,
        };
        prop_assert_eq!(outgoing(1, 0, &message).check(), if segmented { Ok(Tracking::Tracked) } else { Err(Fault::Oversized) });
    }

    #[test]
    fn a_lying_last_segment_cannot_lengthen_a_message(length in 257..50_000_000u32, lie in 0..1u32 << 30, vendor: bool) {
        let head = if vendor { first_segment(0x32, 36, length) } else { first_segment(0x03, 56, length) };
        prop_assert_eq!(trusted_length(&head, length + lie, false), length);
    }

    #[test]
    fn an_inline_buffer_holds_one_mad_whatever_it_claims(head: [u8; 256], size: u32) {
        prop_assert_eq!(trusted_length(&head, size, true), size.clamp(36, 256));
    }
}
