//! The items at the root of the crate.

use std::convert::Infallible;
use std::fmt::{Debug, Display};
use std::hash::Hash;
use std::iter::FusedIterator;
use std::ops::Range;
use std::panic::UnwindSafe;
use std::path::Path;

use unwind_cursor::aarch64::Aarch64;
use unwind_cursor::x86_64::X86_64;
use unwind_cursor::{
    Architecture, Context, CursorSpace, Error, FoundBy, Frame, Frames, Location, Module, Native,
    ProcInfo, ProcName, Register, ThisProcess, Trace, TraceEnd, UnwindCursor,
};

use crate::AutoTraits;

fn functions() {
    let _: fn() -> Context = unwind_cursor::getcontext;
    let _: fn() = unwind_cursor::preload_names;
    let _: fn(u64, &mut [u8]) -> Result<ProcName<'_>, Error> = unwind_cursor::proc_name;
    let _: fn(&mut [usize]) -> Trace = unwind_cursor::trace;
    let _: fn(&Context, usize, &mut [usize]) -> Trace = unwind_cursor::trace_from;
}

fn frame(value: Frame) {
    implements!(Frame: Debug + Copy + Eq + AutoTraits);
    let _: u64 = value.ip;
    let _: u64 = value.sp;
    let _: bool = value.ip_is_exact;
    let _: FoundBy = value.found_by;
    let _: bool = value.is_guessed;
}

fn module() {
    implements!(Module: Clone + Debug + Hash + Eq + AutoTraits);
    let _: fn(u64) -> Result<Module, Error> = Module::containing;
    let _: fn(&Module) -> Range<u64> = Module::range;
    let _: fn(&Module, u64) -> u64 = Module::relative_address;
    let _: fn(&Module) -> Option<&[u8]> = Module::build_id;
    let _: for<'a> fn(&Module, &'a mut [u8]) -> Result<&'a Path, Error> = Module::path;
}

fn proc_info(value: ProcInfo) {
    implements!(ProcInfo: Clone + Debug + Eq + AutoTraits);
    let _: Range<u64> = value.range;
    let _: Option<u64> = value.lsda;
    let _: Option<u64> = value.personality;
}

