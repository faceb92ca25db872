//! Where an expression's functions and operators are looked for.

use std::cell::OnceCell;
use std::ffi::{CStr, CString};

use pgrx::pg_sys::{self, Datum, Node, NodeTag};
use walgate_core::user_text::quoted_bytes;

use crate::pg::backend::strings::{c_string, copied};
use crate::pg::backend::{list, worker};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::scan::Index;

/// `pg_operator` and `pg_proc`, by name.
const OPERATORS: Index = Index { catalog: 2617, index: 2689, column: 2, equals: pg_sys::F_NAMEEQ };
const FUNCTIONS: Index = Index { catalog: 1255, index: 2691, column: 2, equals: pg_sys::F_NAMEEQ };

/// How the rows of both start.
#[repr(C)]
struct Named {
    _oid: pg_sys::Oid,
    _name: pg_sys::NameData,
    schema: pg_sys::Oid,
}

/// The database's own, so that a rule means what it does in a query, and the same to every reader.
#[derive(Default)]
pub(super) struct SearchPath(OnceCell<CString>);

impl SearchPath {
    /// The first call reads the catalog, and needs an active snapshot.
    pub fn get(&self, catalog: Catalog) -> &CStr {
        self.0.get_or_init(|| {
            let databases = [0, worker::this_database()];
            let stored = catalog.latest_stored_defaults(c"search_path").into_iter();
            let stored = stored.filter(|it| it.role == 0 && databases.contains(&it.database));
            let value = stored.max_by_key(|it| it.database).map(|it| it.value).unwrap_or_default();
            let is_fixed =
                |name: &&[u8]| !matches!(name.trim_ascii(), b"" | b"\"$user\"" | b"$user");
            let mut schemas: Vec<&[u8]> = vec![b"pg_catalog"];
            schemas.extend(value.split(|&byte| byte == b',').filter(is_fixed));
            schemas.push(b"public");
            c_string(&schemas.join(&b','))
        })
    }
}

/// The complaint, if the node applies another type's operator or function to a value whose type has
/// one of that name off the path. The server compares `citext` as `text` then, and says nothing.
///
/// # Safety
/// `node` has been analysed, under the path that is in force.
pub(super) unsafe fn passed_over(catalog: Catalog, node: *mut Node) -> Option<String> {
    // SAFETY: each node is cast to what its tag says, and the key of both indexes is a name.
    unsafe {
        let (index, object, arguments) = match (*node).type_ {
            NodeTag::T_OpExpr | NodeTag::T_DistinctExpr | NodeTag::T_NullIfExpr => {
                let it = &*node.cast::<pg_sys::OpExpr>();
                (OPERATORS, pg_sys::get_opname(it.opno), it.args)
            }
            NodeTag::T_ScalarArrayOpExpr => {
                let it = &*node.cast::<pg_sys::ScalarArrayOpExpr>();
                (OPERATORS, pg_sys::get_opname(it.opno), it.args)
            }
            NodeTag::T_FuncExpr => {
                let it = &*node.cast::<pg_sys::FuncExpr>();
                let is_call = it.funcformat == pg_sys::CoercionForm::COERCE_EXPLICIT_CALL;
                (FUNCTIONS, pg_sys::get_func_name(it.funcid), is_call.then_some(it.args)?)
            }
            _ => return None,
        };
        let shown = quoted_bytes(&copied(object)?);
        let mut name = pg_sys::NameData::default();
        pg_sys::namestrcpy(&mut name, object);
        list::cells(arguments).iter().find_map(|cell| {
            let argument = cell.ptr_value.cast::<Node>();
            let [given, taken] = [pg_sys::strip_implicit_coercions(argument), argument]
                .map(|it| pg_sys::getBaseType(pg_sys::exprType(it)));
            if given == taken || given.to_u32() < pg_sys::FirstNormalObjectId {
                return None;
            }
            let cache = pg_sys::SysCacheIdentifier::TYPEOID;
            let schema = catalog.read_cached(cache, given, |it: &pg_sys::FormData_pg_type| it.typnamespace)?;
            let mut has_own = false;
            catalog.scan(index, Datum::from(&raw const name), |row: &Named| has_own |= row.schema == schema);
            let is_on_path = list::cells(pg_sys::fetch_search_path(true)).iter().any(|it| it.oid_value == schema);
            (has_own && !is_on_path).then(|| {
                let schema = quoted_bytes(&catalog.schema_name(schema));
                format!(
                    "the value's type has its own {shown} in schema {schema}, which is not on the database's \
                     search_path or lacks USAGE for this role; mend that, or cast the value"
                )
            })
        })
    }
}
