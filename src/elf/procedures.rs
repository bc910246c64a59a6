//! Which symbols name procedures. Assembly often gives one no size, no type, or neither.

use object::LittleEndian as Le;
use object::elf::{self, Sym64};

use super::Sections;

/// An entry of an ELF symbol table.
pub type ElfSymbol = Sym64<Le>;

/// Where the section with some index ends, if it holds code.
pub type CodeEnd<'a> = &'a dyn Fn(u16) -> Option<u64>;

/// A [`CodeEnd`] from a file's section headers.
#[inline(never)]
pub(crate) fn code_end(sections: Sections<'_>, index: u16) -> Option<u64> {
    let section = sections.get(index.into())?;
    let is_code = section.sh_flags.get(Le).contains(elf::SHF_EXECINSTR);
    section.sh_addr.get(Le).checked_add(section.sh_size.get(Le)).filter(|_| is_code)
}

/// A [label](is_label) must also [mark code](marks_code).
pub(super) fn is_procedure(symbol: &ElfSymbol) -> bool {
    matches!(symbol.st_type(), elf::STT_FUNC | elf::STT_GNU_IFUNC | elf::STT_NOTYPE)
        && symbol.st_name.get(Le) != 0
        && !matches!(symbol.st_shndx.get(Le), elf::SHN_UNDEF | elf::SHN_ABS)
}

pub(super) fn is_label(symbol: &ElfSymbol) -> bool {
    symbol.st_type() == elf::STT_NOTYPE && symbol.st_size.get(Le) == 0
}

/// Assemblers and linkers have labels of their own, and those of data look the same.
pub(super) fn marks_code(label: &ElfSymbol, name: &[u8], code_end: CodeEnd<'_>) -> bool {
    !matches!(name, [b'$', ..] | [b'.', b'L', ..])
        && code_end(label.st_shndx.get(Le).0).is_some_and(|end| label.st_value.get(Le) < end)
}

/// Of the names for one address, the one that people know has the lowest rank: `malloc`, not
/// `__libc_malloc`.
pub(super) fn rank(symbol: &ElfSymbol, name: &[u8]) -> (bool, bool, bool, usize) {
    let underscores = name.iter().take(4).take_while(|&&byte| byte == b'_').count();
    // On aarch64, BOLT gives the marker `$x` the size of the function that it marks.
    let has_no_type = symbol.st_type() == elf::STT_NOTYPE;
    (symbol.st_size.get(Le) == 0, has_no_type, symbol.st_bind() == elf::STB_LOCAL, underscores)
}

/// Tells whether a table lists every procedure. One of only the exported ones does not.
#[derive(Clone, Copy, Default)]
pub(super) struct Census {
    private: usize,
    has_compiled: bool,
}

impl Census {
    pub fn add(&mut self, procedure: &ElfSymbol) {
        let has_type = procedure.st_type() != elf::STT_NOTYPE;
        self.private += usize::from(has_type && procedure.st_bind() == elf::STB_LOCAL);
        self.has_compiled |= procedure.st_size.get(Le) != 0;
    }

    /// How far a procedure without a size reaches if no other symbol follows. Zero if one without
    /// a symbol may follow.
    pub fn room(self, procedure: &ElfSymbol, code_end: CodeEnd<'_>) -> u32 {
        // A linker that discards private symbols keeps `_init` and `_fini`.
        let is_whole = self.private > 2 || !self.has_compiled;
        let end = code_end(procedure.st_shndx.get(Le).0).filter(|_| is_whole).unwrap_or(0);
        end.saturating_sub(procedure.st_value.get(Le)).min(i32::MAX as u64) as u32
    }
}
