//! The stacks, walkers and clock that the benchmark's programs share.

pub mod chart;
pub mod clock;
pub mod costs;
pub mod programs;
pub mod stack;
pub mod table;
pub mod walkers;
