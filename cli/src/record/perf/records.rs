//! What the kernel writes into a ring.

use std::time::Duration;

use nix::time::ClockId;
use perf_event::data::Record;
use unwind_cursor::Context;

use crate::record::memory::Excerpt;
use crate::record::proc::Mapping;

/// The general registers. x86-64 has no way to sample the four segment registers in between.
pub const REGISTERS: u64 = if cfg!(target_arch = "x86_64") { 0xff_01ff } else { (1 << 33) - 1 };
/// aarch64's length of a vector, which only a CPU with SVE has.
pub const VECTOR_LENGTH: u64 = 1 << 46;

/// Something that happened to a thread.
pub struct Event {
    /// By CLOCK_MONOTONIC, in nanoseconds.
    pub time: u64,
    pub process: u32,
    pub thread: u32,
    pub what: What,
}

pub enum What {
    Sampled(Box<Sample>),
    Mapped(Mapping),
    Started {
        by_process: u32,
        by_thread: u32,
    },
    Renamed(String),
    Executed {
        name: String,
    },
    Ended,
    /// So many records, of any threads, found no room.
    Lost(u64),
}

#[derive(Default)]
pub struct Sample {
    /// `None` for a 32-bit process.
    pub context: Option<Context>,
    /// From the stack pointer on.
    pub stack: Excerpt,
    pub is_in_kernel: bool,
}

/// The bits of a header's `misc`.
const MODE: u16 = 7;
const KERNEL_MODE: u16 = 1;
const COMM_EXEC: u16 = 1 << 13;

/// As an [`Event`] has it.
pub fn now() -> u64 {
    ClockId::CLOCK_MONOTONIC.now().map_or(0, |time| Duration::from(time).as_nanos() as u64)
}

impl Event {
    /// Roughly, in bytes of memory.
    pub fn size(&self) -> usize {
        let stack =
            if let What::Sampled(sample) = &self.what { sample.stack.bytes.len() } else { 0 };
        size_of::<Self>() + size_of::<Sample>() + stack
    }

    pub fn parse(raw: &perf_event::Record<'_>) -> Option<Self> {
        let (process, thread, what) = match raw.parse_record().ok()? {
            Record::Sample(sample) => {
                let what = What::Sampled(Box::new(Sample::new(&sample, raw.misc())));
                let (time, process, thread) = (sample.time()?, sample.pid()?, sample.tid()?);
                return Some(Self { time, process, thread, what });
            }
            Record::Mmap2(map) => {
                let mapping = Mapping {
                    range: map.addr..map.addr.checked_add(map.len)?,
                    offset: map.pgoff,
                    inode: map.ino()?,
                    path: map.filename_os().into(),
                };
                (map.pid, map.tid, What::Mapped(mapping))
            }
            Record::Comm(comm) => {
                let name = String::from_utf8_lossy(&comm.comm).into();
                let is_exec = raw.misc() & COMM_EXEC != 0;
                (
                    comm.pid,
                    comm.tid,
                    if is_exec { What::Executed { name } } else { What::Renamed(name) },
                )
            }
            Record::Fork(it) => {
                (it.pid, it.tid, What::Started { by_process: it.ppid, by_thread: it.ptid })
            }
            Record::Exit(it) => (it.pid, it.tid, What::Ended),
            Record::Lost(it) => (0, 0, What::Lost(it.lost)),
            _ => return None,
        };
        // Each of these ends with its time, which the parser passes over.
        let time = u64::from_ne_bytes(*raw.to_contiguous().last_chunk()?);
        Some(Self { time, process, thread, what })
    }
}

impl Sample {
    fn new(sample: &perf_event::data::Sample<'_>, misc: u16) -> Self {
        let registers =
            sample.regs_user().filter(|it| it.abi == perf_event::data::SampleRegsAbi::ABI_64);
        let context = registers.and_then(|it| Context::from_perf_registers(it.mask, &it.regs));
        let address =
            context.and_then(|it| it.get_reg(unwind_cursor::native::SP).ok()).unwrap_or(0);
        let stack = Excerpt { address, bytes: sample.stack_user().unwrap_or_default().into() };
        Self { context, stack, is_in_kernel: misc & MODE == KERNEL_MODE }
    }
}
