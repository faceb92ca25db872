//! The message that `message-size` fills with records, which has a newline between each two.

use walgate_core::model::Lsn;

/// A larger one would gain nothing, and is as a rule cut short by a flush.
const LARGEST: usize = 4 << 20;

#[derive(Default)]
pub struct Packed {
    /// Room for the header, and then the records. Empty while there is none.
    pub bytes: Vec<u8>,
    /// The furthest position of its records. A client that has written them all may acknowledge that.
    pub position: Lsn,
    pub records: usize,
}

impl Packed {
    pub const fn new() -> Self {
        Self { bytes: Vec::new(), position: Lsn(0), records: 0 }
    }

    /// Adds a record that comes after `header` bytes of room, unless the records would then pass `size`.
    #[inline]
    pub fn add(&mut self, lsn: Lsn, message: &[u8], header: usize, size: usize) -> bool {
        let is_first = self.bytes.is_empty();
        let added = if is_first { message } else { &message[header - 1..] };
        if self.bytes.len() + added.len() > header + size.min(LARGEST) {
            return false;
        }
        let end = self.bytes.len();
        self.bytes.extend_from_slice(added);
        self.bytes[end] = b'\n';
        self.position = self.position.max(lsn);
        self.records += 1;
        true
    }

    pub fn clear(&mut self) {
        self.bytes.clear();
        (self.position, self.records) = (Lsn(0), 0);
    }
}
