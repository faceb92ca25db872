//! The session time zone's offset from UTC, remembered between its transitions.

use pgrx::pg_sys;

/// Centuries of daylight saving. Beyond that the cache starts again.
const MAX_SPANS: usize = 1024;

/// Unix seconds, `from..until`, over which the offset is known to hold.
#[derive(Clone, Copy)]
struct Span {
    from: i64,
    until: i64,
    offset: i32,
}

#[derive(Default)]
pub struct Offsets {
    /// The server never frees a zone, so its address identifies it.
    zone: *mut pg_sys::pg_tz,
    /// Ordered by `until`.
    spans: Vec<Span>,
}

impl Offsets {
    /// Seconds east of UTC at a moment given in Unix seconds; `None` if the zone cannot tell.
    #[inline]
    pub fn at(&mut self, moment: i64) -> Option<i32> {
        // SAFETY: a backend has one thread.
        let zone = unsafe { pg_sys::session_timezone };
        let index = self.spans.partition_point(|span| span.until <= moment);
        match self.spans.get(index) {
            Some(span) if self.zone == zone && span.from <= moment => Some(span.offset),
            _ => self.learn(zone, moment),
        }
    }

    #[cold]
    fn learn(&mut self, zone: *mut pg_sys::pg_tz, moment: i64) -> Option<i32> {
        if self.zone != zone || self.spans.len() >= MAX_SPANS {
            self.zone = zone;
            self.spans.clear();
        }
        let span = self.span_from(moment)?;
        match (self.spans).binary_search_by_key(&span.until, |known| known.until) {
            Ok(index) => self.spans[index] = span,
            Err(index) => self.spans.insert(index, span),
        }
        Some(span.offset)
    }

    fn span_from(&self, moment: i64) -> Option<Span> {
        let mut fixed = 0;
        // SAFETY: the zone is the session's, and the other pointer is to a local.
        if unsafe { pg_sys::pg_get_timezone_offset(self.zone, &mut fixed) } {
            return Some(Span { from: i64::MIN, until: i64::MAX, offset: fixed as i32 });
        }
        // SAFETY: as above. The result is null or points to a static.
        let offset = unsafe { pg_sys::pg_localtime(&moment, self.zone).as_ref() }?.tm_gmtoff as i32;
        // At the very second of the last listed transition the server reports no further one,
        // even in a zone whose rules repeat.
        let until = (self.next_transition(moment))
            .or_else(|| self.next_transition(moment + 1))
            .unwrap_or(i64::MAX);
        Some(Span { from: moment, until, offset })
    }

    fn next_transition(&self, moment: i64) -> Option<i64> {
        let mut transition = 0;
        // SAFETY: the zone is the session's, and the other pointers are to locals.
        let outcome = unsafe {
            pg_sys::pg_next_dst_boundary(
                &moment,
                &mut 0,
                &mut 0,
                &mut transition,
                &mut 0,
                &mut 0,
                self.zone,
            )
        };
        match outcome {
            0 => None,
            1 => Some(transition),
            _ => Some(moment + 1),
        }
    }
}
