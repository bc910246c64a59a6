//! The two files that a build ID stands for.

use object::LittleEndian as Le;
use object::elf::{SHF_EXECINSTR, SHT_NOBITS};

use super::file::ElfFile;

/// A file that has not been stripped is both.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Artifact {
    /// The program or library, with its code and unwind tables.
    Executable,
    /// Its debug file, or a file that dwz has made.
    DebugInfo,
}

impl Artifact {
    /// Whether `file` has what this kind is wanted for.
    pub fn is_in(self, file: &ElfFile) -> bool {
        match self {
            // A debug file keeps the headers of the code's sections, and nothing of their contents.
            Self::Executable => file.parsed().is_some_and(|parsed| {
                !parsed.elf_section_table().iter().any(|section| {
                    section.sh_type.get(Le) == SHT_NOBITS
                        && section.sh_flags.get(Le).contains(SHF_EXECINSTR)
                })
            }),
            Self::DebugInfo => [".debug_info", ".debug_str", ".debug_frame", ".symtab"]
                .into_iter()
                .any(|section| file.has_section(section)),
        }
    }
}
