//! Runs `programs/subject.rs` in a scene, and judges what is seen of its stack.

use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::LazyLock;

use support::fixture::{self, Scratch};
use support::{plugin, process};

use crate::target::{Target, wait_until};

/// Puts what the program needs into `app`, so that it can be a root directory.
pub const FURNISH: &str =
    "mkdir app/proc; cp --parents $(ldd app/subject | grep -o '/[^ ]*') $PWD/libc/* app";

/// Scripts run in a directory with `app/subject`, `app/plugin.so` and `decoy.so`. The last is the
/// same library but for a name, which must never be seen.
#[derive(Clone, Copy)]
pub struct Scene<'a> {
    /// For both libraries.
    pub flags: &'a str,
    pub setup: &'a str,
    /// What comes before the program on the command line. `$RUN` is the emulator, if any.
    pub launcher: &'a str,
    /// The program, the library and the subject's steps.
    pub command: &'a str,
    /// Runs once the core is written, to put files where it says that they are.
    pub before_core: &'a str,
    /// The views that cannot reach the library's file, and so need not name its functions.
    pub may_lack_names: &'a [&'a str],
}

pub const PLAIN: Scene<'static> = Scene {
    flags: "",
    setup: "",
    launcher: "$RUN",
    command: "app/subject app/plugin.so",
    before_core: "",
    may_lack_names: &[],
};

pub const INSIDE: [&str; 5] = ["cursor", "trace", "backtrace", "report", "profile"];

#[derive(Clone, Copy)]
pub enum Side {
    /// The subject looks at itself.
    Inside,
    /// The command looks at it, and at its core.
    Outside,
}

