//! Input text for each built-in type, with the edges of its range made likely.

use walgate_tests::{Rng, major};

use super::{one_in, pick};

pub type Generator = fn(&mut Rng) -> String;

/// One of the given texts.
macro_rules! any_of {
    ($($text:expr),+ $(,)?) => { |rng: &mut Rng| pick(rng, &[$($text),+]).to_string() };
}

/// Every built-in type that a column can have, by its name in SQL.
pub const BUILT_IN: &[(&str, Generator)] = &[
    ("bool", any_of!("t", "f")),
    ("int2", |rng| integer(rng, 16)),
    ("int4", |rng| integer(rng, 32)),
    ("int8", |rng| integer(rng, 64)),
    ("oid", |rng| (rng.u32(..) >> rng.u32(..32)).to_string()),
    ("float4", float4),
    ("float8", float8),
    ("numeric", numeric),
    ("numeric(12,2)", |rng| format!("{}.{}", integer(rng, 32), rng.u8(..100))),
    ("money", money),
    ("text", document),
    ("varchar", text),
    ("varchar(300)", text),
    ("char(12)", |rng| text(rng).chars().take(12).collect()),
    ("name", text),
    ("refcursor", text),
    ("\"char\"", any_of!("a", "", " ", "\"", "'", "\\", "\n", "\u{1}", "~")),
    ("bytea", bytea),
    ("bit(5)", |rng| format!("{:05b}", rng.u8(..32))),
    ("varbit", |rng| repeat(rng, 70, any_of!("0", "1")).concat()),
    ("uuid", |rng| format!("{:032x}", rng.u128(..) >> pick(rng, &[0, 0, 64, 127]))),
    ("date", date),
    ("time", time),
    ("timetz", |rng| time(rng) + *pick(rng, &["+00", "-08", "+05:30", "+15:59:59"])),
    ("timestamp", |rng| timestamp(rng, "")),
    ("timestamptz", |rng| timestamp(rng, "+00")),
    ("interval", interval),
    ("json", |rng| json(rng, 3)),
    ("jsonb", |rng| json(rng, 3)),
    ("jsonpath", any_of!("$", "$.a[*] ? (@ > 1.50)", "strict $.\"k\\\"'\".size()")),
    ("xml", any_of!("<a b=\"'\">é&amp;\n</a>", "text", "", "<!-- c --><x/>")),
    ("point", point),
    ("lseg", |rng| format!("[{},{}]", point(rng), point(rng))),
    ("box", |rng| format!("{},{}", point(rng), point(rng))),
    ("path", |rng| format!("[{},{},{}]", point(rng), point(rng), point(rng))),
    ("polygon", |rng| format!("({},{},{})", point(rng), point(rng), point(rng))),
    ("circle", |rng| format!("<{},{}>", point(rng), rng.f64())),
    ("line", |rng| format!("{{1,{},{}}}", rng.f64(), rng.f64())),
    ("inet", any_of!("192.0.2.1", "192.0.2.1/24", "2001:db8::1", "::ffff:192.0.2.1/120")),
    ("cidr", any_of!("192.0.2.0/24", "0.0.0.0/0", "2001:db8::/32")),
    ("macaddr", |rng| format!("{:012x}", rng.u64(..) >> 16)),
    ("macaddr8", |rng| format!("{:016x}", rng.u64(..))),
    ("tsvector", any_of!("", "a:1A fat:2,4C", "'it''s' 'b\\\\c' é")),
    ("tsquery", any_of!("a & !(b | c)", "fat:AB <2> 'it''s':*")),
    ("pg_lsn", |rng| format!("{:X}/{:X}", rng.u32(..), rng.u32(..))),
    ("tid", |rng| format!("({},{})", rng.u32(..), rng.u16(..))),
    ("xid", |rng| rng.u32(..).to_string()),
    ("xid8", |rng| rng.u64(..).to_string()),
    ("cid", |rng| rng.u32(..).to_string()),
    ("pg_snapshot", any_of!("10:20:10,14,15", "3:3:")),
    ("txid_snapshot", any_of!("10:20:10,14,15", "3:3:")),
    ("int2vector", |rng| repeat(rng, 4, |rng| integer(rng, 16)).join(" ")),
    ("oidvector", |rng| repeat(rng, 4, |rng| rng.u32(..).to_string()).join(" ")),
    ("aclitem", any_of!("postgres=arw/postgres", "=r/postgres")),
    ("regclass", any_of!("pg_class", "information_schema.tables")),
    ("regcollation", any_of!("\"C\"", "\"POSIX\"")),
    ("regconfig", any_of!("english", "simple")),
    ("regdictionary", any_of!("english_stem", "simple")),
    ("regnamespace", any_of!("public", "pg_catalog")),
    ("regoper", any_of!("||/", "|/")),
    ("regoperator", any_of!("+(int4,int4)", "-(none,int8)")),
    ("regproc", any_of!("now", "-")),
    ("regprocedure", any_of!("sum(int4)", "substr(text,int4)")),
    ("regrole", any_of!("postgres", "pg_monitor")),
    ("regtype", any_of!("int4", "\"char\"[]", "information_schema.sql_identifier")),
    ("int4range", integer_range),
    ("int8range", integer_range),
    ("numrange", any_of!("empty", "(,)", "[-1.50,1e20]", "(0.001,Infinity)")),
    ("daterange", date_range),
    ("tsrange", date_range),
    ("tstzrange", date_range),
    ("int4multirange", |rng| multirange(rng, integer_range)),
    ("int8multirange", |rng| multirange(rng, integer_range)),
    ("nummultirange", |rng| multirange(rng, integer_range)),
    ("datemultirange", |rng| multirange(rng, date_range)),
    ("tsmultirange", |rng| multirange(rng, date_range)),
    ("tstzmultirange", |rng| multirange(rng, date_range)),
];

