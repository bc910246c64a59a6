//! `unwind_cursor::profile`.

use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::io;
use std::mem::needs_drop;
use std::time::Duration;

use unwind_cursor::Context;
use unwind_cursor::profile::{
    Clock, Entry, Profile, Profiler, ProfilerBuilder, Sample, Sampler, SamplerBuilder, StackId,
    StackTable, StartError, Statistics,
};

use crate::AutoTraits;

fn entry<'a>() {
    implements!(Entry<'a>: Debug + Copy + AutoTraits);
    let _: fn(&'a [usize], u64) -> Entry<'a> = Entry::new;
    let _: fn(Entry<'a>, u64) -> Entry<'a> = Entry::count;
    let _: fn(Entry<'a>) -> Entry<'a> = Entry::interrupted;
    let _: fn(Entry<'a>, u32, &'a str) -> Entry<'a> = Entry::thread;
}

fn profile() {
    implements!(Profile: Debug + Send + Sync + Unpin);
    let _: fn(&str, &str) -> Profile = Profile::new;
    let _: fn(&mut Profile, Entry<'_>) = Profile::add;
    let _: fn(&Profile) -> u64 = Profile::total;
    let _: fn(&Profile) -> Option<Statistics> = Profile::statistics;
}

fn profiler() {
    implements!(Profiler: Debug + Send + Sync + Unpin);
    let _: fn(u32) -> Result<Profiler, StartError> = Profiler::start;
    let _: fn(u32) -> ProfilerBuilder = Profiler::builder;
    let _: fn(&Profiler) -> Profile = Profiler::profile;
    let _: fn(Profiler) -> Profile = Profiler::stop;
}

fn profiler_builder() {
    implements!(ProfilerBuilder: Clone + Debug + AutoTraits);
    let _: fn(ProfilerBuilder, Clock) -> ProfilerBuilder = ProfilerBuilder::clock;
    let _: fn(ProfilerBuilder, i32) -> ProfilerBuilder = ProfilerBuilder::signal;
    let _: fn(ProfilerBuilder, bool) -> ProfilerBuilder = ProfilerBuilder::replace_handler;
    let _: fn(ProfilerBuilder, bool) -> ProfilerBuilder = ProfilerBuilder::perf_events;
    let _: fn(ProfilerBuilder, usize) -> ProfilerBuilder = ProfilerBuilder::depth;
    let _: fn(ProfilerBuilder, usize) -> ProfilerBuilder = ProfilerBuilder::capacity;
    let _: fn(ProfilerBuilder) -> Result<Profiler, StartError> = ProfilerBuilder::start;
}

fn sample<'a>(value: Sample<'a>) {
    implements!(Sample<'a>: Debug + Copy + AutoTraits);
    let _: &'a Context = value.context;
    let _: u32 = value.thread_id;
    let _: Duration = value.weight;
}

fn sampler() {
    implements!(Sampler: Debug + Send + Sync + Unpin);
    let _: fn(u32) -> SamplerBuilder = Sampler::builder;
    let _: fn(&Sampler) -> Statistics = Sampler::statistics;
    let _: fn(Sampler) -> Statistics = Sampler::stop;
    const { assert!(needs_drop::<Sampler>()) };
}

fn sampler_builder() {
    implements!(SamplerBuilder: Clone + Debug + AutoTraits);
    let _: fn(SamplerBuilder, Clock) -> SamplerBuilder = SamplerBuilder::clock;
    let _: fn(SamplerBuilder, i32) -> SamplerBuilder = SamplerBuilder::signal;
    let _: fn(SamplerBuilder, bool) -> SamplerBuilder = SamplerBuilder::replace_handler;
    let _: fn(SamplerBuilder, bool) -> SamplerBuilder = SamplerBuilder::perf_events;
}

fn stack_id() {
    implements!(StackId: Debug + Hash + Ord + Copy + Eq + AutoTraits);
    let _: fn(StackId) -> usize = StackId::index;
}

fn stack_table() {
    implements!(StackTable: Debug + AutoTraits);
    let _: fn(usize, usize) -> StackTable = StackTable::with_capacity;
    let _: fn(&StackTable, &[usize]) -> Option<StackId> = StackTable::insert;
}

fn statistics(value: Statistics) {
    implements!(Statistics: Debug + Default + Display + Copy + Eq + AutoTraits);
    let _: fn(&Statistics) -> f64 = Statistics::rate;
    let _: u64 = value.samples;
    let _: u64 = value.dropped;
    let _: u64 = value.cut_short;
    let _: Duration = value.sampled;
    let _: Duration = value.unsampled;
    let _: Duration = value.in_handler;
    let _: Duration = value.elapsed;
}

fn clock() {
    implements!(Clock: Debug + Copy + Eq + AutoTraits);
    let _: Clock = Clock::Cpu;
    let _: Clock = Clock::Wall;
}

fn start_error() {
    implements!(StartError: Clone + Debug + Display + std::error::Error + Eq + AutoTraits);
    let _: StartError = StartError::AlreadyRunning;
    let _: fn(&'static str, usize) -> StartError = StartError::OutOfRange;
    let _: fn(i32) -> StartError = StartError::SignalInUse;
    let _: fn(i32) -> StartError = StartError::BadSignal;
    let _: fn(u32) -> StartError = StartError::NoSuchThread;
    let _: fn(&'static str, i32) -> StartError = StartError::System;
}

fn writers(profile: &Profile, out: impl io::Write + Copy) -> [io::Result<()>; 3] {
    [profile.write_folded(out), profile.write_flame_graph(out), profile.write_pprof(out)]
}

fn threads(
    profiler: ProfilerBuilder,
    sampler: SamplerBuilder,
    ids: impl IntoIterator<Item = u32> + Copy,
) -> (ProfilerBuilder, SamplerBuilder) {
    (profiler.threads(ids), sampler.threads(ids))
}

fn start(
    builder: &SamplerBuilder,
    function: impl Fn(&Sample<'_>) + Send + Sync + 'static,
) -> Result<Sampler, StartError> {
    // SAFETY: This is never run.
    unsafe { builder.start(function) }
}

fn iterators(
    table: &StackTable,
    id: StackId,
) -> (impl ExactSizeIterator<Item = usize>, impl Iterator<Item = StackId>) {
    (table.frames(id), table.ids())
}
