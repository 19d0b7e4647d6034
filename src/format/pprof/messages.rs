//! The fields of `profile.proto` that we use. Every text is an index into the table of strings.

use prost::Message;

#[derive(Message)]
pub struct Profile {
    #[prost(message, repeated, tag = 1)]
    pub sample_types: Vec<ValueType>,
    #[prost(message, repeated, tag = 2)]
    pub samples: Vec<Sample>,
    #[prost(message, repeated, tag = 3)]
    pub mappings: Vec<Mapping>,
    #[prost(message, repeated, tag = 4)]
    pub locations: Vec<Location>,
    #[prost(message, repeated, tag = 5)]
    pub functions: Vec<Function>,
    #[prost(string, repeated, tag = 6)]
    pub strings: Vec<String>,
    #[prost(uint64, tag = 9)]
    pub time_nanos: u64,
    #[prost(uint64, tag = 10)]
    pub duration_nanos: u64,
    #[prost(message, optional, tag = 11)]
    pub period_type: Option<ValueType>,
    #[prost(uint64, tag = 12)]
    pub period: u64,
    #[prost(uint64, repeated, tag = 13)]
    pub comments: Vec<u64>,
}

#[derive(Clone, Copy, Message)]
pub struct ValueType {
    #[prost(uint64, tag = 1)]
    pub kind: u64,
    #[prost(uint64, tag = 2)]
    pub unit: u64,
}

#[derive(Message)]
pub struct Sample {
    /// Leaf first.
    #[prost(uint64, repeated, tag = 1)]
    pub locations: Vec<u64>,
    #[prost(int64, repeated, tag = 2)]
    pub values: Vec<i64>,
    #[prost(message, repeated, tag = 3)]
    pub labels: Vec<Label>,
}

#[derive(Message)]
pub struct Label {
    #[prost(uint64, tag = 1)]
    pub key: u64,
    #[prost(uint64, tag = 2)]
    pub text: u64,
}

#[derive(Message)]
pub struct Mapping {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint64, tag = 2)]
    pub start: u64,
    #[prost(uint64, tag = 3)]
    pub limit: u64,
    #[prost(uint64, tag = 4)]
    pub file_offset: u64,
    #[prost(uint64, tag = 5)]
    pub file: u64,
    #[prost(uint64, tag = 6)]
    pub build_id: u64,
    #[prost(bool, tag = 7)]
    pub has_functions: bool,
    #[prost(bool, tag = 8)]
    pub has_files: bool,
    #[prost(bool, tag = 9)]
    pub has_lines: bool,
    #[prost(bool, tag = 10)]
    pub has_inlined_frames: bool,
}

#[derive(Message)]
pub struct Location {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint64, tag = 2)]
    pub mapping: u64,
    #[prost(uint64, tag = 3)]
    pub address: u64,
    /// Innermost first; all but the last are inlined.
    #[prost(message, repeated, tag = 4)]
    pub lines: Vec<Line>,
}

#[derive(Clone, Copy, Message)]
pub struct Line {
    #[prost(uint64, tag = 1)]
    pub function: u64,
    #[prost(uint64, tag = 2)]
    pub line: u64,
}

#[derive(Message)]
pub struct Function {
    #[prost(uint64, tag = 1)]
    pub id: u64,
    #[prost(uint64, tag = 2)]
    pub name: u64,
    #[prost(uint64, tag = 3)]
    pub system_name: u64,
    #[prost(uint64, tag = 4)]
    pub file: u64,
}
