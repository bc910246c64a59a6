//! The ways from a frame to its caller.

mod classify;
pub(crate) mod guess;
pub(crate) mod packed;
mod progress;
pub(crate) mod row;
pub(crate) mod signal;
pub(crate) mod stub;

pub(crate) use classify::classify;
pub(crate) use progress::Progress;
