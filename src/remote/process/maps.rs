//! A live process's modules, from `/proc/PID/maps`.

use std::collections::HashMap;

use super::Process;
use crate::remote::RemoteModule;
use crate::remote::layout::{self, Mapping};
use crate::symbolize::search::path_of;

#[derive(Default)]
pub(super) struct Modules {
    pub all: Vec<RemoteModule>,
    /// Each by its addresses, its file's device and inode, and its build ID. A module that is still
    /// there keeps its tables and its cached rules.
    by_identity: HashMap<Identity, RemoteModule>,
}

type Identity = (std::ops::Range<u64>, Vec<u8>, Option<Vec<u8>>);

/// `START-END PERMISSIONS OFFSET DEVICE INODE   PATH`, and the device and inode in it.
fn parse(line: &[u8]) -> Option<(Mapping<'_>, Vec<u8>)> {
    let number = |digits: &[u8]| u64::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
    let fields: Vec<&[u8]> = line.splitn(6, |&byte| byte == b' ').collect();
    let &[range, _, offset, device, inode, path] = &fields[..] else { return None };
    let path = Some(path.trim_ascii_start())
        .filter(|path| path.starts_with(b"/") || *path == b"[vdso]")?;
    let mut ends = range.split(|&byte| byte == b'-').map(number);
    let mapping = Mapping {
        range: ends.next()??..ends.next()??,
        offset: number(offset)?,
        path: path_of(path),
    };
    Some((mapping, [device, b" ", inode].concat()))
}

impl Modules {
    pub fn renewed(&self, listing: &[u8], process: &Process) -> Self {
        let (mappings, files): (Vec<_>, Vec<_>) =
            listing.split(|&byte| byte == b'\n').filter_map(parse).unzip();
        let (mut renewed, mut rest) = (Self::default(), &mappings[..]);
        while let Some(first) = rest.first() {
            let file = files[mappings.len() - rest.len()].clone();
            // Reading a device's memory can have effects.
            if first.path.starts_with("/dev") && !first.path.starts_with("/dev/shm") {
                rest = &rest[1..];
                continue;
            }
            let Some(mut description) = layout::take_module(&mut rest, process, &process.search)
            else {
                continue;
            };
            let identity =
                (description.range.clone(), file, description.binary.build_id().map(Vec::from));
            let module = self.by_identity.get(&identity).cloned().or_else(|| {
                if first.path.is_relative() {
                    return layout::vdso(first.range.start, process);
                }
                // Both lead to the very file, even a deleted one. The first takes privileges.
                let (thread, range) = (process.spokesman, &first.range);
                let exe = std::path::PathBuf::from(format!("/proc/{thread}/exe"));
                description.shortcuts.push(
                    format!("/proc/{thread}/map_files/{:x}-{:x}", range.start, range.end).into(),
                );
                description.shortcuts.extend(
                    exe.read_link().is_ok_and(|target| target == first.path).then_some(exe),
                );
                // The kernel marks a file that has been replaced as deleted.
                description.is_unchecked = false;
                Some(RemoteModule::new(description))
            });
            renewed.all.extend(module.clone());
            renewed.by_identity.extend(module.map(|module| (identity, module)));
        }
        renewed
    }
}
