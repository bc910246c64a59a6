//! The ways from a frame to its caller.

mod classify;
pub(crate) mod credible;
pub(crate) mod guess;
pub(crate) mod inferred;
pub(crate) mod interrupted;
mod jumping;
pub(crate) mod lookup;
pub(crate) mod pack;
pub(crate) mod packed;
mod progress;
pub(crate) mod row;
mod shapes;
pub(crate) mod signal;
pub(crate) mod state;
pub(crate) mod stub;
