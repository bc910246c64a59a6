//! The messages of pprof's `profile.proto`. Every field is here, since one that is not would be
//! lost from a profile that is read and written again.

use std::io::{self, Write};

use flate2::{Compression, write::GzEncoder};
use prost::Message;

#[derive(Message)]
pub(super) struct Document {
    #[prost(message, repeated, tag = "1")]
    pub sample_types: Vec<ValueType>,
    /// Each is an encoded [`Sample`]: they are most of a profile, and resolving leaves them alone.
    #[prost(bytes = "vec", repeated)]
    pub samples: Vec<Vec<u8>>,
    #[prost(message, repeated)]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated)]
    pub locations: Vec<Location>,
    #[prost(message, repeated)]
    pub functions: Vec<Function>,
    #[prost(bytes = "vec", repeated)]
    pub strings: Vec<Vec<u8>>,
    #[prost(uint64)]
    pub drop_frames: u64,
    #[prost(uint64)]
    pub keep_frames: u64,
    #[prost(uint64)]
    pub time: u64,
    #[prost(uint64)]
    pub duration: u64,
    #[prost(message, optional)]
    pub period_type: Option<ValueType>,
    #[prost(uint64)]
    pub period: u64,
    #[prost(uint64, repeated)]
    pub comments: Vec<u64>,
    #[prost(uint64)]
    pub default_sample_type: u64,
    #[prost(uint64)]
    pub documentation: u64,
}

impl Document {
    /// `samples` come before its own. They are encoded one by one, since deep stacks are large.
    pub fn write(
        mut self,
        samples: impl Iterator<Item = Sample>,
        out: impl Write,
    ) -> io::Result<()> {
        let mut gzip = GzEncoder::new(out, Compression::default());
        // Messages that follow each other are read as one. These keep the fields in their order.
        let start =
            Self { sample_types: std::mem::take(&mut self.sample_types), ..Self::default() };
        gzip.write_all(&start.encode_to_vec())?;
        for sample in samples {
            let part = Self { samples: vec![sample.encode_to_vec()], ..Self::default() };
            gzip.write_all(&part.encode_to_vec())?;
        }
        gzip.write_all(&self.encode_to_vec())?;
        gzip.finish()?.flush()
    }
}

#[derive(Clone, Copy, Message)]
pub(super) struct ValueType {
    #[prost(uint64)]
    pub quantity: u64,
    #[prost(uint64)]
    pub unit: u64,
}

/// Only ever written.
#[derive(Message)]
pub(super) struct Sample {
    #[prost(uint64, repeated)]
    pub locations: Vec<u64>,
    #[prost(uint64, repeated)]
    pub values: Vec<u64>,
    #[prost(message, repeated)]
    pub labels: Vec<Label>,
}

/// Only ever written, so it does without the fields for numbers.
#[derive(Clone, Message)]
pub(super) struct Label {
    #[prost(uint64)]
    pub key: u64,
    #[prost(uint64)]
    pub text: u64,
}

#[derive(Message)]
pub(super) struct Mapping {
    #[prost(uint64)]
    pub id: u64,
    #[prost(uint64)]
    pub start: u64,
    #[prost(uint64)]
    pub end: u64,
    #[prost(uint64)]
    pub offset: u64,
    #[prost(uint64)]
    pub path: u64,
    #[prost(uint64)]
    pub build_id: u64,
    #[prost(bool)]
    pub has_functions: bool,
    #[prost(bool)]
    pub has_files: bool,
    #[prost(bool)]
    pub has_lines: bool,
    #[prost(bool)]
    pub has_inlined_calls: bool,
}

#[derive(Message)]
pub(super) struct Location {
    #[prost(uint64)]
    pub id: u64,
    #[prost(uint64)]
    pub mapping: u64,
    #[prost(uint64)]
    pub address: u64,
    #[prost(message, repeated)]
    pub lines: Vec<Line>,
    #[prost(bool)]
    pub is_folded: bool,
}

#[derive(Message)]
pub(super) struct Line {
    #[prost(uint64)]
    pub function: u64,
    #[prost(uint64)]
    pub line: u64,
    #[prost(uint64)]
    pub column: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash, Message)]
pub(super) struct Function {
    #[prost(uint64)]
    pub id: u64,
    #[prost(uint64)]
    pub name: u64,
    #[prost(uint64)]
    pub symbol: u64,
    #[prost(uint64)]
    pub file: u64,
    #[prost(uint64)]
    pub start_line: u64,
}
