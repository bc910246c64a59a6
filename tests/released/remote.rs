//! `unwind_cursor::remote`.

use std::fmt::{Debug, Display};
use std::ops::{Deref, Range};
use std::panic::UnwindSafe;
use std::path::Path;
use std::time::Duration;

use unwind_cursor::aarch64::Aarch64;
use unwind_cursor::remote::{
    AddressSpace, Core, Process, ProcessError, Registers, Remote, RemoteModule, SearchTable,
    Snapshot, Stopped, Thread,
};
use unwind_cursor::symbolize::{Binary, FileError, SearchPaths};
use unwind_cursor::x86_64::X86_64;
use unwind_cursor::{Architecture, Context, CursorSpace, Error, Frames, ProcName, UnwindCursor};

use crate::AutoTraits;

fn core() {
    implements!(Core: AddressSpace + Debug + Send + Sync + Unpin);
    let _: fn(&Core) -> &[Thread] = Core::threads;
    let _: fn(&Core) -> &[RemoteModule] = Core::modules;
    let _: fn(&Core) -> bool = Core::is_truncated;
}

fn process() {
    implements!(Process: AddressSpace + Debug + Send + Unpin);
    let _: fn(&mut Process, Duration) -> Result<Stopped<'_>, ProcessError> = Process::stop;
    let _: fn(u32) -> Result<Process, ProcessError> = Process::open;
    let _: fn(u32, &SearchPaths) -> Result<Process, ProcessError> = Process::open_with;
    let _: fn(&Process) -> &SearchPaths = Process::search_paths;
    let _: fn(&Process, u32) -> Option<String> = Process::thread_name;
    let _: fn(&Process) -> &[RemoteModule] = Process::modules;
    let _: fn(&mut Process) -> Result<(), ProcessError> = Process::refresh;
}

fn remote_module() {
    implements!(RemoteModule: Clone + Debug + Send + Sync + Unpin);
    let _: fn(&Binary, Range<u64>, u64, &SearchPaths) -> Result<RemoteModule, FileError> =
        RemoteModule::from_mapping;
    let _: fn(Range<u64>, u64, Vec<u8>) -> RemoteModule = RemoteModule::from_eh_frame;
    let _: fn(&RemoteModule) -> Range<u64> = RemoteModule::range;
    let _: fn(&RemoteModule, u64) -> u64 = RemoteModule::relative_address;
    let _: fn(&RemoteModule) -> &Path = RemoteModule::path;
    let _: fn(&RemoteModule) -> Result<Binary, FileError> = RemoteModule::binary;
    let _: fn(&RemoteModule) -> bool = RemoteModule::is_checked;
    let _: for<'a> fn(&RemoteModule, u64, &'a mut [u8]) -> Result<ProcName<'a>, Error> =
        RemoteModule::proc_name;
}

fn search_table(value: SearchTable) {
    implements!(SearchTable: Debug + Copy + AutoTraits);
    let _: fn(u64, u64, u64) -> SearchTable = SearchTable::new;
    let _: u64 = value.pairs;
    let _: u64 = value.count;
    let _: u64 = value.code_base;
    let _: u64 = value.fde_base;
}

fn snapshot<'a>() {
    implements!(Snapshot<'a>: AddressSpace + Debug + Copy + Send + Sync + Unpin);
    let _: fn(u64, &'a [u8], &'a [RemoteModule]) -> Snapshot<'a> = Snapshot::new;
}

fn stopped<'a>() {
    implements!(Stopped<'a>: Debug + Deref<Target = Process> + Unpin);
    let _: for<'b> fn(&'b Stopped<'a>) -> &'b [Thread] = Stopped::threads;
    let _: fn(&mut Stopped<'a>, u32, &Registers) -> Result<(), ProcessError> =
        Stopped::set_registers;
}

fn thread(value: Thread) {
    implements!(Thread: Clone + Debug + AutoTraits);
    let _: u32 = value.id;
    let _: Option<Registers> = value.registers;
    let _: Option<i32> = value.signal;
}

fn process_error() {
    implements!(ProcessError: Debug + Display + std::error::Error + Copy + Eq + AutoTraits);
    let _: fn(u32) -> ProcessError = ProcessError::NoSuchProcess;
    let _: fn(u32) -> ProcessError = ProcessError::NotPermitted;
    let _: fn(u32, u32) -> ProcessError = ProcessError::AlreadyTraced;
    let _: fn(u32) -> ProcessError = ProcessError::Unsupported;
    let _: fn(u32) -> ProcessError = ProcessError::NotStopped;
    let _: fn(u32, i32) -> ProcessError = ProcessError::System;
}

fn registers() {
    implements!(Registers: Debug + Copy + AutoTraits);
    let _: fn(u32) -> Result<Registers, ProcessError> = Registers::of_tracee;
    let _: fn(&Registers, u32) -> Result<(), ProcessError> = Registers::write_to_tracee;
    let _: fn(Context<X86_64>) -> Registers = Registers::X86_64;
    let _: fn(Context<Aarch64>) -> Registers = Registers::Aarch64;
}

fn by_path(
    path: impl AsRef<Path> + Copy,
    core: &mut Core,
    executable: Option<&Path>,
    search: &SearchPaths,
) {
    let _: Result<Core, FileError> = Core::open(path);
    let _: Result<Core, FileError> = Core::open_with(path, executable, search);
    let _: Result<(), FileError> = core.replace_file(0u64, path);
    let _: Result<RemoteModule, FileError> = RemoteModule::from_image(path, 0u64, vec![0u8]);
}

fn address_space<S: AddressSpace>(space: &S, table: &SearchTable) {
    implements!(&S: AddressSpace);
    implements!(&dyn AddressSpace: AddressSpace);
    let _: fn(&S) -> u64 = S::signature_bits;
    let _: Result<SearchTable, Error> = SearchTable::from_header(space, 0u64);
    let _: Result<RemoteModule, Error> = table.procedure_at(space, 0u64);
}

/// A client's space has only these two methods, so no other may become required.
struct OwnSpace;

impl AddressSpace for OwnSpace {
    fn read(&self, address: u64, _: &mut [u8]) -> Result<(), Error> {
        Err(Error::UnreadableMemory(address))
    }

    fn module_at(&self, _: u64) -> Option<RemoteModule> {
        None
    }
}

fn cursor<S: AddressSpace + Clone, A: Architecture>() {
    type Cursor<S, A> = UnwindCursor<Remote<S>, A>;
    implements!(Remote<S>: CursorSpace + Clone + Debug);
    let _: fn(S, &Context<A>) -> Cursor<S, A> = Cursor::remote;
    let _: fn(&Cursor<S, A>) -> &S = Cursor::space;
    let _: fn(&Cursor<S, A>) -> Result<RemoteModule, Error> = Cursor::<S, A>::module;
    let _: for<'a> fn(&Cursor<S, A>, &'a mut [u8]) -> Result<ProcName<'a>, Error> =
        Cursor::<S, A>::proc_name;
}

fn cursor_auto_traits<S: AddressSpace + Clone + Send + Unpin + UnwindSafe>() {
    implements!(UnwindCursor<Remote<S>, X86_64>: Send + Unpin + UnwindSafe);
    implements!(UnwindCursor<Remote<S>, Aarch64>: Send + Unpin + UnwindSafe);
    implements!(Frames<Remote<S>, X86_64>: Debug + Send + Unpin + UnwindSafe);
    implements!(Frames<Remote<S>, Aarch64>: Debug + Send + Unpin + UnwindSafe);
}
