//! The program that hosts start. It notes what it has inherited, and then takes any signal that is
//! pending or still to come.

use std::ffi::{CString, c_char};
use std::ptr::{null, null_mut};
use std::time::Duration;

use crate::acts;
use crate::child::{self, End};

/// The file with a line from each.
pub const NOTES: &str = "successors";
/// How one ends that nothing has harmed.
pub const UNHARMED: End = End::Exit(42);
/// For how many microseconds it is to work.
const WORK: &str = "UNWIND_CURSOR_TEST_SUCCESSOR";

/// It runs before `main`, since Rust's runtime changes actions and descriptors.
#[used]
#[unsafe(link_section = ".init_array")]
static BEFORE_MAIN: extern "C" fn() = run_if_asked;

extern "C" fn run_if_asked() {
    let Ok(microseconds) = std::env::var(WORK) else { return };
    let is_ignored = |&signal: &i32| {
        // SAFETY: Zeros are a valid `sigaction`, and the call writes only to that.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(signal, null(), &mut action);
            action.sa_sigaction == libc::SIG_IGN
        }
    };
    let ignored: Vec<_> = (1..32).filter(is_ignored).collect();
    // SAFETY: It only asks.
    let is_open = |&descriptor: &i32| unsafe { libc::fcntl(descriptor, libc::F_GETFD) } >= 0;
    let open: Vec<_> = (0..acts::DESCRIPTORS).filter(is_open).collect();
    let mask = acts::set_mask(0);
    acts::work(Duration::from_micros(microseconds.parse().unwrap()));
    acts::note(NOTES, format!("blocks {mask:#x}, ignores {ignored:?}, has {open:?}"));
    // SAFETY: No memory is involved.
    unsafe { libc::_exit(42) };
}

/// A command line and an environment, which are this process's and one more variable.
pub struct Program {
    words: Vec<CString>,
    environment: Vec<CString>,
}

impl Program {
    pub fn successor(work: Duration) -> Self {
        Self::new(child::own_program(), WORK, work.as_micros().to_string())
    }

    /// The current host, from its beginning.
    pub fn restart(variable: &str, value: String) -> Self {
        let words = child::own_program().into_iter().chain(std::env::args().skip(1));
        Self::new(words.collect(), variable, value)
    }

    fn new(words: Vec<String>, variable: &str, value: String) -> Self {
        let others = std::env::vars_os().filter(|(name, _)| name != variable);
        let others = others.map(|(name, value)| format!("{}={}", name.display(), value.display()));
        let environment = others.chain([format!("{variable}={value}")]);
        let c_string = |text: String| CString::new(text).unwrap();
        Self {
            words: words.into_iter().map(c_string).collect(),
            environment: environment.map(c_string).collect(),
        }
    }

    pub fn exec(&self) -> ! {
        let [words, environment] = self.pointers();
        // SAFETY: Both lists end with null.
        unsafe { libc::execvpe(words[0], words.as_ptr().cast(), environment.as_ptr().cast()) };
        panic!("exec: {}", std::io::Error::last_os_error());
    }

    /// Runs it by `posix_spawn`.
    pub fn spawn(&self) -> End {
        let ([words, environment], mut child) = (self.pointers(), 0);
        let (name, words, environment) = (words[0], words.as_ptr(), environment.as_ptr());
        // SAFETY: Both lists end with null.
        let error =
            unsafe { libc::posix_spawnp(&mut child, name, null(), null(), words, environment) };
        assert_eq!(error, 0);
        End::from_wait_status(acts::wait(child))
    }

    fn pointers(&self) -> [Vec<*mut c_char>; 2] {
        [&self.words, &self.environment].map(|list| {
            list.iter().map(|text| text.as_ptr().cast_mut()).chain([null_mut()]).collect()
        })
    }
}

/// Runs `body` in a forked child, which then exits with 0.
pub fn fork(body: impl FnOnce()) -> End {
    End::from_wait_status(support::process::forked(|| {
        body();
        true
    }))
}
