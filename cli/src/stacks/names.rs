//! Looks each address up once, and warns of each module once.

use std::collections::{HashMap, HashSet};

use unwind_cursor::Frame;
use unwind_cursor::remote::{AddressSpace, RemoteModule};
use unwind_cursor::symbolize::{SearchPaths, SourceFrame, Symbolizer};

use super::Options;
use crate::failure::{self, path_text};

pub struct Names<'a> {
    space: &'a dyn AddressSpace,
    symbolizer: Option<Symbolizer>,
    /// By instruction pointer and look-up address.
    known: HashMap<(u64, u64), Named>,
    checked: HashSet<u64>,
}

#[derive(Default)]
pub struct Named {
    /// Innermost first.
    pub calls: Vec<SourceFrame>,
    /// Those, as text.
    pub shown: Vec<String>,
    pub module: Option<RemoteModule>,
}

impl<'a> Names<'a> {
    pub fn new(space: &'a dyn AddressSpace, search: SearchPaths, options: &Options) -> Self {
        let symbolizer = (!options.no_lines).then(|| Symbolizer::with_search_paths(search));
        Self { space, symbolizer, known: HashMap::new(), checked: HashSet::new() }
    }

    pub fn at(&mut self, frame: &Frame) -> &Named {
        let key = (frame.ip, frame.lookup_address());
        if !self.known.contains_key(&key) {
            let named = self.look_up(frame).unwrap_or_default();
            self.known.insert(key, named);
        }
        &self.known[&key]
    }

    fn look_up(&mut self, frame: &Frame) -> Option<Named> {
        let address = frame.lookup_address();
        let Some(module) = self.space.module_at(address).filter(|module| !module.is_generated())
        else {
            let (start, name) = self.space.generated_name(address)?;
            let mut call = SourceFrame::default();
            call.symbol = Some(String::from_utf8_lossy(&name).into());
            call.offset = Some(frame.ip.wrapping_sub(start));
            return Some(Named { shown: vec![call.to_string()], calls: vec![call], module: None });
        };
        self.check(&module);
        let mut calls = match &mut self.symbolizer {
            Some(symbolizer) => {
                let found = module.binary().and_then(|file| {
                    symbolizer.resolve_in(&file, module.relative_address(address))
                });
                symbolizer.take_warnings().into_iter().for_each(failure::warn);
                found.unwrap_or_default()
            }
            None => module
                .proc_name(address, &mut [0; 8192])
                .into_iter()
                .map(SourceFrame::from)
                .collect(),
        };
        for call in &mut calls {
            call.offset = call.offset.map(|offset| offset + frame.ip.wrapping_sub(address));
        }
        Some(Named {
            shown: calls.iter().map(SourceFrame::to_string).collect(),
            calls,
            module: Some(module),
        })
    }

    pub fn check(&mut self, module: &RemoteModule) {
        if !self.checked.insert(module.range().start) {
            return;
        }
        match module.binary() {
            Err(error) => failure::warn(format_args!(
                "{error}; give the right file with --exe, --sysroot or --debug-dir"
            )),
            Ok(_) if module.is_checked() => {}
            Ok(_) => failure::warn(format_args!(
                "{}: the core does not hold its build ID, so this file may be from another build",
                path_text(module.path())
            )),
        }
    }
}