/// Up to `most` texts.
fn repeat(rng: &mut Rng, most: usize, generate: impl Fn(&mut Rng) -> String) -> Vec<String> {
    (0..rng.usize(..=most)).map(|_| generate(rng)).collect()
}

/// Now and then one of `edges`.
fn edge(rng: &mut Rng, edges: &[&str]) -> Option<String> {
    one_in(rng, 6).then(|| pick(rng, edges).to_string())
}

fn integer(rng: &mut Rng, bits: u32) -> String {
    let (min, max) = (i64::MIN >> (64 - bits), i64::MAX >> (64 - bits));
    let number = match rng.u8(..8) {
        0 => *pick(rng, &[min, max, 0, -1]),
        1 => 10_i64.pow(rng.u32(..=max.ilog10())) - rng.i64(0..2),
        _ => rng.i64(min..=max) >> rng.u32(..bits),
    };
    number.to_string()
}

const NOT_FINITE: &[&str] = &["NaN", "Infinity", "-Infinity"];

/// Where the notation or the method of printing changes.
const FLOAT_EDGES: &[&str] = &[
    "0",
    "-0",
    "1",
    "0.1",
    "0.0001",
    "0.00009999999",
    "999999",
    "999999.94",
    "1e6",
    "16777216",
    "999999999999999",
    "999999999999999.9",
    "1e15",
    "9007199254740993",
    "1e23",
    "1e-45",
    "3.4028235e38",
];

fn float4(rng: &mut Rng) -> String {
    let any = f32::from_bits(rng.u32(..));
    float(rng, if any.is_finite() { format!("{any:e}") } else { "1".into() })
}

fn float8(rng: &mut Rng) -> String {
    let any = f64::from_bits(rng.u64(..));
    let any = edge(rng, &["5e-324", "1.7976931348623157e308"]).unwrap_or(format!("{any:e}"));
    float(rng, any)
}

