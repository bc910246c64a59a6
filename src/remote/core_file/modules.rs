//! Which files a core's process had loaded.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::LittleEndian as Le;
use object::elf;

use super::Core;
use super::notes::Notes;
use crate::remote::layout::{self, Headers, Mapping};
use crate::remote::module::Description;
use crate::remote::{RemoteModule, read_word};
use crate::symbolize::elf::Elf;
use crate::symbolize::search::path_of;
use crate::symbolize::{Binary, FileError, SearchPaths};

/// Ends a list that leads in a circle.
const MAX_LIBRARIES: usize = 1 << 14;

pub(super) fn list(
    core: &Core,
    notes: &Notes,
    executable: Option<&Path>,
    search: &Arc<SearchPaths>,
) -> Result<Vec<RemoteModule>, FileError> {
    let program = executable.map(Elf::open).transpose()?.map(Arc::new);
    let entry = notes.auxiliary_value(libc::AT_ENTRY).unwrap_or(0);
    let mut modules = match notes.mappings() {
        Some(mappings) => from_mappings(core, &mappings, entry, program, search)?,
        None => from_loader(core, notes, entry, program, search),
    };
    modules.extend(
        notes.auxiliary_value(libc::AT_SYSINFO_EHDR).and_then(|start| layout::vdso(start, core)),
    );
    modules.sort_by_key(|module| module.range().start);
    Ok(modules)
}

fn from_mappings(
    core: &Core,
    mut mappings: &[Mapping<'_>],
    entry: u64,
    program: Option<Arc<Elf>>,
    search: &Arc<SearchPaths>,
) -> Result<Vec<RemoteModule>, FileError> {
    let mut modules = Vec::new();
    while !mappings.is_empty() {
        let Some(mut description) = layout::take_module(&mut mappings, core, search) else {
            continue;
        };
        if let Some(file) = program.clone().filter(|_| description.range.contains(&entry)) {
            description.binary.build_id().map_or(Ok(()), |id| file.check_build_id(id))?;
            description.bias = bias_of_program(&file, entry);
            description.binary = Binary::opened(&file.path.clone(), file);
        }
        modules.push(RemoteModule::new(description));
    }
    Ok(modules)
}

fn bias_of_program(file: &Elf, entry: u64) -> u64 {
    entry.wrapping_sub(file.parsed().elf_header().e_entry.get(Le))
}

/// qemu lists no files and dumps no headers, but the loader's own list is in the core.
fn from_loader(
    core: &Core,
    notes: &Notes,
    entry: u64,
    program: Option<Arc<Elf>>,
    search: &Arc<SearchPaths>,
) -> Vec<RemoteModule> {
    let module = |binary: Binary, bias: u64, range: std::ops::Range<u64>| {
        RemoteModule::new(Description {
            is_unchecked: true,
            ..Description::new(range, bias, binary, search.clone())
        })
    };
    let loaded = |path: &Path, file: Arc<Elf>, bias: u64| {
        let extent =
            Headers::parse(file.bytes()).and_then(|headers| headers.extent()).unwrap_or(0..0);
        module(
            Binary::opened(path, file),
            bias,
            extent.start.wrapping_add(bias)..extent.end.wrapping_add(bias),
        )
    };
    let name = notes
        .auxiliary_value(libc::AT_EXECFN)
        .and_then(|at| read_path(at, |at| read_word(core, at).ok()));
    let named = Binary::new(name.unwrap_or_else(|| "[program]".into()), None);
    let Some(program) = program.or_else(|| search.open(&named, &mut Vec::new()).ok()) else {
        return vec![module(named, 0, entry..entry.saturating_add(1))];
    };
    let bias = bias_of_program(&program, entry);
    let mut modules = vec![loaded(&program.path, program.clone(), bias)];

    // Offsets in `link_map`, as for this process's own loader.
    let field = |node: u64, index: u64| read_word(core, node.wrapping_add(8 * index)).ok();
    let first = debug_address(core, &program, bias).and_then(|debug| field(debug, 1));
    for node in std::iter::successors(first, |&node| field(node, 3).filter(|&next| next != 0))
        .skip(1)
        .take(MAX_LIBRARIES)
    {
        // The loader's own name is in the program's file.
        let read = |at: u64| read_word(core, at).ok().or_else(|| modules[0].read_file(at));
        let path = field(node, 1)
            .and_then(|at| read_path(at, read))
            .filter(|path| path.components().count() > 1);
        let (Some(bias), Some(path), Some(dynamic)) = (field(node, 0), path, field(node, 2)) else {
            continue;
        };
        let binary = Binary::new(&path, None);
        modules.push(match search.open(&binary, &mut Vec::new()) {
            // Where a file's dynamic section lies says at least whether it is plainly another.
            Ok(file) if dynamic_address(&file, bias) == Some(dynamic) => loaded(&path, file, bias),
            Ok(file) => module(binary, bias, bias..dynamic)
                .without_file(file.is_another("its layout differs")),
            Err(error) => module(binary, bias, bias..dynamic).without_file(error),
        });
    }
    modules
}

fn dynamic_address(file: &Elf, bias: u64) -> Option<u64> {
    Some(
        Headers::parse(file.bytes())?
            .find(elf::PT_DYNAMIC)
            .next()?
            .p_vaddr
            .get(Le)
            .wrapping_add(bias),
    )
}

/// That of the loader's `r_debug`.
fn debug_address(core: &Core, program: &Elf, bias: u64) -> Option<u64> {
    let start = dynamic_address(program, bias)?;
    let entries = (0..1024).map(|index: u64| start.wrapping_add(16 * index));
    let mut tags = entries
        .map_while(|entry| Some((entry, read_word(core, entry).ok().filter(|&tag| tag != 0)?)));
    let (entry, _) = tags.find(|&(_, tag)| tag == elf::DT_DEBUG.0 as u64)?;
    read_word(core, entry.wrapping_add(8)).ok()
}

fn read_path(address: u64, read: impl Fn(u64) -> Option<u64>) -> Option<PathBuf> {
    let addresses = (0..libc::PATH_MAX as u64).map(|offset| address.wrapping_add(offset));
    let bytes = addresses.map(|at| read(at & !7).map(|word| word.to_le_bytes()[at as usize % 8]));
    Some(path_of(&bytes.take_while(|&byte| byte != Some(0)).collect::<Option<Vec<u8>>>()?).into())
}
