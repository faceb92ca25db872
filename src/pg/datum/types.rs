//! What is needed to write values of a type, looked up once per stream.
//!
//! Finding a composite's fields locks its table, and finding an output function can load a library.
//! Both wait for the first value that needs them, as they do in the server's own plugins.

use std::cell::{OnceCell, RefCell, UnsafeCell};
use std::rc::Rc;

use pgrx::pg_sys;
use rustc_hash::{FxHashMap, FxHashSet};

use super::zone::Offsets;
use crate::pg::backend::memory::{MemoryContext, check_stack_depth};
use crate::pg::backend::socket;
use crate::pg::backend::strings::name_bytes;
use crate::pg::catalog::Catalog;

/// How a type's values are stored. A domain has the kind of its base type.
#[repr(u8)]
pub enum Kind {
    Bool,
    Int2,
    Int4,
    Int8,
    Oid,
    Float4,
    Float8,
    Numeric,
    Money,
    /// `text`, `varchar`, `char(n)` and any type that borrows their output function.
    Text,
    /// The one-byte `"char"`.
    Char,
    Bytea,
    /// `bit` and `varbit`.
    Bit,
    Uuid,
    Inet,
    Date,
    Time,
    Timestamp,
    TimestampTz(RefCell<Offsets>),
    Interval,
    Xml,
    Json,
    Jsonb,
    Enum(Labels),
    Array(Rc<Type>),
    Composite(OnceCell<RowType>),
    Range(Rc<Type>),
    Other,
}

impl Kind {
    /// Whether `to_json` writes the type's finite values as numbers.
    #[inline]
    pub fn is_number(&self) -> bool {
        matches!(
            self,
            Self::Int2 | Self::Int4 | Self::Int8 | Self::Float4 | Self::Float8 | Self::Numeric
        )
    }
}

/// The labels of an enum that have been seen so far, by their oid.
#[derive(Default)]
pub struct Labels(pub(super) RefCell<FxHashMap<u32, Rc<[u8]>>>);

pub struct RowType {
    pub(super) descriptor: pg_sys::TupleDesc,
    /// One for each attribute of the descriptor; `None` for a dropped one.
    pub(super) fields: Vec<Option<CompositeField>>,
}

pub struct CompositeField {
    pub name: Box<[u8]>,
    pub ty: Rc<Type>,
}

pub struct Type {
    pub(in crate::pg) oid: u32,
    pub(super) kind: Kind,
    /// Whether a stored form that the server keeps to itself may be read directly.
    pub(super) reads_private_forms: bool,
    /// `typlen`: -1 for a varlena.
    pub(in crate::pg) length: i16,
    pub(super) by_value: bool,
    pub(super) alignment: u8,
    delimiter: u8,
    /// Whether the text depends on `search_path` or `lc_monetary`.
    pub(super) reads_path_or_locale: bool,
    base: pg_sys::Oid,
    output_function: pg_sys::Oid,
    output: OnceCell<UnsafeCell<pg_sys::FmgrInfo>>,
    shared: Rc<Shared>,
}

/// What the types of one cache have in common.
struct Shared {
    /// Holds the output functions' state and the row types' descriptors.
    memory: MemoryContext,
    /// The relations whose columns a composite type has.
    relations: RefCell<FxHashSet<u32>>,
    reads_private_forms: bool,
}

impl Type {
    /// The declared type: a domain's own oid.
    #[inline]
    pub fn oid(&self) -> u32 {
        self.oid
    }

    #[inline]
    pub fn kind(&self) -> &Kind {
        &self.kind
    }

    #[inline]
    pub fn is_domain(&self) -> bool {
        self.base.to_u32() != self.oid
    }

    /// What separates values of this type in the text of an array.
    pub fn delimiter(&self) -> u8 {
        self.delimiter
    }

