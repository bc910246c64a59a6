//! The format of pprof: the messages of its `profile.proto`, with the fields that are used here.

use std::collections::{HashMap, HashSet};
use std::hash::Hash;
use std::io::{self, Write};

use flate2::{Compression, write::GzEncoder};
use prost::Message;

use super::Profile;

#[derive(Message)]
struct Document {
    #[prost(message, repeated, tag = "1")]
    sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = "2")]
    samples: Vec<Sample>,
    #[prost(message, repeated, tag = "3")]
    mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = "4")]
    locations: Vec<Location>,
    #[prost(message, repeated, tag = "5")]
    functions: Vec<Function>,
    #[prost(string, repeated, tag = "6")]
    strings: Vec<String>,
    #[prost(uint64, tag = "10")]
    duration: u64,
    #[prost(message, optional, tag = "11")]
    period_type: Option<ValueType>,
    #[prost(uint64, tag = "12")]
    period: u64,
    #[prost(uint64, repeated, tag = "13")]
    comments: Vec<u64>,
}

#[derive(Clone, Copy, Message)]
struct ValueType {
    #[prost(uint64)]
    quantity: u64,
    #[prost(uint64)]
    unit: u64,
}

#[derive(Message)]
struct Sample {
    #[prost(uint64, repeated)]
    locations: Vec<u64>,
    #[prost(uint64, repeated)]
    values: Vec<u64>,
    #[prost(message, repeated)]
    labels: Vec<Label>,
}

#[derive(Message)]
struct Label {
    #[prost(uint64)]
    key: u64,
    #[prost(uint64)]
    text: u64,
}

#[derive(Message)]
struct Mapping {
    #[prost(uint64)]
    id: u64,
    #[prost(uint64)]
    start: u64,
    #[prost(uint64)]
    end: u64,
    #[prost(uint64, tag = "5")]
    path: u64,
    #[prost(uint64)]
    build_id: u64,
    #[prost(bool)]
    has_functions: bool,
    #[prost(bool)]
    has_files: bool,
    #[prost(bool)]
    has_lines: bool,
    #[prost(bool)]
    has_inlined_calls: bool,
}

#[derive(Message)]
struct Location {
    #[prost(uint64)]
    id: u64,
    #[prost(uint64)]
    mapping: u64,
    #[prost(uint64)]
    address: u64,
    #[prost(message, repeated)]
    lines: Vec<Line>,
}

#[derive(Message)]
struct Line {
    #[prost(uint64)]
    function: u64,
    #[prost(uint32)]
    line: u32,
    #[prost(uint32)]
    column: u32,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
struct Function {
    #[prost(uint64)]
    id: u64,
    #[prost(uint64)]
    name: u64,
    #[prost(uint64)]
    symbol: u64,
    #[prost(uint64)]
    file: u64,
}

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

impl Profile {
    /// Writes the gzipped format that `go tool pprof` reads. Each stack has its count and its
    /// weight, and the labels `thread` and `thread_id`.
    pub fn write_pprof(&self, out: impl Write) -> io::Result<()> {
        let mut gzip = GzEncoder::new(out, Compression::default());
        gzip.write_all(&self.document().encode_to_vec())?;
        gzip.finish()?.flush()
    }

    fn document(&self) -> Document {
        let (mut strings, mut functions) = (Numbering::<String>::default(), Numbering::default());
        strings.of("");
        let count = ValueType { quantity: strings.of("samples"), unit: strings.of("count") };
        let weight =
            ValueType { quantity: strings.of(&self.quantity), unit: strings.of(&self.unit) };
        Document {
            sample_types: vec![count, weight],
            samples: self.samples(&mut strings),
            mappings: self.mappings(&mut strings),
            locations: self.locations(&mut strings, &mut functions),
            functions: (1..)
                .zip(functions.into_ordered())
                .map(|(id, rest)| Function { id, ..rest })
                .collect(),
            duration: self.statistics.map_or(0, |statistics| statistics.elapsed.as_nanos() as u64),
            period_type: Some(weight),
            period: self.period,
            comments: self
                .statistics
                .iter()
                .map(|statistics| strings.of(statistics.to_string()))
                .collect(),
            strings: strings.into_ordered().collect(),
        }
    }

    fn samples(&self, strings: &mut Numbering<String>) -> Vec<Sample> {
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
                    .map(|(key, text)| Label { key: strings.of(key), text: strings.of(text) })
                    .collect(),
            }
        });
        samples.collect()
    }

    fn mappings(&self, strings: &mut Numbering<String>) -> Vec<Mapping> {
        let mut numbered: Vec<_> = (0..).zip(&self.mappings).collect();
        // pprof takes the first for the program.
        let program = std::env::current_exe().unwrap_or_default();
        numbered.sort_by_key(|(_, (_, binary))| binary.path() != program);
        let with_lines = self
            .locations
            .iter()
            .filter(|location| location.calls.iter().any(|(_, call)| call.line.is_some()));
        let with_lines: HashSet<usize> =
            with_lines.filter_map(|location| location.mapping).collect();
        let mappings = numbered.into_iter().map(|(index, (module, binary))| {
            let has_lines = with_lines.contains(&index);
            Mapping {
                id: index as u64 + 1,
                start: module.range().start,
                end: module.range().end,
                path: strings.of(binary.path().to_string_lossy()),
                build_id: strings.of(hex::encode(binary.build_id().unwrap_or_default())),
                has_functions: true,
                has_files: has_lines,
                has_lines,
                has_inlined_calls: has_lines,
            }
        });
        mappings.collect()
    }

    fn locations(
        &self,
        strings: &mut Numbering<String>,
        functions: &mut Numbering<Function>,
    ) -> Vec<Location> {
        let locations = (1..).zip(&self.locations).map(|(id, location)| {
            let lines = location.calls.iter().map(|(name, call)| {
                // Where the two are equal, pprof cuts whatever looks like C++'s arguments from the name.
                let symbol =
                    call.symbol.as_deref().filter(|symbol| symbol != name).unwrap_or_default();
                let file =
                    call.file.as_ref().map(|file| file.to_string_lossy()).unwrap_or_default();
                let function = Function {
                    id: 0,
                    name: strings.of(name),
                    symbol: strings.of(symbol),
                    file: strings.of(file),
                };
                Line {
                    function: functions.of(function) + 1,
                    line: call.line.unwrap_or(0),
                    column: call.column.unwrap_or(0),
                }
            });
            let mapping = location.mapping.map_or(0, |index| index as u64 + 1);
            Location { id, mapping, address: location.address, lines: lines.collect() }
        });
        locations.collect()
    }
}
