//! Dates, times and intervals, in the ISO and `postgres` styles.

use super::digits::{four, two, write_fraction};
use crate::buffer::Buffer;
use crate::pg::settings::Settings;
use crate::pg::value::Interval;
use crate::pg::zone;

const SECOND: i64 = 1_000_000;
const HOUR: i64 = 3600 * SECOND;
const DAY: i64 = 24 * HOUR;
/// The server's epoch, 2000-01-01, in Unix seconds.
const EPOCH: i64 = 946_684_800;

pub(super) fn write_date(out: &mut Buffer, days: i32) {
    match days {
        i32::MIN => out.extend(b"-infinity"),
        i32::MAX => out.extend(b"infinity"),
        _ => {
            let era = write_day(out, days.into());
            era.write(out);
        }
    }
}

pub(super) fn write_time(out: &mut Buffer, microseconds: i64) {
    out.extend(&two((microseconds / HOUR) as u32));
    write_within_hour(out, (microseconds % HOUR) as u32);
}

/// Writes a date, `separator`, a time and `zone`.
#[inline]
pub(super) fn write_timestamp(out: &mut Buffer, microseconds: i64, separator: u8, zone: &[u8]) {
    match microseconds {
        i64::MIN => out.extend(b"-infinity"),
        i64::MAX => out.extend(b"infinity"),
        _ => {
            let era = write_day(out, microseconds.div_euclid(DAY));
            out.push(separator);
            write_time(out, microseconds.rem_euclid(DAY));
            out.extend(zone);
            era.write(out);
        }
    }
}

pub(super) fn write_timestamptz(out: &mut Buffer, utc: i64, settings: Settings) -> Option<()> {
    let offset = if settings == Settings::Session && utc != i64::MIN && utc != i64::MAX {
        zone::session_offset(utc.div_euclid(SECOND) + EPOCH)?
    } else {
        0
    };
    if offset == 0 {
        write_timestamp(out, utc, b' ', b"+00");
        return Some(());
    }
    let seconds = Some(offset.unsigned_abs()).filter(|&seconds| seconds < 100 * 3600)?;
    let sign = if offset < 0 { b'-' } else { b'+' };
    let [[h, hh], [m, mm], [s, ss]] = [seconds / 3600, seconds / 60 % 60, seconds % 60].map(two);
    let len = match (seconds % 3600, seconds % 60) {
        (0, _) => 3,
        (_, 0) => 6,
        _ => 9,
    };
    let local = utc.checked_add(i64::from(offset) * SECOND)?;
    write_timestamp(out, local, b' ', &[sign, h, hh, b':', m, mm, b':', s, ss][..len]);
    Some(())
}

pub(super) fn write_interval(out: &mut Buffer, interval: Interval) -> Option<()> {
    let Interval { microseconds, days, months } = interval;
    // Majors differ at the extremes: 14 cannot print them, and 17 made two of them infinite.
    let hours = i32::try_from(microseconds / HOUR).ok()?.unsigned_abs();
    // The last part written, which decides how the next one is introduced.
    let mut previous = 0;
    let introduce = |out: &mut Buffer, previous: i32, is_negative: bool| {
        if previous != 0 {
            out.push(b' ');
        }
        if is_negative {
            out.push(b'-');
        } else if previous < 0 {
            out.push(b'+');
        }
    };
    for (count, unit) in [(months / 12, " year"), (months % 12, " mon"), (days, " day")] {
        if count != 0 {
            introduce(out, previous, count < 0);
            out.integer(count.unsigned_abs());
            out.extend(unit.as_bytes());
            if count != 1 {
                out.push(b's');
            }
            previous = count;
        }
    }
    if microseconds != 0 || previous == 0 {
        introduce(out, previous, microseconds < 0);
        if hours < 100 {
            out.extend(&two(hours));
        } else {
            out.integer(hours);
        }
        write_within_hour(out, (microseconds % HOUR).unsigned_abs() as u32);
    }
    Some(())
}

#[inline]
fn write_within_hour(out: &mut Buffer, microseconds: u32) {
    let seconds = microseconds / SECOND as u32;
    let [m, mm, s, ss] = four(seconds / 60 * 100 + seconds % 60);
    out.extend(&[b':', m, mm, b':', s, ss]);
    write_fraction(out, microseconds % SECOND as u32);
}

/// Follows everything else in a value.
#[must_use]
struct Era {
    is_bc: bool,
}

impl Era {
    #[inline]
    fn write(self, out: &mut Buffer) {
        if self.is_bc {
            out.extend(b" BC");
        }
    }
}

#[inline]
fn write_day(out: &mut Buffer, days: i64) -> Era {
    let (year, month, day) = gregorian(days);
    // The year before 1 is 1 BC.
    let number = (if year > 0 { year } else { 1 - year }) as u32;
    if number < 10_000 {
        out.extend(&four(number));
    } else {
        out.integer(number);
    }
    let [m, mm, d, dd] = four(month * 100 + day);
    out.extend(&[b'-', m, mm, b'-', d, dd]);
    Era { is_bc: year <= 0 }
}

/// The year, month and day that lie `days` after 2000-01-01.
///
/// Counting from 1 March of the year -4800 keeps every date of the server positive, and puts
/// leap days at the end of their year, century and 400-year cycle.
#[inline]
fn gregorian(days: i64) -> (i64, u32, u32) {
    const CYCLE_DAYS: u64 = 146_097;
    const FOUR_YEARS_DAYS: u32 = 1461;
    const START_TO_EPOCH: i64 = 17 * CYCLE_DAYS as i64 - 60;
    let quarters = ((days + START_TO_EPOCH) as u64).wrapping_mul(4) | 3;
    let century = quarters / CYCLE_DAYS;
    let quarters = (quarters % CYCLE_DAYS) as u32 | 3;
    let year = (century * 100) as i64 + i64::from(quarters / FOUR_YEARS_DAYS) - 4800;
    // From March on, every five months have 153 days.
    let fifths = quarters % FOUR_YEARS_DAYS / 4 * 5 + 2;
    let (month, day) = (fifths / 153 + 3, fifths % 153 / 5 + 1);
    if month > 12 { (year + 1, month - 12, day) } else { (year, month, day) }
}
