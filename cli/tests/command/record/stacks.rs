//! Whether the stacks are true.

use support::fixture::Scratch;

use super::{Folded, PERF, PTRACE, record_by};

/// Each leaf is only ever called under the root of its own side.
fn wrong(folded: &Folded, root: &str) -> u64 {
    let of = |outer: &str, inner: &str| {
        folded.count(&[&format!(";{outer}_{root};"), &format!(";{inner}_leaf")])
    };
    of("left", "right") + of("right", "left")
}

#[test]
#[ignore = "needs perf events: tests/run"]
fn real_kernel_perf_events_get_through_an_epilogue_that_has_popped_the_frame_pointer() {
    let (_, folded) = record_by(PERF, &Scratch::directory(), "SHARES calls 400");
    assert!(folded.count(&["main;fibonacci"]) > 200, "{folded:?}");
    assert_eq!(folded.count(&["(cut short)", "fibonacci"]), 0, "{folded:?}");
}

#[track_caller]
fn assert_deep_stacks_are_whole(way: &str) {
    let (_, folded) = record_by(way, &Scratch::directory(), "--rate 199 SHARES deep 1200 600");
    let whole = format!("main;left_root;{}left_leaf", "descend;".repeat(1025));
    assert!(folded.count(&[&whole]) * 100 >= folded.count(&["left_leaf"]) * 80, "{folded:?}");
    assert!(folded.count(&[&whole]) > 50 && wrong(&folded, "root") == 0, "{folded:?}");
}

#[test]
#[ignore = "needs perf events: tests/run"]
fn real_kernel_perf_events_give_a_stack_of_a_mebibyte_whole() {
    assert_deep_stacks_are_whole(PERF);
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_ptrace_gives_a_stack_of_a_mebibyte_whole() {
    assert_deep_stacks_are_whole(PTRACE);
}

#[test]
#[ignore = "needs perf events: tests/run"]
fn real_kernel_perf_events_cut_a_stack_short_whose_outer_frames_have_changed() {
    for (scene, root, most) in [("deep 600 0.1", "root", 1), ("wide 1000", "caller", 10)] {
        let (_, folded) = record_by(PERF, &Scratch::directory(), &format!("SHARES {scene}"));
        // A stack that took its outer frames unchecked would be wrong about every other time.
        assert!(folded.count(&["left_leaf"]) > 30, "{folded:?}");
        assert!(wrong(&folded, root) * 100 < folded.count(&["left_leaf"]) * most, "{folded:?}");
    }
}

#[test]
#[ignore = "needs perf events: tests/run"]
fn real_kernel_perf_events_finish_a_stack_that_goes_up_and_down() {
    let (_, folded) = record_by(PERF, &Scratch::directory(), "--rate 199 SHARES climbs 1000");
    // Only one sample in sixteen fits the copy.
    assert!(folded.percent(&["main;climb;"]) > 50.0, "{folded:?}");
}

#[test]
#[ignore = "needs perf events: tests/run"]
fn real_kernel_perf_events_finish_a_stack_whose_outer_call_enters_another_function_further_in() {
    let (_, folded) = record_by(PERF, &Scratch::directory(), "--rate 199 SHARES visits 400");
    assert!(folded.percent(&["main;apply;begin_visits;apply;visit;"]) > 50.0, "{folded:?}");
}

#[test]
#[ignore = "needs perf events and golang-go: tests/run"]
fn real_kernel_perf_events_reach_a_goroutines_root_stripped_or_not() {
    let directory = crate::build_go("descend.go");
    // The deeper stack does not fit the copy.
    for (depth, percent) in [(20, 80), (200, 50)] {
        let whole =
            format!("runtime.main;main.main;{}main.work", "main.descend;".repeat(depth + 1));
        for program in ["./whole", "./bare"] {
            let (_, folded) = record_by(PERF, &directory, &format!("--rate 199 {program} {depth}"));
            let share = folded.percent(&["runtime.goexit", &whole]);
            assert!(share > f64::from(percent), "{program} {depth}\n{folded:?}");
        }
    }
}

fn assert_plugins_have_their_own_names(way: &str) {
    let directory = Scratch::directory();
    directory.run(
        "for name in first other; do
            echo \"void in_$name(void (*f)(double), double x) { f(x); f(0); }
                void enter(void (*f)(double), double x) { in_$name(f, x); f(0); }\" > $name.c
            gcc -shared -fPIC $name.c -o $name.so
        done
        # This one's file stays.
        ln -s other.so link.so",
    );
    let (_, folded) = record_by(way, &directory, "SHARES plugins 400 ./link.so ./first.so");
    assert!((folded.percent(&["main;enter;in_other;spin"]) - 50.0).abs() < 10.0, "{folded:?}");
    // Only root can open a library that has been deleted. Others get its frames without names.
    let of_first =
        folded.percent(&["main;enter;in_first;spin"]) + folded.percent(&["main;first.so+0x"]);
    assert!((of_first - 50.0).abs() < 10.0, "{folded:?}");
}

#[test]
#[ignore = "needs perf events: tests/run"]
fn real_kernel_perf_events_follow_plugins_that_take_each_others_place() {
    assert_plugins_have_their_own_names(PERF);
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_ptrace_follows_plugins_that_take_each_others_place() {
    assert_plugins_have_their_own_names(PTRACE);
}