impl Scene<'_> {
    /// Checks the scene, once the plain one has passed as a control.
    #[track_caller]
    pub fn check(&self, side: Side) {
        static CONTROLS: [LazyLock<String>; 2] = [
            LazyLock::new(|| PLAIN.faults(Side::Inside)),
            LazyLock::new(|| PLAIN.faults(Side::Outside)),
        ];
        let control = &*CONTROLS[side as usize];
        assert!(control.is_empty(), "the control fails:\n{control}");
        self.check_alone(side, "the scene");
    }

    /// Checks the scene, once `control` has passed.
    #[track_caller]
    pub fn check_against(&self, control: Scene<'_>, side: Side) {
        control.check_alone(side, "the control");
        self.check_alone(side, "the scene");
    }

    #[track_caller]
    fn check_alone(&self, side: Side, role: &str) {
        let faults = self.faults(side);
        assert!(faults.is_empty(), "{role} fails: {} {}\n{faults}", self.flags, self.command);
    }

    /// A directory that is set up, and the command that starts the subject there.
    pub fn stage(&self, more_steps: &str) -> (Scratch, Command) {
        let directory = Scratch::directory();
        plugin::write_bare_libc(&directory.0.join("libc"));
        directory.run(&format!(
            "mkdir app; cp '{}' app/subject; cp '{}' app/plugin.so; cp '{}' decoy.so; {}",
            crate::victim().with_file_name("subject").display(),
            plugin::build(self.flags).display(),
            plugin::build(&format!("{} -DINNER=decoys_inner", self.flags)).display(),
            self.setup,
        ));
        let script = format!("ulimit -c 0; exec {} {} {more_steps}", self.launcher, self.command);
        let mut shell = Command::new("sh");
        shell.args(["-ec", &script]).current_dir(&directory.0);
        shell.env("RUN", process::emulator().unwrap_or_default());
        shell.env("LD_LIBRARY_PATH", directory.0.join("libc"));
        (directory, shell)
    }

    fn faults(&self, side: Side) -> String {
        let views = match side {
            Side::Inside => self.views_from_inside(),
            Side::Outside => self.views_from_outside(),
        };
        views.iter().filter_map(|(view, text)| self.fault(view, text)).collect()
    }

    fn views_from_inside(&self) -> Vec<(&str, String)> {
        let (_directory, mut subject) = self.stage("");
        let run = crate::feed(&mut subject, b"");
        assert_eq!((run.status, &*run.out), (Some(0), "ready\n"), "{}", run.err);
        let section = |view: &str| {
            let rest = run.err.split_once(&format!("== {view}\n")).unwrap().1;
            rest.split("\n== ").next().unwrap().to_owned()
        };
        INSIDE.map(|view| (view, section(view))).into()
    }

    fn views_from_outside(&self) -> Vec<(&str, String)> {
        let (directory, mut subject) = self.stage("quiet");
        let target = Target::start(&mut subject);
        // A new PID namespace takes a fork.
        let children = std::fs::read_to_string(format!("/proc/{0}/task/{0}/children", target.id()));
        let id = children.unwrap().trim().parse().unwrap_or(target.id());
        let thread = waiting_thread(id);
        let look = |arguments: &str| {
            let mut command = crate::command();
            if self.command.contains("drop-privileges") {
                deny_privileges(&mut command);
            }
            let run =
                crate::feed(command.args(arguments.split(' ')).current_dir(&directory.0), b"");
            format!("{}\n{}", run.out, run.err)
        };
        let stack = look(&format!("stack {id}"));
        // gdb cannot attach to a thread that has ended.
        directory.run(&format!("gdb -batch -nx -readnever -p {thread} -ex 'gcore core'"));
        drop(target);
        directory.run(self.before_core);
        vec![("stack", stack), ("core", look("core core"))]
    }

    /// What is wrong with the `text` of a view, which has the innermost frame first.
    pub fn fault(&self, view: &str, text: &str) -> Option<String> {
        let has_lines = matches!(view, "backtrace" | "stack" | "core");
        let has_paths = matches!(view, "trace" | "report" | "stack" | "core");
        let path = |path: &str| if has_paths { path.to_owned() } else { String::new() };
        let own = |name: &str| {
            let line = if has_lines && cfg!(debug_assertions) { "subject.rs:" } else { "" };
            [format!("subject::{name}"), line.into(), path("/subject+")]
        };
        let library = ["inner", "middle", "enter"].map(|name| {
            if self.may_lack_names.contains(&view) {
                return [String::new(), String::new(), path("/plugin.so")];
            }
            let line = format!("plugin.c:{}", fixture::line_of("plugin.c", name));
            let line = if has_lines { line } else { String::new() };
            [format!("plugin_{name}"), line, path("/plugin.so")]
        });

        let mut lines = text.lines();
        let missing = [&[own("observe")][..], &library, &[own("run")]]
            .concat()
            .into_iter()
            .find(|parts| !lines.any(|line| parts.iter().all(|part| line.contains(part))));
        let unwanted = ["decoys_inner", "(guessed)", "stops here"]
            .into_iter()
            .find(|word| text.contains(word));
        match (unwanted, missing) {
            (Some(word), _) => Some(format!("-- {view} has {word:?}:\n{text}\n")),
            (None, Some(parts)) => Some(format!("-- {view} lacks {parts:?}:\n{text}\n")),
            (None, None) => None,
        }
    }
}

/// The subject's one live thread, once it sleeps.
fn waiting_thread(process: u32) -> String {
    let mut found = None;
    wait_until("the subject waits", || {
        let threads = std::fs::read_dir(format!("/proc/{process}/task")).unwrap().flatten();
        let mut stats =
            threads.flat_map(|thread| std::fs::read_to_string(thread.path().join("stat")));
        found = stats.find(|stat| stat.contains(") S "));
        found.is_some()
    });
    found.unwrap().split(' ').next().unwrap().into()
}

/// Root gets its capabilities back with each program, unless they leave the bounding set.
fn deny_privileges(command: &mut Command) {
    // SAFETY: The child makes only system calls. They fail for a user who has nothing to give up.
    unsafe {
        command.pre_exec(|| {
            (0..64).for_each(|capability| _ = libc::prctl(libc::PR_CAPBSET_DROP, capability));
            Ok(())
        })
    };
}