    pub(super) fn output(&self, _: Catalog) -> *mut pg_sys::FmgrInfo {
        let look_up = || {
            let mut output = pg_sys::FmgrInfo::default();
            // SAFETY: the context outlives `output`.
            unsafe {
                pg_sys::fmgr_info_cxt(
                    self.output_function,
                    &mut output,
                    self.shared.memory.as_ptr(),
                );
            }
            UnsafeCell::new(output)
        };
        self.output.get_or_init(look_up).get()
    }

    /// For a type of kind `Composite`.
    #[cold]
    pub(super) fn load_row_type(&self, catalog: Catalog) -> RowType {
        socket::flush();
        let mut types = Types { by_oid: FxHashMap::default(), shared: Rc::clone(&self.shared) };
        // SAFETY: the base type is a composite. The copy lives in the context that the type holds,
        // and has `natts` attributes with terminated names.
        unsafe {
            let relation = pg_sys::get_typ_typrelid(self.base).to_u32();
            self.shared.relations.borrow_mut().insert(relation);
            let copy = || pg_sys::lookup_rowtype_tupdesc_copy(self.base, -1);
            let descriptor = self.shared.memory.run(copy);
            let fields = pgrx::PgTupleDesc::from_pg_unchecked(descriptor)
                .iter()
                .map(|attribute| {
                    (!attribute.attisdropped).then(|| CompositeField {
                        name: name_bytes(&attribute.attname).into(),
                        ty: types.get(catalog, attribute.atttypid.to_u32()),
                    })
                })
                .collect();
            RowType { descriptor, fields }
        }
    }
}

/// A cache of types. It is valid until a type, a schema, an enum label or a relation that it
/// `depends_on` changes; its owner then replaces it whole.
pub struct Types {
    by_oid: FxHashMap<u32, Rc<Type>>,
    shared: Rc<Shared>,
}

impl Types {
    /// `reads_private_forms` is `walgate.fast_paths`.
    pub fn new(reads_private_forms: bool) -> Self {
        let memory = MemoryContext::new(c"walgate types");
        let shared = Rc::new(Shared { memory, relations: RefCell::default(), reads_private_forms });
        Self { by_oid: FxHashMap::default(), shared }
    }

    pub fn clear(&mut self) {
        *self = Self::new(self.shared.reads_private_forms);
    }

    pub fn get(&mut self, _: Catalog, oid: u32) -> Rc<Type> {
        self.look_up(oid)
    }

    /// Only under [`Self::get`], whose caller has a transaction.
    fn look_up(&mut self, oid: u32) -> Rc<Type> {
        if let Some(ty) = self.by_oid.get(&oid) {
            return Rc::clone(ty);
        }
        let ty = Rc::new(self.load(oid.into()));
        self.by_oid.insert(oid, Rc::clone(&ty));
        ty
    }

    /// Whether a cached composite type has this relation's columns.
    pub fn depends_on(&self, relid: u32) -> bool {
        self.shared.relations.borrow().contains(&relid)
    }

    fn load(&mut self, oid: pg_sys::Oid) -> Type {
        check_stack_depth();
        let mut length = 0;
        let mut by_value = false;
        let mut alignment = 0;
        let mut delimiter = 0;
        let mut parameter = pg_sys::InvalidOid;
        let mut function = pg_sys::InvalidOid;
        // SAFETY: the pointers are to locals. An unknown oid raises an error. A domain has its base
        // type's layout and output function.
        let base = unsafe {
            pg_sys::get_type_io_data(
                oid,
                pg_sys::IOFuncSelector::IOFunc_output,
                &mut length,
                &mut by_value,
                &mut alignment,
                &mut delimiter,
                &mut parameter,
                &mut function,
            );
            pg_sys::getBaseType(oid)
        };
        let kind = self.kind(base, function.to_u32(), length);
        let reads_path_or_locale = match &kind {
            Kind::Array(inner) | Kind::Range(inner) => inner.reads_path_or_locale,
            // A composite's fields are not known yet.
            Kind::Money | Kind::Composite(_) => true,
            Kind::Other => self.scalar_reads_path_or_locale(base, function.to_u32()),
            _ => false,
        };
        Type {
            oid: oid.to_u32(),
            reads_private_forms: self.shared.reads_private_forms,
            kind,
            length,
            by_value,
            alignment: match alignment as u8 {
                b'c' => 1,
                b's' => 2,
                b'i' => 4,
                _ => pg_sys::ALIGNOF_DOUBLE as u8,
            },
            delimiter: delimiter as u8,
            reads_path_or_locale,
            base,
            output_function: function,
            output: OnceCell::new(),
            shared: Rc::clone(&self.shared),
        }
    }

