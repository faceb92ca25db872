//! Reading the messages of PostgreSQL's logical replication protocol, as `proto.c` writes them.
//!
//! Every length is checked, and `None` stands for a message that is not well formed.

use crate::model::Oid;

/// What is left of a message.
pub struct Reader<'a>(pub &'a [u8]);

impl<'a> Reader<'a> {
    pub fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        self.0.split_off(..N)?.try_into().ok()
    }

    pub fn byte(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    pub fn oid(&mut self) -> Option<Oid> {
        self.array().map(Oid::from_be_bytes)
    }

    /// Bytes that follow their length.
    pub fn counted(&mut self) -> Option<&'a [u8]> {
        let length = u32::from_be_bytes(self.array()?);
        self.0.split_off(..length as usize)
    }

    fn string(&mut self) -> Option<Vec<u8>> {
        let text = self.0.split_off(..memchr::memchr(0, self.0)?)?;
        self.byte().map(|_| text.into())
    }
}

/// A Relation message. It says what the tuples of later messages with its `id` hold.
pub struct Relation {
    pub id: Oid,
    pub schema: Vec<u8>,
    pub table: Vec<u8>,
    pub has_full_identity: bool,
    pub columns: Vec<Vec<u8>>,
}

impl Relation {
    /// `body` is what follows the message's kind and, in a streamed block, its xid.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let mut body = Reader(body);
        let (id, schema, table) = (body.oid()?, body.string()?, body.string()?);
        let (identity, count) = (body.byte()?, u16::from_be_bytes(body.array()?));
        let column = |_| {
            let (_flags, name, _type) = (body.byte()?, body.string()?, body.array::<8>()?);
            Some(name)
        };
        let columns = (0..count).map(column).collect::<Option<_>>()?;
        Some(Self { id, schema, table, has_full_identity: identity == b'f', columns })
    }
}
