//! What a core says besides memory: threads, mapped files and the auxiliary vector.

use object::LittleEndian as Le;
use object::elf::{self, FileHeader64};
use object::read::elf::NoteIterator;

use crate::cause::Cause;
use crate::mappings::Mapping;
use crate::remote::registers::{self, words};
use crate::remote::{Registers, Thread};

#[derive(Default)]
pub(super) struct Notes {
    pub threads: Vec<Thread>,
    pub signature_bits: Option<u64>,
    /// The starts of the segments that are executable. gdb leaves most of them out.
    pub executable: std::collections::HashSet<u64>,
    pub process: Option<u32>,
    pub user: u32,
    /// The first thread's `siginfo_t`. gdb writes one after each thread.
    signal_info: Vec<u8>,
    auxiliary: Vec<u8>,
    files: Vec<u8>,
}

/// Where `elf_prstatus` has these.
const SIGNAL: usize = 12;
const THREAD_ID: usize = 32;
const REGISTERS: usize = 112;
/// Where `elf_prpsinfo` has these.
const USER_ID: usize = 16;
const PROCESS_ID: usize = 24;

impl Notes {
    /// Takes the notes up to the first that is damaged.
    pub fn read(&mut self, machine: elf::Machine, segment: &[u8]) {
        let Ok(notes) = NoteIterator::<FileHeader64<Le>>::new(Le, 4, segment) else { return };
        for note in
            notes.map_while(Result::ok).filter(|note| matches!(note.name(), b"CORE" | b"LINUX"))
        {
            let body = note.desc();
            match note.n_type(Le) {
                elf::NT_PRSTATUS => self.add_thread(machine, body).unwrap_or_default(),
                elf::NT_PRPSINFO => {
                    let id = |at: usize| Some(u32::from_le_bytes(*body.get(at..)?.first_chunk()?));
                    (self.process, self.user) = (id(PROCESS_ID), id(USER_ID).unwrap_or(0));
                }
                elf::NT_SIGINFO if self.threads.len() <= 1 => self.signal_info = body.into(),
                elf::NT_AUXV => self.auxiliary = body.into(),
                elf::NT_FILE => self.files = body.into(),
                kind if kind.0 == registers::SIGNATURE_MASKS => {
                    self.signature_bits = words(body).nth(1)
                }
                kind => {
                    let latest =
                        self.threads.last_mut().and_then(|thread| thread.registers.as_mut());
                    if let Some(registers) = latest {
                        registers.add(kind.0, body);
                    }
                }
            }
        }
    }

    fn add_thread(&mut self, machine: elf::Machine, status: &[u8]) -> Option<()> {
        let registers = Some(Registers::new(machine, status.get(REGISTERS..)?)?);
        let id = u32::from_le_bytes(*status[THREAD_ID..].first_chunk()?);
        // The kernel gives every thread the signal of the first.
        let signal = Some(i32::from(status[SIGNAL]))
            .filter(|&signal| signal != 0 && self.threads.is_empty());
        self.threads.push(Thread { id, registers, signal });
        Some(())
    }

    /// Why the first thread got its signal.
    pub fn cause(&self, is_readable: impl FnOnce(u64) -> bool) -> Option<Cause> {
        let (thread, info) = (self.threads.first()?, &self.signal_info);
        match thread.registers.as_ref()? {
            Registers::X86_64(context) => {
                Cause::from_core(thread.signal?, info, context, self.process, is_readable)
            }
            Registers::Aarch64(context) => {
                Cause::from_core(thread.signal?, info, context, self.process, is_readable)
            }
        }
    }

    pub fn auxiliary_value(&self, key: libc::c_ulong) -> Option<u64> {
        let mut pairs =
            words(&self.auxiliary).step_by(2).zip(words(&self.auxiliary).skip(1).step_by(2));
        pairs.find(|&(found, _)| found == key).map(|(_, value)| value)
    }

    /// A count and a page size, then three words for each mapping, and then their paths.
    pub fn mappings(&self) -> Option<Vec<Mapping<'_>>> {
        let (count, rest) = (words(&self.files).next()?, self.files.get(16..)?);
        let (numbers, paths) = rest.split_at_checked(count.checked_mul(24)? as usize)?;
        let page_size = words(&self.files).nth(1)?;
        let mappings =
            numbers.chunks_exact(24).zip(paths.split(|&byte| byte == 0)).map(|(numbers, path)| {
                let [start, end, page] =
                    [0, 1, 2].map(|index| words(numbers).nth(index).unwrap_or(0));
                let mapping = Mapping::new(start..end, page.wrapping_mul(page_size), path);
                Mapping { is_executable: self.executable.contains(&start), ..mapping }
            });
        Some(mappings.collect())
    }
}
