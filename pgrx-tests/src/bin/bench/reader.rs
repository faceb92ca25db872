//! The plugins and options that are measured.

use std::path::Path;

use walgate_tests::{Options, program};

/// How to find the row changes in a plugin's records.
#[derive(Clone, Copy, PartialEq)]
pub enum Shape {
    Nothing,
    Text,
    Json,
    Wal2json1,
    Wal2json2,
    Pgoutput,
}

impl Shape {
    /// An SQL expression for the number of inserts, updates and deletes in the bytea `data`.
    pub fn changes_in_record(self) -> &'static str {
        match self {
            Self::Nothing => "0",
            Self::Text => "(substr(data, 1, 6) = 'table ')::int",
            Self::Json => {
                r#"(substr(data, 1, 13) IN ('{"op":"insert', '{"op":"update', '{"op":"delete'))::int"#
            }
            Self::Wal2json1 => {
                r#"cardinality(string_to_array(convert_from(data, 'UTF8'), '{"kind":"')) - 1"#
            }
            Self::Wal2json2 => {
                r#"(substr(data, 1, 12) IN ('{"action":"I', '{"action":"U', '{"action":"D'))::int"#
            }
            Self::Pgoutput => "(substr(data, 1, 1) IN ('I', 'U', 'D'))::int",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub struct Reader<'a> {
    pub name: &'a str,
    pub plugin: &'a str,
    pub options: Options<'a>,
    pub shape: Shape,
    /// `walgate.fast_paths`.
    pub fast_paths: bool,
}

impl<'a> Reader<'a> {
    pub const fn new(name: &'a str, plugin: &'a str, options: Options<'a>, shape: Shape) -> Self {
        Self { name, plugin, options, shape, fast_paths: true }
    }

    pub fn is_ours(&self) -> bool {
        self.plugin == "walgate"
    }

    /// wal2json is a package of its own, which a server may lack.
    pub fn is_installed(&self) -> bool {
        let folder = program("pg_config").arg("--pkglibdir").output().unwrap().stdout;
        let folder = String::from_utf8(folder).unwrap();
        self.plugin != "wal2json" || Path::new(folder.trim()).join("wal2json.so").exists()
    }
}

const TEXT: Options = &["proto_version=1", "publication_names=everything"];
const BINARY: Options = &["proto_version=1", "publication_names=everything", "binary=true"];

pub const FLOOR: Reader = Reader::new("floor", "bench_floor", &[], Shape::Nothing);
pub const TEST_DECODING: Reader = Reader::new("test_decoding", "test_decoding", &[], Shape::Text);
pub const WAL2JSON_1: Reader =
    Reader::new("wal2json-1", "wal2json", &["format-version=1"], Shape::Wal2json1);
pub const WAL2JSON_2: Reader =
    Reader::new("wal2json-2", "wal2json", &["format-version=2"], Shape::Wal2json2);
pub const PGOUTPUT: Reader = Reader::new("pgoutput", "pgoutput", TEXT, Shape::Pgoutput);
pub const PGOUTPUT_BINARY: Reader =
    Reader::new("pgoutput-binary", "pgoutput", BINARY, Shape::Pgoutput);

pub const OUR_TEXT: Reader = ours("walgate-text", TEST_DECODING);
pub const OUR_JSON: Reader = Reader::new("walgate-json", "walgate", &["format=json"], Shape::Json);
pub const OUR_WAL2JSON_2: Reader = ours("walgate-wal2json-2", WAL2JSON_2);
pub const OUR_PGOUTPUT: Reader = ours("walgate-pgoutput", PGOUTPUT);
pub const OUR_PGOUTPUT_BINARY: Reader = ours("walgate-pgoutput-binary", PGOUTPUT_BINARY);

const SIZE: &str = "message-size=64kB";
pub const PACKED_TEXT: Reader =
    Reader { name: "walgate-text-packed", options: &[SIZE], ..OUR_TEXT };
pub const PACKED_JSON: Reader =
    Reader { name: "walgate-json-packed", options: &["format=json", SIZE], ..OUR_JSON };
pub const PACKED_WAL2JSON_1: Reader = Reader {
    options: &["format-version=1", SIZE],
    ..ours("walgate-wal2json-1-packed", WAL2JSON_1)
};
pub const PACKED_WAL2JSON_2: Reader = Reader {
    options: &["format-version=2", SIZE],
    ..ours("walgate-wal2json-2-packed", WAL2JSON_2)
};

pub const PLAIN_JSON: Reader =
    Reader { name: "walgate-json-packed-plain", fast_paths: false, ..PACKED_JSON };

/// walgate in place of a peer: the peer's options choose the format.
const fn ours(name: &'static str, peer: Reader<'static>) -> Reader<'static> {
    Reader { name, plugin: "walgate", ..peer }
}

pub const READERS: &[Reader] = &[
    WAL2JSON_2,
    PACKED_JSON,
    PACKED_WAL2JSON_2,
    OUR_JSON,
    OUR_WAL2JSON_2,
    PLAIN_JSON,
    WAL2JSON_1,
    PACKED_WAL2JSON_1,
    TEST_DECODING,
    PACKED_TEXT,
    OUR_TEXT,
    PGOUTPUT,
    OUR_PGOUTPUT,
    PGOUTPUT_BINARY,
    OUR_PGOUTPUT_BINARY,
    FLOOR,
];
