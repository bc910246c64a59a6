//! A live process's modules, from `/proc/PID/maps`.

use std::collections::HashMap;
use std::ops::Range;
use std::path::PathBuf;

use super::Process;
use crate::mappings::Mapping;
use crate::objects::search::path_of;
use crate::objects::{Binary, Proof};
use crate::remote::module::Description;
use crate::remote::module_map::ModuleMap;
use crate::remote::{RemoteModule, discovery};

#[derive(Default)]
pub(super) struct Modules {
    pub map: ModuleMap,
    /// The executable mappings, in order.
    pub executable: Vec<Range<u64>>,
    /// A module that is still there keeps its file and its cached rules.
    by_key: HashMap<Key, RemoteModule>,
}

#[derive(PartialEq, Eq, Hash)]
struct Key {
    ranges: Vec<Range<u64>>,
    path: Vec<u8>,
    inode: u64,
    build_id: Option<Vec<u8>>,
}

impl Modules {
    pub fn renewed(&self, listing: &[u8], process: &Process) -> Self {
        let mut by_key = HashMap::new();
        let mut add = |key: Key, make: &mut dyn FnMut() -> Option<RemoteModule>| {
            let known = self.by_key.get(&key).filter(|module| !module.is_overwritten());
            by_key.extend(known.cloned().or_else(make).map(|module| (key, module)));
        };
        let (mut files, mut executable) = (Vec::new(), Vec::new());
        for mapping in listing.split(|&byte| byte == b'\n').filter_map(Mapping::parse) {
            executable.extend(mapping.is_executable.then(|| mapping.range.clone()));
            // Reading a device's memory can have effects.
            let is_device =
                mapping.path.starts_with(b"/dev/") && !mapping.path.starts_with(b"/dev/shm/");
            if mapping.path == b"[vdso]" {
                let key = Key {
                    ranges: vec![mapping.range.clone()],
                    path: Vec::new(),
                    inode: 0,
                    build_id: None,
                };
                add(key, &mut || discovery::vdso(mapping.range.start, process));
            } else if mapping.path.starts_with(b"/") && !is_device {
                files.push(mapping);
            }
        }
        let open = |mappings: &[&Mapping<'_>]| {
            process.search.open(&binary(process, mappings[0], None), &mut Vec::new())
        };
        for found in discovery::modules(&files, process, open) {
            let (mapping, build_id) = (found.mapping, &found.build_id);
            let key = Key {
                ranges: found.ranges.clone(),
                path: mapping.path.into(),
                inode: mapping.inode,
                build_id: build_id.clone(),
            };
            add(key, &mut || {
                let binary = binary(process, mapping, build_id.as_deref());
                Some(RemoteModule::new(Description {
                    segments: found.segments.clone().unwrap_or_default(),
                    identity: found.identity,
                    ..Description::new(
                        found.ranges.clone(),
                        found.bias,
                        binary,
                        process.search.clone(),
                    )
                }))
            });
        }
        Self { map: ModuleMap::new(by_key.values().cloned().collect()), executable, by_key }
    }
}

fn binary(process: &Process, mapping: &Mapping<'_>, build_id: Option<&[u8]>) -> Binary {
    let (thread, path, Range { start, end }) =
        (process.live_thread, path_of(mapping.path), &mapping.range);
    // The first two lead to the very file, even a deleted one. The first takes privileges.
    let mut routes: Vec<PathBuf> =
        vec![format!("/proc/{thread}/map_files/{start:x}-{end:x}").into()];
    if path == process.program {
        routes.push(format!("/proc/{thread}/exe").into());
    }
    // A process may have brought the file along from outside its mount namespace.
    routes.push(path.into());
    Binary::elsewhere(path.into(), build_id, Proof::Inode(mapping.inode), routes)
}