    fn kind(&mut self, base: pg_sys::Oid, output_function: u32, length: i16) -> Kind {
        match base {
            pg_sys::BOOLOID => Kind::Bool,
            pg_sys::INT2OID => Kind::Int2,
            pg_sys::INT4OID => Kind::Int4,
            pg_sys::INT8OID => Kind::Int8,
            pg_sys::OIDOID => Kind::Oid,
            pg_sys::FLOAT4OID => Kind::Float4,
            pg_sys::FLOAT8OID => Kind::Float8,
            pg_sys::NUMERICOID => Kind::Numeric,
            pg_sys::MONEYOID => Kind::Money,
            pg_sys::CHAROID => Kind::Char,
            pg_sys::BYTEAOID => Kind::Bytea,
            pg_sys::BITOID | pg_sys::VARBITOID => Kind::Bit,
            pg_sys::UUIDOID => Kind::Uuid,
            pg_sys::INETOID => Kind::Inet,
            pg_sys::DATEOID => Kind::Date,
            pg_sys::TIMEOID => Kind::Time,
            pg_sys::TIMESTAMPOID => Kind::Timestamp,
            pg_sys::TIMESTAMPTZOID => Kind::TimestampTz(RefCell::default()),
            pg_sys::INTERVALOID => Kind::Interval,
            pg_sys::XMLOID => Kind::Xml,
            pg_sys::JSONOID => Kind::Json,
            pg_sys::JSONBOID => Kind::Jsonb,
            _ => match output_function {
                pg_sys::F_TEXTOUT | pg_sys::F_VARCHAROUT | pg_sys::F_BPCHAROUT if length == -1 => {
                    Kind::Text
                }
                pg_sys::F_ENUM_OUT => Kind::Enum(Labels::default()),
                // int2vector and oidvector are stored as arrays, but have a text of their own.
                pg_sys::F_ARRAY_OUT => {
                    // SAFETY: a catalog lookup by oid.
                    Kind::Array(self.look_up(unsafe { pg_sys::get_element_type(base) }.to_u32()))
                }
                pg_sys::F_RANGE_OUT => {
                    // SAFETY: a catalog lookup by oid.
                    Kind::Range(self.look_up(unsafe { pg_sys::get_range_subtype(base) }.to_u32()))
                }
                pg_sys::F_RECORD_OUT if base != pg_sys::RECORDOID => {
                    Kind::Composite(OnceCell::new())
                }
                _ => Kind::Other,
            },
        }
    }

    fn scalar_reads_path_or_locale(&mut self, base: pg_sys::Oid, output_function: u32) -> bool {
        let inner = match output_function {
            // SAFETY: a catalog lookup by oid.
            pg_sys::F_MULTIRANGE_OUT => unsafe { pg_sys::get_multirange_range(base) },
            pg_sys::F_REGCLASSOUT
            | pg_sys::F_REGCOLLATIONOUT
            | pg_sys::F_REGCONFIGOUT
            | pg_sys::F_REGDICTIONARYOUT
            | pg_sys::F_REGOPEROUT
            | pg_sys::F_REGOPERATOROUT
            | pg_sys::F_REGPROCOUT
            | pg_sys::F_REGPROCEDUREOUT
            | pg_sys::F_REGTYPEOUT => return true,
            _ => return false,
        };
        self.look_up(inner.to_u32()).reads_path_or_locale
    }
}
