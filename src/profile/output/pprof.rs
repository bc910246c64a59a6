//! Writes the format of pprof.

use std::cmp::Reverse;
use std::io::{self, Write};

use super::messages::{Document, Function, Label, Line, Location, Mapping, Sample, ValueType};
use super::numbering::Numbering;
use super::placement::Placement;
use super::tree::Node;
use super::{Labels, Profile, Tally};
use crate::symbolize::SourceFrame;

/// The strings and functions to add to a document.
#[derive(Default)]
pub(super) struct Tables {
    strings: Numbering<String>,
    functions: Numbering<Function>,
    first_string: u64,
    last_function: u64,
}

impl Tables {
    /// For a document with this many strings, of which the first is empty, and whose functions
    /// have IDs up to `last_function`.
    pub fn after(strings: u64, last_function: u64) -> Self {
        Self { first_string: strings, last_function, ..Self::default() }
    }

    fn string(&mut self, text: impl Into<String>) -> u64 {
        let text = text.into();
        if text.is_empty() { 0 } else { self.first_string + u64::from(self.strings.of(text)) }
    }

    pub fn line(&mut self, name: &str, call: &SourceFrame) -> Line {
        // Where the two are equal, pprof cuts whatever looks like C++'s arguments from the name.
        let symbol = call.symbol.as_deref().filter(|&symbol| symbol != name).unwrap_or_default();
        let file = call.file.as_ref().map(|file| file.to_string_lossy()).unwrap_or_default();
        let function = Function {
            name: self.string(name),
            symbol: self.string(symbol),
            file: self.string(file),
            ..Function::default()
        };
        Line {
            function: self.last_function.wrapping_add(u64::from(self.functions.of(function)) + 1),
            line: call.line.unwrap_or(0).into(),
            column: call.column.unwrap_or(0).into(),
        }
    }

    fn labels(&mut self, Labels { process, thread }: &Labels) -> Vec<Label> {
        let of_thread = thread.iter().flat_map(|(id, name)| {
            [
                ("thread", crate::text::Text(name.as_bytes()).to_string()),
                ("thread_id", id.to_string()),
            ]
        });
        let labels = of_thread.chain(process.map(|id| ("process_id", id.to_string())));
        labels.map(|(key, text)| Label { key: self.string(key), text: self.string(text) }).collect()
    }

    pub fn append_to(self, document: &mut Document) {
        document.strings.extend(self.strings.into_values().into_iter().map(String::into_bytes));
        let ids = (1..).map(|number| self.last_function.wrapping_add(number));
        let functions = ids.zip(self.functions.into_values());
        document.functions.extend(functions.map(|(id, rest)| Function { id, ..rest }));
    }
}

impl Profile {
    /// Writes the gzipped format that `go tool pprof` reads. Each stack has its count and its
    /// weight, and the labels `thread`, `thread_id` and `process_id` where those are known.
    ///
    /// [`resolve_pprof`](crate::profile::resolve_pprof) can add what a stripped program lacks.
    pub fn write_pprof(&self, out: impl Write) -> io::Result<()> {
        let mut tables = Tables::after(1, 0);
        let labels: Vec<_> = self.labels.values().iter().map(|it| tables.labels(it)).collect();
        let sample = |(&(number, node), tally): (&(u32, Node), &Tally)| Sample {
            locations: self.tree.path(node).map(|it| u64::from(self.tree.frame(it)) + 1).collect(),
            values: vec![tally.count, tally.weight.min(i64::MAX as u64)],
            labels: labels[number as usize].clone(),
        };
        self.document(tables).write(self.tallies.iter().map(sample), out)
    }

    /// All but the samples.
    fn document(&self, mut tables: Tables) -> Document {
        let count = ValueType { quantity: tables.string("samples"), unit: tables.string("count") };
        let weight =
            ValueType { quantity: tables.string(&self.quantity), unit: tables.string(&self.unit) };
        let statistics = self.statistics();
        let mut document = Document {
            sample_types: vec![count, weight],
            mappings: self.pprof_mappings(&mut tables),
            locations: self.pprof_locations(&mut tables),
            duration: statistics.map_or(0, |statistics| statistics.elapsed.as_nanos() as u64),
            period_type: Some(weight),
            period: self.period.unwrap_or(1),
            comments: statistics.iter().map(|it| tables.string(it.to_string())).collect(),
            strings: vec![Vec::new()],
            ..Document::default()
        };
        tables.append_to(&mut document);
        document
    }

    fn pprof_mappings(&self, tables: &mut Tables) -> Vec<Mapping> {
        #[derive(Clone, Default)]
        struct Usage {
            locations: usize,
            has_lines: bool,
            has_unnamed: bool,
        }
        let mut usages = vec![Usage::default(); self.locations.files.len()];
        for location in 0..self.locations.all.len() as u32 {
            let Some(file) = self.locations.file_of(location) else { continue };
            let (usage, calls) = (&mut usages[file as usize], self.locations.calls(location));
            usage.locations += 1;
            usage.has_lines |= calls.iter().any(|(_, call)| call.line.is_some());
            usage.has_unnamed |= calls.iter().any(|(_, call)| call.symbol.is_none());
        }
        let mut files: Vec<_> = (1..).zip(&self.locations.files).zip(usages).collect();
        // pprof takes the first for the program.
        let own_program = std::env::current_exe().unwrap_or_default();
        files.sort_by_key(|((_, file), usage)| {
            let name = file.binary.path().file_name().unwrap_or_default().to_string_lossy();
            let is_library = name.contains(".so") || name.starts_with('[');
            (file.binary.path() != own_program, is_library, Reverse(usage.locations))
        });
        let mappings =
            files.into_iter().map(|((id, file), Usage { has_lines, has_unnamed, .. })| {
                let Placement { memory, offset } = Placement::of(file);
                Mapping {
                    id,
                    start: memory.start,
                    end: memory.end,
                    offset,
                    path: tables.string(file.binary.path().to_string_lossy()),
                    build_id: tables
                        .string(hex::encode(file.binary.build_id().unwrap_or_default())),
                    // What has no name despite debug information, such as a PLT entry, never will.
                    has_functions: has_lines || !has_unnamed,
                    has_files: has_lines,
                    has_lines,
                    has_inlined_calls: has_lines,
                }
            });
        mappings.collect()
    }

    fn pprof_locations(&self, tables: &mut Tables) -> Vec<Location> {
        let locations = (0..).zip(&self.locations.all).map(|(number, location)| {
            let calls = self.locations.calls(number).iter();
            Location {
                id: u64::from(number) + 1,
                mapping: self.locations.file_of(number).map_or(0, |file| u64::from(file) + 1),
                address: location.address,
                lines: calls.map(|(name, call)| tables.line(name, call)).collect(),
                is_folded: false,
            }
        });
        locations.collect()
    }
}
