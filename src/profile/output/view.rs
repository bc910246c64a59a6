//! The settings for folded stacks and flame graphs.

use super::Profile;

/// A profile, with the way in which its folded stacks and flame graph are to show it.
/// Not signal-safe.
///
/// ```
/// # let profile = unwind_cursor::profile::Profile::new("events", "count");
/// profile.view().by_thread(true).runtime_frames(false).write_folded(std::io::stdout())?;
/// # Ok::<(), std::io::Error>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct View<'a> {
    pub(super) profile: &'a Profile,
    pub(super) is_by_thread: bool,
    pub(super) has_inlined_calls: bool,
    pub(super) has_runtime_frames: bool,
    #[cfg(feature = "flamegraph")]
    pub(super) title: Option<&'a str>,
}

impl Profile {
    /// One that shows every call, with all threads together.
    pub fn view(&self) -> View<'_> {
        View {
            profile: self,
            is_by_thread: false,
            has_inlined_calls: true,
            has_runtime_frames: true,
            #[cfg(feature = "flamegraph")]
            title: None,
        }
    }
}

impl View<'_> {
    /// Whether each thread's stacks stand on a frame `NAME (ID)` of their own.
    pub fn by_thread(self, is_by_thread: bool) -> Self {
        Self { is_by_thread, ..self }
    }

    /// Whether inlined calls are shown. If not, their weight is their frame's.
    pub fn inlined_calls(self, are_shown: bool) -> Self {
        Self { has_inlined_calls: are_shown, ..self }
    }

    /// Whether the frames are shown with which C, C++, Rust and Go start a program or a thread. If
    /// not, a stack begins at `main`, or at the thread's function.
    pub fn runtime_frames(self, are_shown: bool) -> Self {
        Self { has_runtime_frames: are_shown, ..self }
    }
}
