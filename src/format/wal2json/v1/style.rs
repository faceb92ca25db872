//! The white space of version 1, which is there only under `pretty-print`.

use walgate_core::buffer::Buffer;

/// The indentation of the transaction's members, of the entries of `change`, and of their members.
pub const TOP: usize = 1;
pub const ENTRY: usize = 2;
pub const MEMBER: usize = 3;

#[derive(Clone, Copy)]
pub struct Style {
    pub is_pretty: bool,
}

impl Style {
    #[inline]
    pub fn break_line(self, out: &mut Buffer) {
        if self.is_pretty {
            out.push(b'\n');
        }
    }

    #[inline]
    pub fn indent(self, out: &mut Buffer, depth: usize) {
        if self.is_pretty {
            out.fill(b'\t', depth);
        }
    }

    /// Writes `bracket` on a line of its own.
    #[inline]
    pub fn close(self, out: &mut Buffer, depth: usize, bracket: u8) {
        self.break_line(out);
        self.indent(out, depth);
        out.push(bracket);
    }

    /// Writes the key of an object's first member, on a new line.
    #[inline]
    pub fn first_key(self, out: &mut Buffer, depth: usize, key: &str) {
        self.break_line(out);
        self.indent(out, depth);
        out.push(b'"');
        out.extend(key.as_bytes());
        out.extend(b"\":");
        self.space(out);
    }

    pub fn next_key(self, out: &mut Buffer, depth: usize, key: &str) {
        out.push(b',');
        self.first_key(out, depth, key);
    }

    /// Writes the items of an array, on one line, and its `]`.
    #[inline]
    pub fn items<T>(
        self,
        out: &mut Buffer,
        items: impl Iterator<Item = T>,
        write: impl Fn(&mut Buffer, T),
    ) {
        for (index, item) in items.enumerate() {
            if index > 0 {
                out.push(b',');
                self.space(out);
            }
            write(out, item);
        }
        out.push(b']');
    }

    #[inline]
    fn space(self, out: &mut Buffer) {
        if self.is_pretty {
            out.push(b' ');
        }
    }
}