fn float(rng: &mut Rng, any: String) -> String {
    match rng.u8(..12) {
        0 => pick(rng, NOT_FINITE).to_string(),
        1 | 2 => pick(rng, FLOAT_EDGES).to_string(),
        3..6 => any,
        6..9 => format!("{}e{}", integer(rng, 32), rng.i8(-12..8)),
        _ => format!("{}e{}", rng.f64() - 0.5, rng.i8(-5..18)),
    }
}

fn numeric(rng: &mut Rng) -> String {
    let digits = |rng: &mut Rng| {
        let most = *pick(rng, &[2, 5, 9, 70]);
        repeat(rng, most, any_of!("0", "0", "0000", "1", "5", "9", "37")).concat()
    };
    let edges = ["0", "0.000", "1e-63", "1e-64", "1e255", "1e256", "-1e400", "1e-300", "10000"];
    (edge(rng, &edges).or_else(|| edge(rng, NOT_FINITE)))
        .unwrap_or_else(|| format!("{}0{}.{}", pick(rng, &["", "-"]), digits(rng), digits(rng)))
}

fn money(rng: &mut Rng) -> String {
    edge(rng, &["-92233720368547758.08", "92233720368547758.07", "-0.01"])
        .unwrap_or_else(|| format!("{}.{:02}", integer(rng, 48), rng.u8(..100)))
}

/// Up to 300 characters, many of which some format must escape.
pub fn text(rng: &mut Rng) -> String {
    let piece = any_of!(
        "a",
        "word",
        " ",
        "a run of plain text to fill a block",
        "\"",
        "'",
        "\\",
        "\n",
        "\r",
        "\t",
        "\u{1}",
        "\u{8}",
        "\u{b}",
        "\u{c}",
        "\u{1f}",
        "\u{7f}",
        ",",
        ";",
        "{",
        "}",
        "(",
        ")",
        "[",
        "/",
        "%s",
        "é",
        "日本",
        "🐘",
        "\u{2028}",
        "\\u0041",
    );
    edge(rng, &["", "NULL", "null", " ", "1", "true"])
        .unwrap_or_else(|| repeat(rng, 8, piece).concat())
}

/// Now and then large enough to be compressed, or moved out of line, or both.
fn document(rng: &mut Rng) -> String {
    let noise = |rng: &mut Rng| (0..2600).map(|_| rng.alphanumeric()).collect::<String>();
    match rng.u8(..24) {
        0 => (text(rng) + "padding").repeat(400),
        1 | 2 => noise(rng) + &text(rng),
        3 => noise(rng).repeat(3),
        _ => text(rng),
    }
}

fn bytea(rng: &mut Rng) -> String {
    let most = if one_in(rng, 16) { 5000 } else { 40 };
    format!("\\x{}", repeat(rng, most, |rng| format!("{:02x}", rng.u8(..))).concat())
}

/// A day, and the era that ends the value.
fn day(rng: &mut Rng, last_year: u32) -> (String, &'static str) {
    let (year, era) = match rng.u8(..8) {
        0 => (rng.u32(1..4713), " BC"),
        1 => (rng.u32(1..=last_year), ""),
        2 => (rng.u32(1..2500), ""),
        _ => (rng.u32(1880..2100), ""),
    };
    let month = rng.usize(1..=12);
    let day = rng.u8(1..=[31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31][month - 1]);
    (format!("{year:04}-{month:02}-{day:02}"), era)
}

fn date(rng: &mut Rng) -> String {
    let edges = [
        "infinity",
        "-infinity",
        "4714-11-24 BC",
        "5874897-12-31",
        "0001-01-01",
        "0001-12-31 BC",
        "0001-02-29 BC",
        "2000-02-29",
        "2024-02-29",
        "1900-03-01",
        "9999-12-31",
        "10000-01-01",
    ];
    let (day, era) = day(rng, 5_874_897);
    edge(rng, &edges).unwrap_or(day + era)
}