fn proc_name<'a>() {
    implements!(ProcName<'a>: Debug + Display + Copy + Eq + AutoTraits);
    let _: fn(&ProcName<'a>) -> &'a [u8] = ProcName::raw;
    let _: fn(&ProcName<'a>) -> u64 = ProcName::offset;
    let _: fn(&ProcName<'a>) -> bool = ProcName::is_truncated;
}

fn register() {
    implements!(Register: Debug + Display + Hash + Copy + Eq + AutoTraits);
    let _: fn(Register) -> &'static str = Register::name;
    let _: fn(Register) -> u16 = Register::dwarf_number;
}

fn this_process() {
    implements!(ThisProcess: Clone + Debug + Unpin + UnwindSafe);
    let _: fn(u64) -> Result<u64, Error> = ThisProcess::read_word;
}

fn trace(value: Trace) {
    implements!(Trace: Debug + Copy + Eq + AutoTraits);
    let _: usize = value.len;
    let _: TraceEnd = value.end;
    let _: Option<usize> = value.first_guess;
}

fn error() {
    implements!(Error: Debug + Display + std::error::Error + Copy + Eq + AutoTraits);
    let _: fn(u64) -> Error = Error::UnreadableMemory;
    let _: fn(u64) -> Error = Error::EndOfCopy;
    let _: fn(u64) -> Error = Error::NoUnwindInfo;
    let _: fn(u64) -> Error = Error::BadUnwindInfo;
    let _: Error = Error::NullReturnAddress;
    let _: Error = Error::NoProgress;
    let _: fn(Register) -> Error = Error::UnknownRegister;
    let _: fn(Register) -> Error = Error::ForeignRegister;
    let _: fn(Register) -> Error = Error::NotWritable;
    let _: fn(u64) -> Error = Error::NoModule;
    let _: fn(u64) -> Error = Error::NoName;
    let _: fn(usize) -> Error = Error::BufferTooSmall;
    let _: fn(i32) -> Error = Error::System;
}

fn found_by() {
    implements!(FoundBy: Debug + Copy + Eq + AutoTraits);
    let _: FoundBy = FoundBy::Context;
    let _: FoundBy = FoundBy::Cfi;
    let _: FoundBy = FoundBy::SignalFrame;
    let _: FoundBy = FoundBy::Stub;
    let _: FoundBy = FoundBy::FramePointer;
    let _: FoundBy = FoundBy::ReturnAddress;
}

fn location() {
    implements!(Location: Debug + Copy + Eq + AutoTraits);
    let _: fn(u64) -> Location = Location::Memory;
    let _: fn(Register) -> Location = Location::Register;
    let _: Location = Location::Computed;
}

fn trace_end() {
    implements!(TraceEnd: Debug + Copy + Eq + AutoTraits);
    let _: TraceEnd = TraceEnd::Complete;
    let _: TraceEnd = TraceEnd::BufferFull;
    let _: fn(Error) -> TraceEnd = TraceEnd::Failed;
}

fn generic_functions<T>(body: impl FnOnce() -> T, name: &[u8]) -> (T, impl Display) {
    (ThisProcess::with_suspect_heap(body), unwind_cursor::demangle(name))
}

fn context<A: Architecture>() {
    implements!(Context: Copy + Debug + AutoTraits);
    implements!(Context<X86_64>: Copy + AutoTraits);
    implements!(Context<Aarch64>: Copy + AutoTraits);
    implements!(Context<A>: Copy + Debug);
    let _: fn(u64, u64) -> Context<A> = Context::at_instruction;
    let _: fn(u64, u64) -> Context<A> = Context::in_call;
    let _: fn(&Context<A>, Register) -> Result<u64, Error> = Context::get_reg;
    let _: fn(&mut Context<A>, Register, u64) -> Result<(), Error> = Context::set_reg;
    let _: fn(u64, &[u64]) -> Option<Context<A>> = Context::from_perf_registers;
    let _: fn(&libc::ucontext_t) -> Context<Native> = <Context>::from_signal;
    let _: fn(&libc::ucontext_t) -> Context<Native> = <Context>::from_getcontext;
}

fn any_cursor<S: CursorSpace, A: Architecture>() {
    implements!(UnwindCursor<S, A>: Clone + Debug);
    implements!(Frames<S, A>: Clone + FusedIterator<Item = Result<Frame, Error>>);
    let _: fn(&mut UnwindCursor<S, A>) -> Result<bool, Error> = UnwindCursor::step;
    let _: fn(&UnwindCursor<S, A>) -> u64 = UnwindCursor::ip;
    let _: fn(&UnwindCursor<S, A>) -> u64 = UnwindCursor::sp;
    let _: fn(&UnwindCursor<S, A>) -> bool = UnwindCursor::ip_is_exact;
    let _: fn(&UnwindCursor<S, A>) -> FoundBy = UnwindCursor::found_by;
    let _: fn(&UnwindCursor<S, A>) -> bool = UnwindCursor::is_guessed;
    let _: fn(&UnwindCursor<S, A>) -> bool = UnwindCursor::is_signal_frame;
    let _: fn(&UnwindCursor<S, A>) -> bool = UnwindCursor::is_in_stub;
    let _: fn(&UnwindCursor<S, A>) -> Result<u64, Error> = UnwindCursor::cfa;
    let _: fn(&UnwindCursor<S, A>) -> Result<ProcInfo, Error> = UnwindCursor::proc_info;

    let _: fn(&UnwindCursor<S, A>, Register) -> Result<u64, Error> = UnwindCursor::get_reg;
    let _: fn(&mut UnwindCursor<S, A>, Register, u64) -> Result<(), Error> = UnwindCursor::set_reg;
    let _: fn(&UnwindCursor<S, A>, Register) -> Result<Location, Error> =
        UnwindCursor::reg_location;
    let _: fn(UnwindCursor<S, A>) -> Frames<S, A> = UnwindCursor::frames;
}

fn local_cursor() {
    implements!(ThisProcess: CursorSpace);
    implements!(UnwindCursor: Unpin + UnwindSafe);
    implements!(Frames: Debug + Unpin + UnwindSafe);
    let _: fn(&Context) -> UnwindCursor<ThisProcess, Native> = UnwindCursor::new;
    let _: fn(UnwindCursor) -> Frames = UnwindCursor::frames;
    let _: unsafe fn(&mut UnwindCursor, Register, u64) -> Result<(), Error> =
        UnwindCursor::write_reg;
    let _: unsafe fn(&UnwindCursor) -> Result<Infallible, Error> = UnwindCursor::resume;
    let _: for<'a> fn(&UnwindCursor, &'a mut [u8]) -> Result<ProcName<'a>, Error> =
        <UnwindCursor>::proc_name;
    let _: fn(&UnwindCursor) -> Result<Module, Error> = <UnwindCursor>::module;
}
