//! Which files a core's process had loaded.

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use object::LittleEndian as Le;
use object::elf;

use super::Core;
use super::notes::Notes;
use crate::elf::dynamic_value;
use crate::mappings::Mapping;
use crate::objects::search::path_of;
use crate::objects::{Binary, ElfFile, FileError, Proof, SearchPaths};
use crate::remote::module::Description;
use crate::remote::{AddressSpace, RemoteModule, discovery, placement, read_word};

/// Ends a list that leads in a circle.
const MAX_LIBRARIES: usize = 1 << 14;

pub(super) fn list(
    core: &Core,
    notes: &Notes,
    executable: Option<&Path>,
    search: &Arc<SearchPaths>,
) -> Result<Vec<RemoteModule>, FileError> {
    let program = executable.map(ElfFile::open).transpose()?;
    let entry = notes.auxiliary_value(libc::AT_ENTRY).unwrap_or(0);
    let mut modules = match notes.mappings() {
        Some(mappings) => from_mappings(core, &mappings, entry, program.as_ref(), search)?,
        None => from_loader(core, notes, entry, program, search),
    };
    modules.extend(
        notes.auxiliary_value(libc::AT_SYSINFO_EHDR).and_then(|start| discovery::vdso(start, core)),
    );
    Ok(modules)
}

fn from_mappings(
    core: &Core,
    mappings: &[Mapping<'_>],
    entry: u64,
    program: Option<&ElfFile>,
    search: &Arc<SearchPaths>,
) -> Result<Vec<RemoteModule>, FileError> {
    let open = |mappings: &[&Mapping<'_>]| match program {
        Some(file) if mappings.iter().any(|mapping| mapping.range.contains(&entry)) => {
            Ok(file.clone())
        }
        _ => search.open(&Binary::new(path_of(mappings[0].path), None), &mut Vec::new()),
    };
    let describe = |found: discovery::Found<'_>| {
        let proof = match &found.segments {
            _ if found.mapping.is_deleted => Proof::Impossible,
            Some(segments) => Proof::Segments(object::bytes_of_slice(segments).into()),
            None => Proof::PathAlone,
        };
        let binary = Binary::elsewhere(
            path_of(found.mapping.path).into(),
            found.build_id.as_deref(),
            proof,
            Vec::new(),
        );
        RemoteModule::new(Description {
            is_checked: found.build_id.is_some(),
            segments: found.segments.unwrap_or_default(),
            identity: found.identity,
            ..Description::new(found.ranges, found.bias, binary, search.clone())
        })
    };
    let mut modules: Vec<RemoteModule> =
        discovery::modules(mappings, core, open).into_iter().map(describe).collect();
    if let Some(file) = program {
        // The entry point is the loader's if the program was started as its argument.
        let by_id = modules
            .iter()
            .position(|module| module.build_id().is_some() && module.build_id() == file.build_id());
        if let Some(index) =
            by_id.or_else(|| modules.iter().position(|module| module.contains(entry)))
        {
            modules[index] = modules[index].with_file(file)?;
        }
    }
    Ok(modules)
}

/// qemu lists no files and dumps no headers, but the loader's own list is in the core.
fn from_loader(
    core: &Core,
    notes: &Notes,
    entry: u64,
    program: Option<ElfFile>,
    search: &Arc<SearchPaths>,
) -> Vec<RemoteModule> {
    let unchecked = |binary: Binary, bias: u64, ranges: Vec<Range<u64>>| {
        RemoteModule::new(Description {
            is_checked: false,
            ..Description::new(ranges, bias, binary, search.clone())
        })
    };
    let module =
        |binary: Binary, bias: u64, range: Range<u64>| unchecked(binary, bias, Vec::from([range]));
    let loaded = |path: &Path, file: &ElfFile, bias: u64| {
        unchecked(Binary::opened(path, file), bias, placement::ranges(file.segments(), bias))
    };
    let name = notes
        .auxiliary_value(libc::AT_EXECFN)
        .and_then(|at| read_path(at, |at| read_word(core, at).ok()));
    let named = Binary::new(name.unwrap_or_else(|| "[program]".into()), None);
    let Some(program) = program.or_else(|| search.open(&named, &mut Vec::new()).ok()) else {
        return vec![module(named, 0, entry..entry.saturating_add(1))];
    };
    let bias = entry.wrapping_sub(program.header().e_entry.get(Le));
    let mut modules = vec![loaded(&program.path, &program, bias)];

    // Offsets in `link_map`, as for this process's own loader.
    let field = |node: u64, index: u64| read_word(core, node.wrapping_add(8 * index)).ok();
    let debug =
        dynamic_value(program.segments(), bias, &|at, buffer| core.read(at, buffer), elf::DT_DEBUG);
    let first = debug.and_then(|debug| field(debug, 1));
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
            Ok(file) if dynamic_address(&file, bias) == Some(dynamic) => loaded(&path, &file, bias),
            Ok(file) => module(binary, bias, bias..dynamic)
                .without_file(file.is_another("its layout differs")),
            Err(error) => module(binary, bias, bias..dynamic).without_file(error),
        });
    }
    modules
}

fn dynamic_address(file: &ElfFile, bias: u64) -> Option<u64> {
    Some(file.segments().find(elf::PT_DYNAMIC)?.p_vaddr.get(Le).wrapping_add(bias))
}

fn read_path(address: u64, read: impl Fn(u64) -> Option<u64>) -> Option<PathBuf> {
    let addresses = (0..libc::PATH_MAX as u64).map(|offset| address.wrapping_add(offset));
    let bytes = addresses.map(|at| read(at & !7).map(|word| word.to_le_bytes()[at as usize % 8]));
    Some(path_of(&bytes.take_while(|&byte| byte != Some(0)).collect::<Option<Vec<u8>>>()?).into())
}
