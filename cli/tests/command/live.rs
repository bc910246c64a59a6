//! `unwind stack`, and the library under it. qemu-user has no ptrace, so none of this runs there.

use std::process::{Command, Stdio};
use std::time::Duration;

use support::fixture::{self, Scratch};
use support::process;
use unwind_cursor::remote::{Process, Registers};

use crate::target::{self, Target, assert_all_agree, wait_until, waiters};
use crate::{Run, assert_in_order, unwind};

fn stack(target: &Target, options: &str) -> Run {
    unwind("/".as_ref(), &format!("stack {} {options}", target.id()), "")
}

const WAITER: [&str; 3] = ["wait_for_ever", "descend(long, long, long)", "start_waiter"];

#[test]
#[ignore = "needs ptrace, gdb and elfutils: tests/run"]
fn real_kernel_addresses_equal_eu_stacks_and_registers_gdbs() {
    for (program, arguments) in target::programs() {
        let target = Target::asleep(&program, &arguments);
        println!("{program:?} {arguments:?}");
        assert_all_agree(["stack", "-p", "-p"].map(|before| format!("{before} {}", target.id())));
    }
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_the_text_has_threads_frames_lines_inlined_calls_and_groups() {
    let target = Target::asleep(waiters(""), &["wait", "8"]);
    let place = |marker: &str| format!("waiters.cpp:{}:", fixture::line_of("waiters.cpp", marker));
    let text = stack(&target, "").clean();
    assert!(text.starts_with(&format!("Thread {} \"waiters-", target.id())), "{text}");
    let (inner, outer) = (place("call of wait_for_ever"), place("call of park"));
    assert_in_order(
        &text,
        &[
            "\"wait\\ter\"\n#0 0x",
            "\n   (inlined) park",
            &inner,
            " descend(",
            &outer,
            " [/",
            "waiters-",
        ],
    );

    let grouped = stack(&target, "--group --no-lines").clean();
    assert_eq!(
        (grouped.matches("Thread ").count(), grouped.matches("#0 ").count()),
        (9, 5),
        "{grouped}"
    );
    let [scratch, saved] =
        if cfg!(target_arch = "x86_64") { [" rax 0x", " rbx 0x"] } else { [" x0 0x", " x19 0x"] };
    assert_in_order(
        &stack(&target, "--registers --depth 2").clean(),
        &["#0 ", scratch, "#1 ", saved, "raise --depth"],
    );
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_a_thousand_attaches_lose_no_signal_nor_does_being_killed() {
    let target = Target::start(Command::new(waiters("")).args(["churn", "2"]));
    let (attaches, mut process) =
        (process::scaled(1000).max(100), Process::open(target.id()).unwrap());
    let sent = std::thread::scope(|scope| {
        let attaching = scope.spawn(|| {
            for _ in 0..attaches {
                let stopped = process.stop(Duration::from_secs(60)).unwrap();
                assert!(
                    stopped.threads().len() >= 3
                        && stopped.threads().iter().all(|thread| thread.registers.is_some())
                );
            }
            for round in 0..attaches as u64 / 5 {
                let mut victim = crate::command()
                    .args(["stack", &target.id().to_string()])
                    .stdout(Stdio::null())
                    .spawn()
                    .unwrap();
                std::thread::sleep(Duration::from_micros(round % 40 * 150));
                victim.kill().and(victim.wait()).unwrap();
            }
        });
        let send = |_: &u64| {
            (target.signal(libc::SIGRTMIN()), std::thread::sleep(Duration::from_micros(100))).0
        };
        (0..).take_while(|_| !attaching.is_finished()).inspect(send).count()
    });
    assert!(!target.states().contains(['t', 'T']));
    let status = || std::fs::read_to_string(format!("/proc/{}/status", target.id())).unwrap();
    wait_until("no signal is pending", || status().contains("ShdPnd:\t0000000000000000"));
    std::thread::sleep(Duration::from_millis(200));
    println!("figure: {attaches} attaches beside {sent} signals");
    assert_eq!(target.finish(), sent.to_string());
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_a_process_that_keeps_executing_itself_can_be_stopped() {
    let target = Target::start(Command::new(waiters("")).args(["exec", "60"]));
    for round in 0..process::scaled(200).max(50) as u64 {
        let mut process = Process::open(target.id()).unwrap();
        let stopped = process.stop(Duration::from_secs(60)).unwrap();
        assert!(stopped.threads().iter().all(|thread| thread.registers.is_some()));
        assert!(!target.states().contains(['R', 'S']), "{}", target.states());
        drop(stopped);
        std::thread::sleep(Duration::from_micros(round % 20 * 100));
    }
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_a_parent_that_waits_does_not_hide_the_stop() {
    let target = Target::asleep(waiters(""), &["wait", "1"]);
    let id = target.id();
    // SAFETY: No memory is involved.
    let parent =
        std::thread::spawn(move || unsafe { libc::waitpid(id as i32, std::ptr::null_mut(), 0) });
    let mut process = Process::open(id).unwrap();
    wait_until("the parent has been told of a stop", || {
        let stopped = process.stop(Duration::from_secs(10)).unwrap();
        assert!(stopped.threads().iter().all(|thread| thread.registers.is_some()));
        parent.is_finished()
    });
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_a_stopped_process_stays_stopped_and_a_headless_one_is_read() {
    let target = Target::asleep(waiters(""), &["wait", "1"]);
    target.signal(libc::SIGSTOP);
    wait_until("it stops", || target.states() == "TT");
    assert_in_order(&stack(&target, "--no-lines").clean(), &WAITER[1..]);
    wait_until("it is still stopped", || target.states() == "TT");

    let target = Target::asleep(waiters(""), &["headless", "1"]);
    wait_until("its main thread ends", || target.states() == "ZS");
    assert_in_order(&stack(&target, "").clean(), &WAITER);
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_a_thread_that_cannot_be_stopped_is_reported_and_let_go() {
    let target = Target::asleep(waiters(""), &["unstoppable", "1"]);
    assert_in_order(
        &stack(&target, "--timeout 0.2").clean(),
        &["main", "start_waiter", "could not be stopped in time"],
    );
    let mut process = Process::open(target.id()).unwrap();
    for _ in 0..2 {
        let stopped = process.stop(Duration::from_millis(200)).unwrap();
        assert_eq!(stopped.threads().iter().filter(|thread| thread.registers.is_none()).count(), 1);
    }
    assert_eq!(target.finish(), "0");
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_a_register_can_be_written() {
    let target = Target::start(Command::new(waiters("")).args(["spin", "0"]));
    let mut process = Process::open(target.id()).unwrap();
    wait_until("it is in its loop", || {
        let mut stopped = process.stop(Duration::from_secs(60)).unwrap();
        let mut registers = stopped.threads()[0].registers.unwrap();
        match &mut registers {
            Registers::X86_64(context)
                if context.get_reg(unwind_cursor::x86_64::R12) == Ok(0x5eed) =>
            {
                context.set_reg(unwind_cursor::x86_64::R12, 42).unwrap();
            }
            Registers::Aarch64(context)
                if context.get_reg(unwind_cursor::aarch64::X19) == Ok(0x5eed) =>
            {
                context.set_reg(unwind_cursor::aarch64::X19, 42).unwrap();
            }
            _ => return false,
        }
        stopped.set_registers(target.id(), &registers).is_ok()
    });
    assert_eq!(target.finish(), "42");
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_files_are_found_when_deleted_or_in_another_mount_namespace() {
    let directory = Scratch::directory();
    directory.run(&format!("cp {} app; mkdir inner", waiters("").display()));
    let target = Target::asleep(directory.0.join("app"), &["wait", "1"]);
    directory.run("rm app; cp /bin/true app");
    assert_in_order(&stack(&target, "").clean(), &WAITER);

    let script = format!(
        "mount -t tmpfs none inner; cd inner; objcopy --only-keep-debug {0} app.debug; \
         objcopy -S --add-gnu-debuglink=app.debug {0} app; exec ./app wait 1",
        waiters("").display()
    );
    let target = Target::start(
        Command::new("unshare").args(["-Urm", "sh", "-ec", &script]).current_dir(&directory.0),
    );
    assert_in_order(&stack(&target, "").clean(), &WAITER);
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_debug_frame_serves_where_eh_frame_is_missing() {
    let directory = Scratch::directory();
    directory.run(
        "$CXX -O2 -g -fno-asynchronous-unwind-tables -fno-exceptions $FIXTURES/waiters.cpp -o whole; \
         objcopy --only-keep-debug whole app.debug; objcopy -S --add-gnu-debuglink=app.debug whole app",
    );
    for program in ["whole", "app"] {
        let text = stack(&Target::asleep(directory.0.join(program), &["wait", "1"]), "").clean();
        assert_in_order(&text, &WAITER);
        assert!(!text.contains("guessed") && !text.contains("stops here"), "{text}");
    }
}

#[test]
#[ignore = "needs ptrace and golang-go: tests/run"]
fn real_kernel_a_go_program_stripped_or_not_is_walked_through_a_panic_to_its_fault() {
    let directory = crate::build_go("panics.go");
    let calls = [
        "runtime.sigpanic",
        "main.fault",
        "main.relay",
        "main.main",
        "runtime.main",
        "runtime.goexit",
    ];
    for program in ["whole", "bare"] {
        let target = Target::start(&mut Command::new(directory.0.join(program)));
        wait_until("each call has its frame", || {
            let text = stack(&target, "").out;
            let frames = text.lines().filter(|line| line.starts_with('#'));
            let pairs = frames.skip_while(|line| !line.contains(calls[0])).zip(calls);
            pairs.filter(|(line, name)| line.contains(name) && !line.contains("guessed")).count()
                == calls.len()
        });
    }
}

#[test]
#[ignore = "needs ptrace and gdb: tests/run"]
fn real_kernel_registered_code_has_its_names_and_tables_from_outside_even_when_stripped() {
    let directory = Scratch::directory();
    directory.run(&format!("objcopy --strip-all {} app", crate::victim().display()));
    let target = Target::asleep(directory.0.join("app"), &["wait-in-generated"]);
    let core = crate::cores::gcore(&target, &directory);
    for text in
        [stack(&target, "").out, unwind(&directory.0, &format!("core {}", core.display()), "").out]
    {
        assert_in_order(&text, &[" compiled_query+0x", "__libc_start_main"]);
        assert!(!text.contains("guessed"), "{text}");
    }
}

#[test]
#[ignore = "needs ptrace: tests/run"]
fn real_kernel_each_refusal_names_its_cause_and_its_cure() {
    unwind("/".as_ref(), "stack 4200000", "").assert_failure(&["no such process", "4200000", "ps"]);
    let target = Target::asleep(waiters(""), &["wait", "1"]);
    let mut process = Process::open(target.id()).unwrap();
    let stopped = process.stop(Duration::from_secs(60)).unwrap();
    stack(&target, "").assert_failure(&["already traced by", "detach"]);
    drop(stopped);

    // In a user namespace of its own, the command has no power over this one's processes.
    let mut stranger = Command::new("unshare");
    stranger.args(["-U", env!("CARGO_BIN_EXE_unwind"), "stack", &target.id().to_string()]);
    stranger.env_remove("DEBUGINFOD_URLS");
    crate::feed(&mut stranger, b"").assert_failure(&["no permission", "CAP_SYS_PTRACE"]);
}
