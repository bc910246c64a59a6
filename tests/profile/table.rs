//! The table of stacks.

use std::collections::HashSet;

use unwind_cursor::profile::StackTable;

fn stack(number: usize) -> Vec<usize> {
    (0..number % 7).map(|depth| depth << 40 | number).chain([number]).collect()
}

#[test]
fn threads_that_insert_at_once_agree_on_each_stacks_id() {
    const STACKS: usize = 20_000;
    let table = StackTable::with_capacity(4 * STACKS, 32 * STACKS);
    let insert_all =
        || (0..STACKS).map(|number| table.insert(&stack(number)).unwrap()).collect::<Vec<_>>();
    let ids = std::thread::scope(|scope| {
        [(); 4].map(|()| scope.spawn(insert_all)).map(|thread| thread.join().unwrap())
    });
    assert!(ids.iter().all(|own| *own == ids[0]));
    assert_eq!(table.ids().collect::<HashSet<_>>(), ids[0].iter().copied().collect());
    for (number, &id) in ids[0].iter().enumerate() {
        assert!(table.frames(id).eq(stack(number)) && id.index() < 4 * STACKS);
    }
}

#[test]
fn a_full_table_still_knows_its_stacks() {
    let table = StackTable::with_capacity(3, 4);
    let ids = [&[1, 2, 3][..], &[4, 5], &[], &[6], &[7]].map(|stack| table.insert(stack));
    assert_eq!(ids.map(|id| id.is_some()), [true, false, true, true, false]);
    assert_eq!(table.insert(&[1, 2, 3]), ids[0]);
    assert_eq!(StackTable::with_capacity(0, 0).insert(&[]), None);
}

#[test]
fn stacks_share_their_outer_frames() {
    let deep = |number: usize| {
        (0..number % 40)
            .map(|depth| number << 20 | depth)
            .chain(1 << 40..(1 << 40) + 500)
            .collect::<Vec<_>>()
    };
    let table = StackTable::with_capacity(1000, 500 + 1000 * 48);
    for number in 0..1000 {
        let frames = table.frames(table.insert(&deep(number)).unwrap());
        assert_eq!((frames.len(), frames.collect()), (500 + number % 40, deep(number)));
    }
}
