//! What the tests share: fixtures, shadow stacks and child processes.

pub mod chain;
pub mod churn;
pub mod eh_frame;
pub mod fixture;
pub mod generated;
pub mod plugin;
pub mod process;
mod relay;
pub mod signal;
pub mod stepper;
pub mod walk;
