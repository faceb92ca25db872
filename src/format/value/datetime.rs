//! Dates, times and intervals, in the ISO and `postgres` styles.

use std::cell::RefCell;

use walgate_core::buffer::Buffer;
use walgate_core::spelling::digits::{fraction, two};

use crate::pg::datum::data::Interval;
use crate::pg::datum::zone::Offsets;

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
    out.extend_with(|text: &mut [u8; 16]| spell_time(text, microseconds as u64));
}

/// Writes a date, `separator`, a time and `zone`.
// Inlined so that a constant zone is not copied by a call.
#[inline(always)]
pub(super) fn write_timestamp(out: &mut Buffer, microseconds: i64, separator: u8, zone: &[u8]) {
    match microseconds {
        i64::MIN => out.extend(b"-infinity"),
        i64::MAX => out.extend(b"infinity"),
        _ => {
            let era = write_day_and_time(out, microseconds, separator);
            out.extend(zone);
            era.write(out);
        }
    }
}

fn write_day_and_time(out: &mut Buffer, microseconds: i64, separator: u8) -> Era {
    let era = write_day(out, microseconds.div_euclid(DAY));
    out.extend_with(|text: &mut [u8; 17]| {
        text[0] = separator;
        1 + spell_time(&mut text[1..], microseconds.rem_euclid(DAY) as u64)
    });
    era
}

/// In the session's time zone if its `offsets` are given, and otherwise in UTC.
pub(super) fn write_timestamptz(
    out: &mut Buffer,
    utc: i64,
    offsets: Option<&RefCell<Offsets>>,
) -> Option<()> {
    let offset = match offsets.filter(|_| utc != i64::MIN && utc != i64::MAX) {
        Some(offsets) => offsets.borrow_mut().at(utc.div_euclid(SECOND) + EPOCH)?,
        None => 0,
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
        if hours >= 100 {
            out.integer(hours / 100);
        }
        write_time(out, (microseconds % (100 * HOUR)).abs());
    }
    Some(())
}

/// Spells a time of under 100 hours into at least 16 bytes, and returns its length.
#[inline(always)]
fn spell_time(text: &mut [u8], microseconds: u64) -> usize {
    let seconds = (microseconds / SECOND as u64) as u32;
    let (fraction, len) = fraction((microseconds % SECOND as u64) as u32);
    let (hours, minutes) = (seconds / 3600, seconds / 60);
    text[..8].copy_from_slice(b"00:00:00");
    text[..2].copy_from_slice(&two(hours));
    text[3..5].copy_from_slice(&two(minutes - hours * 60));
    text[6..8].copy_from_slice(&two(seconds - minutes * 60));
    text[8..16].copy_from_slice(&fraction);
    8 + len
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

#[inline(always)]
fn write_day(out: &mut Buffer, days: i64) -> Era {
    let (year, month_and_day) = gregorian(days);
    // The year before 1 is 1 BC.
    let mut number = (if year > 0 { year } else { 1 - year }) as u32;
    if number >= 10_000 {
        out.integer(number / 10_000);
        number %= 10_000;
    }
    out.extend_with(|text: &mut [u8; 10]| {
        text[..2].copy_from_slice(&two(number / 100));
        text[2..4].copy_from_slice(&two(number % 100));
        text[4..].copy_from_slice(month_and_day);
        text.len()
    });
    Era { is_bc: year <= 0 }
}

/// `-MM-DD` for each day of a year that starts on 1 March.
static MONTHS_AND_DAYS: [[u8; 6]; 366] = {
    let mut texts = [[0; 6]; 366];
    let mut index = 0;
    while index < texts.len() {
        // From March on, every five months have 153 days.
        let fifths = index * 5 + 2;
        let (month, day) = (((fifths / 153 + 2) % 12 + 1) as u8, (fifths % 153 / 5 + 1) as u8);
        texts[index] =
            [b'-', b'0' + month / 10, b'0' + month % 10, b'-', b'0' + day / 10, b'0' + day % 10];
        index += 1;
    }
    texts
};

/// The year and the `-MM-DD` that lie `days` after 2000-01-01.
///
/// Counting from 1 March of the year -4800 keeps every date of the server positive, and puts
/// leap days at the end of their year, century and 400-year cycle.
#[inline]
fn gregorian(days: i64) -> (i64, &'static [u8; 6]) {
    const MARCH_TO_JANUARY: u32 = 306;
    const CYCLE_DAYS: u64 = 146_097;
    const FOUR_YEARS_DAYS: u32 = 1461;
    const START_TO_EPOCH: i64 = 17 * CYCLE_DAYS as i64 - 60;
    let quarters = ((days + START_TO_EPOCH) as u64).wrapping_mul(4) | 3;
    let century = quarters / CYCLE_DAYS;
    let quarters = (quarters % CYCLE_DAYS) as u32 | 3;
    let year = (century * 100) as i64 + i64::from(quarters / FOUR_YEARS_DAYS) - 4800;
    let day = quarters % FOUR_YEARS_DAYS / 4;
    (year + i64::from(day >= MARCH_TO_JANUARY), &MONTHS_AND_DAYS[day as usize])
}
