//! The table and the deadlines, against the standard library's collections.

use crate::engine::deadlines::Deadlines;
use crate::engine::table::{Id, Table};
use proptest::prelude::*;

proptest! {
    #![proptest_config(ProptestConfig::with_cases(96))]

    #[test]
    fn the_index_gives_each_keys_entries_oldest_first(
        steps in prop::collection::vec((any::<bool>(), 0..12u64, any::<usize>()), 0..400),
    ) {
        let (mut table, mut model) = (Table::new(3, 1).unwrap(), Vec::<(Id, u64)>::new());
        for (adds, key, choice) in steps {
            if adds || model.is_empty() {
                let id = table.insert(key).unwrap();
                table.index(id, [key, 0, 0]);
                model.push((id, key));
            } else {
                let (id, _) = model.remove(choice % model.len());
                if choice % 2 == 0 {
                    table.unindex(id);
                }
                table.remove(id);
            }
            for key in 0..12 {
                let found = Vec::from_iter(table.find(&[key, 0, 0]).map(|(id, &key)| (id, key)));
                let expected = Vec::from_iter(model.iter().copied().filter(|entry| entry.1 == key));
                prop_assert_eq!(found, expected);
            }
        }
    }

    #[test]
    fn an_entry_comes_due_exactly_at_its_latest_deadline(
        steps in prop::collection::vec((0..4u8, 0..80usize, 0..40u32, any::<u64>()), 0..400),
    ) {
        let (mut table, mut deadlines) = (Table::new(1, 1).unwrap(), Deadlines::new().unwrap());
        let ids = Vec::from_iter((0..80).map(|index| table.insert(index).unwrap()));
        let (mut model, mut now) = ([None; 80], 0);
        for (step, index, bits, number) in steps {
            let span = number % (1 << bits);
            match step {
                0 => {
                    deadlines.cancel(&mut table, ids[index]);
                    model[index] = None;
                }
                1 => {
                    now += span;
                    while deadlines.next() <= now {
                        if let Some(id) = deadlines.step(&mut table, now) {
                            let due = model[*table.get(id).unwrap()].take();
                            prop_assert!(due.is_some_and(|due| due <= now));
                        }
                    }
                }
                _ => {
                    deadlines.set(&mut table, ids[index], now + span);
                    model[index] = Some(now + span);
                }
            }
            prop_assert!(model.iter().flatten().all(|&due| deadlines.next() <= due));
        }
    }
}
