//! A real node and JVM.

use support::fixture::Scratch;

use super::{PERF, PTRACE, record};

/// Each script writes down its ID, by which its map is removed.
fn assert_named(directory: &Scratch, command: &str, calls: &[&str]) {
    for way in [PERF, PTRACE] {
        let (_, folded) = record(directory, &format!("{way} {command}"));
        directory.run("rm /tmp/perf-$(cat id).map");
        assert!(folded.count(calls) > 100 && folded.percent(&["(cut short)"]) < 5.0, "{folded:?}");
    }
}

#[test]
#[ignore = "needs ptrace and nodejs: tests/run"]
fn real_kernel_nodes_functions_are_named_under_its_own_frames() {
    let directory = Scratch::directory();
    let script = "require('fs').writeFileSync('id', String(process.pid));
        function hotLoop(n) { let sum = 0; for (let i = 0; i < n; i++) sum += Math.sqrt(i); return sum; }
        while (process.cpuUsage().user < 8e5) hotLoop(1e6);";
    std::fs::write(directory.0.join("hot.js"), script).unwrap();
    assert_named(&directory, "node --perf-basic-prof hot.js", &["node::Start", "hotLoop "]);
}

#[test]
#[ignore = "needs ptrace and default-jdk-headless: tests/run"]
fn real_kernel_a_jvms_methods_are_named_by_the_map_that_it_leaves() {
    let directory = Scratch::directory();
    let source = r#"class Hot {
        static long hotLoop(long x) { for (int i = 0; i < 100000; i++) x = x * 31 + (x >>> 7); return x; }
        public static void main(String[] words) throws Exception {
            java.nio.file.Files.writeString(java.nio.file.Path.of("id"), Long.toString(ProcessHandle.current().pid()));
            long x = 1;
            for (int i = 0; i < 4000; i++) x += hotLoop(x);
            System.out.println(x);
        }
    }"#;
    std::fs::write(directory.0.join("Hot.java"), source).unwrap();
    directory.run("javac Hot.java");
    let options = "-XX:+PreserveFramePointer -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit -XX:-Inline";
    assert_named(&directory, &format!("java {options} Hot"), &["JavaMain", "Hot.hotLoop("]);
}
