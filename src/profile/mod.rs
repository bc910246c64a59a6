//! A sampling profiler, and the parts from which to build others.
//!
//! [`Profiler`] is a [`Sampler`] that traces each sample into a [`StackTable`], and in the end
//! makes a [`Profile`] of that. Only what says so is signal-safe.
//!
//! ```
//! let profiler = unwind_cursor::profile::Profiler::start(1000)?;
//! // ... the work ...
//! profiler.stop().write_folded(std::io::stdout())?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod collector;
#[allow(unsafe_code)]
mod modules;
mod output;
mod profiler;
mod rotation;
mod sampler;
mod stack_table;

pub use output::{Call, Entry, MergeError, Profile, Stack, View, resolve_folded, resolve_pprof};
pub use profiler::{Profiler, ProfilerBuilder};
pub use sampler::{Clock, Sample, Sampler, SamplerBuilder, StartError, Statistics};
pub use stack_table::{StackId, StackTable};
