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
    /// What follows the columns in a parcel of the mesh.
    pub shape: Vec<u8>,
}

impl Relation {
    /// `body` is what follows the message's kind and, in a streamed block, its xid.
    pub fn parse(body: &[u8]) -> Option<Self> {
        let mut body = Reader(body);
        let id = body.oid()?;
        let schema = body.string()?;
        let table = body.string()?;
        let identity = body.byte()?;
        let count = u16::from_be_bytes(body.array()?);
        let column = |_| {
            let _flags = body.byte()?;
            let name = body.string()?;
            let _type = body.array::<8>()?;
            Some(name)
        };
        let columns = (0..count).map(column).collect::<Option<_>>()?;
        Some(Self {
            id,
            schema,
            table,
            has_full_identity: identity == b'f',
            columns,
            shape: body.0.into(),
        })
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ColumnValue<'a> {
    Null,
    /// A TOASTed value that an update has left as it was.
    Unchanged,
    Text(&'a [u8]),
    Binary(&'a [u8]),
}

/// An Insert, Update or Delete message.
pub struct RowChange<'a> {
    pub relation: Oid,
    pub is_insert: bool,
    /// Only the key has values, unless `is_old_whole`.
    pub old: Option<Vec<ColumnValue<'a>>>,
    pub is_old_whole: bool,
    pub new: Option<Vec<ColumnValue<'a>>>,
}

impl<'a> RowChange<'a> {
    /// A new value that is unchanged is taken from the old row, if that has it.
    pub fn parse(kind: u8, body: &'a [u8]) -> Option<Self> {
        let mut body = Reader(body);
        let mut change = Self {
            relation: body.oid()?,
            is_insert: kind == b'I',
            old: None,
            is_old_whole: false,
            new: None,
        };
        while let Some(marker) = body.byte() {
            let count = u16::from_be_bytes(body.array()?).into();
            let mut fields = Vec::with_capacity(count);
            for _ in 0..count {
                fields.push(match body.byte()? {
                    b'n' => ColumnValue::Null,
                    b'u' => ColumnValue::Unchanged,
                    b't' => ColumnValue::Text(body.counted()?),
                    b'b' => ColumnValue::Binary(body.counted()?),
                    _ => return None,
                });
            }
            match marker {
                b'N' => change.new = Some(fields),
                b'K' | b'O' => (change.old, change.is_old_whole) = (Some(fields), marker == b'O'),
                _ => return None,
            }
        }
        for (old, new) in change.old.iter().flatten().zip(change.new.iter_mut().flatten()) {
            if *new == ColumnValue::Unchanged && *old != ColumnValue::Null {
                *new = *old;
            }
        }
        Some(change)
    }
}

/// The relations in the body of a Truncate message.
pub fn truncated_relations(body: &[u8]) -> impl Iterator<Item = Oid> {
    body.get(5..).unwrap_or_default().as_chunks().0.iter().map(|&id| Oid::from_be_bytes(id))
}

/// Makes a Relation message, or an Update or Delete with a whole old row, what it would be under
/// `REPLICA IDENTITY FULL`. `body` is as for [`Relation::parse`].
pub fn assume_full_identity(kind: u8, body: &mut [u8]) -> Option<()> {
    if kind != b'R' {
        return body.get_mut(4).filter(|marker| **marker == b'K').map(|marker| *marker = b'O');
    }
    let relation = Relation::parse(body)?;
    let identity = 4 + relation.schema.len() + 1 + relation.table.len() + 1;
    body[identity] = b'f';
    // Each column has its flags, its name, its type and its modifier. The flag says that it is in the key.
    let mut at = identity + 3;
    for name in relation.columns {
        body[at] |= 1;
        at += 1 + name.len() + 1 + 8;
    }
    Some(())
}
