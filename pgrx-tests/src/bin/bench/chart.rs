//! The chart: a row for each reader, and a panel of bars for each workload.

use crate::measure::{Series, series_of};
use crate::reader::Reader;

const LABELS: usize = 180;
const PANEL: usize = 135;
const LONGEST_BAR: f64 = 88.0;
const TOP: usize = 76;
const ROW: usize = 21;
/// Above each peer, so that it forms a group with the formats that replace it.
const GAP: usize = 10;

pub fn draw(readers: &[Reader], workloads: &[(&str, &[Series])]) -> String {
    let mut body = text(
        12,
        24,
        "font-size='15' font-weight='bold'",
        "Seconds for pg_recvlogical to drain each workload into a file",
    );
    body += &text(
        12,
        43,
        "fill='#57606a'",
        "Median of interleaved runs; shorter is better. Each panel has its own scale.",
    );
    for (panel, (name, _)) in workloads.iter().enumerate() {
        body += &text(LABELS + panel * PANEL, TOP - 4, "font-weight='bold'", name);
    }
    let mut y = TOP;
    for reader in readers {
        let (colour, gap) = if reader.is_ours() { ("#0b6bcb", 0) } else { ("#8c959f", GAP) };
        y += gap;
        body += &text(LABELS - 10, y + 12, "text-anchor='end'", reader.name);
        for (panel, (_, all)) in workloads.iter().enumerate() {
            let slowest = all.iter().map(|series| series.seconds().median()).fold(0.0, f64::max);
            let seconds = series_of(all, reader).unwrap().seconds().median();
            let (x, length) = (LABELS + panel * PANEL, (LONGEST_BAR * seconds / slowest) as usize);
            body +=
                &format!("<rect x='{x}' y='{y}' width='{length}' height='16' fill='{colour}'/>\n");
            body += &text(x + length + 4, y + 12, "font-size='11'", &format!("{seconds:.2}"));
        }
        y += ROW;
    }
    let (width, height) = (LABELS + workloads.len() * PANEL, y + GAP);
    format!(
        "<svg xmlns='http://www.w3.org/2000/svg' width='{width}' height='{height}' \
         viewBox='0 0 {width} {height}' font-family='sans-serif' font-size='12' fill='#1f2328'>\n\
         <rect width='{width}' height='{height}' fill='white'/>\n{body}</svg>\n"
    )
}

fn text(x: usize, y: usize, attributes: &str, words: &str) -> String {
    format!("<text x='{x}' y='{y}' {attributes}>{words}</text>\n")
}