fn within_hour(rng: &mut Rng) -> String {
    let unit = 10_u32.pow(rng.u32(..=6));
    format!("{:02}:{:02}.{:06}", rng.u8(..60), rng.u8(..60), rng.u32(..1_000_000) / unit * unit)
}

fn time(rng: &mut Rng) -> String {
    edge(rng, &["00:00:00", "24:00:00", "23:59:59.999999", "00:00:00.000001"])
        .unwrap_or_else(|| format!("{:02}:{}", rng.u8(..24), within_hour(rng)))
}

fn timestamp(rng: &mut Rng, zone: &str) -> String {
    let edges = [
        "infinity",
        "-infinity",
        "4714-11-24 00:00:00+00 BC",
        "294276-12-31 23:59:59.999999+00",
        "0001-01-01 00:00:00+00",
        "1999-12-31 23:59:59.999999+00",
        "2000-01-01 00:00:00+00",
        "2024-03-10 06:59:59.999999+00",
        "2024-03-10 07:00:00+00",
    ];
    let (day, era) = day(rng, 294_275);
    edge(rng, &edges).unwrap_or_else(|| format!("{day} {}{zone}{era}", time(rng)))
}

fn interval(rng: &mut Rng) -> String {
    let extremes: &[&str] = match major() {
        14 => &["0"],
        15 | 16 => &["0", "9223372036854775807 us", "-9223372036854775807 us"],
        _ => &["0", "9223372036854775807 us", "infinity", "-infinity"],
    };
    let count = |rng: &mut Rng| match rng.u8(..6) {
        0 | 1 => 0,
        2 => *pick(rng, &[1, -1, 12, -12, 13]),
        _ => rng.i32(-i32::MAX..i32::MAX) >> rng.u32(..32),
    };
    let (months, days, hours) = (count(rng), count(rng), count(rng));
    let rest = if one_in(rng, 3) { "00:00".into() } else { within_hour(rng) };
    let sign = pick(rng, &['+', '-']);
    edge(rng, extremes)
        .unwrap_or(format!("{months:+} mons {days:+} days {sign}{}:{rest}", hours.unsigned_abs()))
}

/// On one line, and with strings spelled as the server spells them.
fn json(rng: &mut Rng, depth: u32) -> String {
    let string = |rng: &mut Rng| serde_json::to_string(&text(rng)).unwrap();
    let comma = *pick(rng, &[",", ", ", " ,\t"]);
    // A jsonb container stores every 32nd offset in another way.
    let most = if depth == 1 && one_in(rng, 8) { 80 } else { 4 };
    match rng.u8(..if depth == 0 { 4 } else { 8 }) {
        0 => pick(rng, &["null", "true", "false"]).to_string(),
        1 => format!("{}{}", integer(rng, 64), pick(rng, &["", "", ".50", "e-7", "E+30"])),
        2 | 3 => string(rng),
        4 | 5 => format!("[{}]", repeat(rng, most, |rng| json(rng, depth - 1)).join(comma)),
        _ => {
            let member = |rng: &mut Rng| format!("{}:{}", string(rng), json(rng, depth - 1));
            format!("{{{}}}", repeat(rng, most, member).join(comma))
        }
    }
}

fn point(rng: &mut Rng) -> String {
    format!("({},{})", rng.f64() * 200.0 - 100.0, rng.i16(..))
}

fn integer_range(rng: &mut Rng) -> String {
    edge(rng, &["empty", "(,)", "(,5]"]).unwrap_or(format!("[{},{}]", rng.i16(..0), rng.i16(0..)))
}

fn date_range(rng: &mut Rng) -> String {
    edge(rng, &["empty", "[-infinity,infinity]", "[\"0044-03-15 BC\",)"])
        .unwrap_or(format!("[{}-02-03 04:05:06.7+00,2100-01-01)", rng.u16(1900..2100)))
}

fn multirange(rng: &mut Rng, range: Generator) -> String {
    format!("{{{}}}", repeat(rng, 3, range).join(","))
}
