//! Samples another process from outside: `remote_profiler PID [SAMPLES]` prints folded stacks.

use std::error::Error;
use std::time::Duration;

use unwind_cursor::profile::{Entry, Profile};
use unwind_cursor::remote::Process;
use unwind_cursor::{Frame, UnwindCursor};

fn main() -> Result<(), Box<dyn Error>> {
    let mut arguments = std::env::args().skip(1).map(|argument| argument.parse::<u32>());
    let id = arguments.next().ok_or("usage: remote_profiler PID [SAMPLES]")??;
    let (mut process, mut profile) = (Process::open(id)?, Profile::new("samples", "count"));
    for _ in 0..arguments.next().unwrap_or(Ok(100))? {
        std::thread::sleep(Duration::from_millis(10));
        let stopped = process.stop(Duration::from_millis(100))?;
        for context in stopped.threads().iter().filter_map(|it| it.registers?.native()) {
            let mut is_whole = true;
            let walk = UnwindCursor::remote(&*stopped, &context).frames();
            let frames: Vec<Frame> =
                walk.map_while(|frame| frame.inspect_err(|_| is_whole = false).ok()).collect();
            let entry = Entry::from_frames(&frames, 1);
            profile.add_remote(&*stopped, if is_whole { entry } else { entry.cut_short() });
        }
    }
    // Names are looked up only now, while the process runs.
    Ok(profile.write_folded(std::io::stdout())?)
}
