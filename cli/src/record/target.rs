//! What is sampled, and how often.

use std::time::Duration;

use unwind_cursor::profile::Clock;

#[derive(Clone, Copy)]
pub struct Target {
    /// Its descendants are sampled too.
    pub process: u32,
    /// Whether we have started it. It then waits to execute its program until sampling has begun.
    pub is_child: bool,
    pub clock: Clock,
    pub period: Duration,
}
