//! When the images of a deep stack are believed.

#[path = "../../../src/record/perf/steadiness.rs"]
mod steadiness;

use std::iter::from_fn;

use steadiness::Steadiness;

const PROMPT: u64 = 1_000_000;
const LATE: u64 = 100_000_000;

/// Three samples share each comparison. Returns how many are believed.
fn believed(conflicts: impl IntoIterator<Item = bool>, delay: u64) -> usize {
    let (mut steadiness, mut verdicts) = (Steadiness::default(), Vec::new());
    for (image_time, is_conflict) in (1..).zip(conflicts).flat_map(|it| [it; 3]) {
        steadiness.note(image_time, is_conflict);
        if !is_conflict {
            steadiness.hold((), 1000, delay);
        }
        verdicts.extend(from_fn(|| steadiness.release_if_due()));
    }
    verdicts.extend(from_fn(|| steadiness.release()));
    verdicts.iter().filter(|it| it.1).count()
}

#[test]
fn frames_that_change_all_the_time_are_hardly_ever_believed() {
    let mut random = fastrand::Rng::with_seed(1);
    for (comparisons, delay) in [(8, LATE), (30, LATE), (100, LATE), (30, PROMPT), (100, PROMPT)] {
        let is_fooled = |_: &u32| believed((0..comparisons).map(|_| random.bool()), delay) > 0;
        let fooled = (0..2000).filter(is_fooled).count();
        assert!(fooled <= 4, "{fooled} with {comparisons} comparisons, {delay} ns late");
    }
}

#[test]
fn a_late_image_needs_a_record_and_may_earn_it_afterwards() {
    assert_eq!(believed([false], PROMPT), 3);
    assert_eq!(believed([false; 11], LATE), 0);
    assert_eq!(believed([false; 12], LATE), 3 * 12);
}

#[test]
fn rare_conflicts_cost_no_other_sample() {
    assert_eq!(believed((1..=200).map(|number| number % 20 == 0), PROMPT), 3 * 190);
}

#[test]
fn a_long_steady_past_does_not_vouch_for_what_follows() {
    let conflicts = (0..400).map(|number| number >= 200 && number % 2 == 0);
    assert!((3 * 168..=3 * 200).contains(&believed(conflicts, PROMPT)));
}

#[test]
fn a_burst_of_conflicts_is_not_outweighed_by_what_surrounds_it() {
    let conflicts = (0..400).map(|number| (200..210).contains(&number) && number % 2 == 0);
    assert!((3 * 350..=3 * 370).contains(&believed(conflicts, PROMPT)));
}

#[test]
fn one_conflict_puts_a_steady_thread_in_doubt() {
    let mut steadiness = Steadiness::<()>::default();
    (1..=12).for_each(|image_time| steadiness.note(image_time, false));
    assert!(steadiness.has_full_credit());
    steadiness.note(13, true);
    assert!(!steadiness.has_full_credit());
}

#[test]
fn what_is_held_is_bounded_where_nothing_is_compared() {
    let mut steadiness = Steadiness::default();
    (0..1000).for_each(|number| steadiness.hold(number, 1000, PROMPT));
    assert!(from_fn(|| steadiness.release_if_due()).count() > 800);
}
