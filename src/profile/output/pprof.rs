//! Writes the format of pprof.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::io::{self, Write};

use prost::Message;

use super::Profile;
use super::messages::{Document, Function, Label, Line, Location, Mapping, Sample, ValueType};
use crate::symbolize::SourceFrame;

/// Numbers values from zero, as they first come.
#[derive(Default)]
struct Numbering<T>(HashMap<T, u64>);

impl<T: Eq + Hash> Numbering<T> {
    fn of(&mut self, value: impl Into<T>) -> u64 {
        let next = self.0.len() as u64;
        *self.0.entry(value.into()).or_insert(next)
    }

    fn into_ordered(self) -> impl Iterator<Item = T> {
        let mut pairs: Vec<(T, u64)> = self.0.into_iter().collect();
        pairs.sort_unstable_by_key(|&(_, number)| number);
        pairs.into_iter().map(|(value, _)| value)
    }
}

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
        if text.is_empty() { 0 } else { self.first_string + self.strings.of(text) }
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
            function: self.last_function.wrapping_add(self.functions.of(function) + 1),
            line: call.line.unwrap_or(0).into(),
            column: call.column.unwrap_or(0).into(),
        }
    }

    pub fn append_to(self, document: &mut Document) {
        document.strings.extend(self.strings.into_ordered().map(String::into_bytes));
        let ids = (1..).map(|number| self.last_function.wrapping_add(number));
        let functions = ids.zip(self.functions.into_ordered());
        document.functions.extend(functions.map(|(id, rest)| Function { id, ..rest }));
    }
}

impl Profile {
    /// Writes the gzipped format that `go tool pprof` reads. Each stack has its count and its
    /// weight, and the labels `thread` and `thread_id`.
    ///
    /// [`resolve_pprof`](crate::profile::resolve_pprof) can add what a stripped program lacks.
    pub fn write_pprof(&self, out: impl Write) -> io::Result<()> {
        self.document().write(out)
    }

    fn document(&self) -> Document {
        let mut tables = Tables::after(1, 0);
        let count = ValueType { quantity: tables.string("samples"), unit: tables.string("count") };
        let weight =
            ValueType { quantity: tables.string(&self.quantity), unit: tables.string(&self.unit) };
        let mut document = Document {
            sample_types: vec![count, weight],
            samples: self.samples(&mut tables),
            mappings: self.mappings(&mut tables),
            locations: self.locations(&mut tables),
            duration: self.statistics.map_or(0, |statistics| statistics.elapsed.as_nanos() as u64),
            period_type: Some(weight),
            period: self.period,
            comments: self
                .statistics
                .iter()
                .map(|statistics| tables.string(statistics.to_string()))
                .collect(),
            strings: vec![Vec::new()],
            ..Document::default()
        };
        tables.append_to(&mut document);
        document
    }

    fn samples(&self, tables: &mut Tables) -> Vec<Vec<u8>> {
        let samples = self.stacks.iter().map(|(stack, &(count, weight))| {
            let labels = stack.thread.iter().flat_map(|(id, name)| {
                [
                    ("thread", crate::text::Text(name.as_bytes()).to_string()),
                    ("thread_id", id.to_string()),
                ]
            });
            Sample {
                locations: stack.locations.iter().map(|&index| index as u64 + 1).collect(),
                values: vec![count, weight.min(i64::MAX as u64)],
                labels: labels
                    .map(|(key, text)| Label { key: tables.string(key), text: tables.string(text) })
                    .collect(),
            }
        });
        samples.map(|sample| sample.encode_to_vec()).collect()
    }

    fn mappings(&self, tables: &mut Tables) -> Vec<Mapping> {
        let mut numbered: Vec<_> = (0..).zip(&self.mappings).collect();
        // pprof takes the first for the program.
        let program = std::env::current_exe().unwrap_or_default();
        numbered.sort_by_key(|(_, (_, binary))| binary.path() != program);
        let with_a_call = |is_such: fn(&SourceFrame) -> bool| -> HashSet<usize> {
            (self.locations.iter())
                .filter(|location| location.calls.iter().any(|(_, call)| is_such(call)))
                .filter_map(|location| location.mapping)
                .collect()
        };
        let with_lines = with_a_call(|call| call.line.is_some());
        let with_unnamed = with_a_call(|call| call.symbol.is_none());
        let mappings = numbered.into_iter().map(|(index, (placement, binary))| {
            let has_lines = with_lines.contains(&index);
            Mapping {
                id: index as u64 + 1,
                start: placement.memory.start,
                end: placement.memory.end,
                offset: placement.offset,
                path: tables.string(binary.path().to_string_lossy()),
                build_id: tables.string(hex::encode(binary.build_id().unwrap_or_default())),
                // What has no name despite debug information, such as a PLT entry, never will.
                has_functions: has_lines || !with_unnamed.contains(&index),
                has_files: has_lines,
                has_lines,
                has_inlined_calls: has_lines,
            }
        });
        mappings.collect()
    }

    fn locations(&self, tables: &mut Tables) -> Vec<Location> {
        let locations = (1..).zip(&self.locations).map(|(id, location)| Location {
            id,
            mapping: location.mapping.map_or(0, |index| index as u64 + 1),
            address: location.address,
            lines: location.calls.iter().map(|(name, call)| tables.line(name, call)).collect(),
            is_folded: false,
        });
        locations.collect()
    }
}
