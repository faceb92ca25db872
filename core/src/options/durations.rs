//! Durations that PostgreSQL reads in another way than people mean them.

/// A bare number from here on is far more likely a Unix time than a delay of over 31 years.
const SMALLEST_UNIX_TIME: f64 = 1e9;

/// What to write instead, if `text`, which PostgreSQL takes as an interval, is such a duration.
pub fn misreading(text: &str) -> Option<&'static str> {
    let text = text.trim_ascii().to_ascii_lowercase();
    let joins_digits = |mark: u8| {
        let joins = |&[a, b, c]: &[u8; 3]| a.is_ascii_digit() && b == mark && c.is_ascii_digit();
        text.as_bytes().array_windows().any(joins)
    };
    if text.starts_with('p') {
        // The server takes P30 for 30 years. ISO 8601's forms with no unit letters are longer.
        let is_cut_short =
            text.ends_with(|c: char| c.is_ascii_digit()) && text.len() < "pt040506".len();
        (is_cut_short && !text.contains(':')).then_some("Give each number its unit, such as PT30M.")
    } else if let Ok(seconds) = text.parse::<f64>() {
        let is_time_of_day = matches!(text.as_bytes(), [b'0', b'0'..=b'9', b'0'..=b'9', ..]);
        let is_date = text.len() == "20270115".len() && (2e7..2.2e7).contains(&seconds);
        (is_time_of_day || is_date || seconds >= SMALLEST_UNIX_TIME).then_some(
            "A bare number counts seconds. Give a duration with its unit, or give delay-until a \
             date and time such as 2027-01-15 09:00+01.",
        )
    } else if joins_digits(b',') {
        Some("Write a number with a decimal point and no comma, such as 1.5h.")
    } else if joins_digits(b'-') {
        Some("Give one duration with its units, such as 2 hours or 1 year 2 months.")
    } else {
        has_number_without_unit(&text)
            .then_some("Give each number its own unit, such as 1h 30min, or write 01:30:00.")
    }
}

fn has_number_without_unit(text: &str) -> bool {
    let is_numeric = |c: &u8| c.is_ascii_digit() || b".:".contains(c);
    let class = |c: &u8| (is_numeric(c), c.is_ascii_alphabetic());
    let runs = text.as_bytes().chunk_by(|a, b| class(a) == class(b));
    let tokens: Vec<_> = runs.filter(|run| run.iter().any(u8::is_ascii_alphanumeric)).collect();
    let is_clock = |token: &[u8]| token[0] != b':' && token.contains(&b':');
    let lacks_unit = |(at, &token): (usize, &&[u8])| match tokens.get(at + 1) {
        _ if !is_numeric(&token[0]) => false,
        // The server reads hours and minutes whatever unit follows them.
        next if is_clock(token) => next.is_some_and(|next| b"dmswy".contains(&next[0])),
        // In the SQL standard's form, a number before a time of day counts days.
        next => next.is_none_or(|next| is_numeric(&next[0]) && !is_clock(next)),
    };
    tokens.iter().enumerate().any(lacks_unit)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_duration_with_another_common_meaning_is_doubted() {
        let clear = "1h:30m|PT1:30|300|0|0.5|05|+5400|1h30m|1.5 h|1h, 30m|1:30|1:30h|1 02:00|@ 1 day 02:00:00|\
                     2 hrs. 5 min.|1 day -1 hour|P0001-02-03|PT1H30M|999999999";
        for text in clear.split('|') {
            assert_eq!(misreading(text), None, "{text}");
        }
        let doubtful = "PT30|P30|20270115|1h30|1H 30 |2 min 30.5|1 day 12|1,5h|1,000 s|1-2|1 -2 hours|1:30 min|0900|\
                        1798000000|1798000000.5";
        for text in doubtful.split('|') {
            assert!(misreading(text).is_some(), "{text}");
        }
    }
}
