//! The definitions of the users' functions that an expression may come to call.
//!
//! The catalog does not record what a function's body calls, so any function that the body names counts.

use std::hash::{Hash, Hasher};
use std::ptr;

use pgrx::pg_sys;
use walgate_core::model::Oid;

use crate::pg::backend::strings::{copied, name_bytes};
use crate::pg::catalog::Catalog;
use crate::pg::catalog::scan::scan_rows;

const FUNCTIONS: Oid = pg_sys::ProcedureRelationId.to_u32();
const FUNCTIONS_BY_OID: Oid = 2690;
const OPERATORS: Oid = pg_sys::OperatorRelationId.to_u32();
const CASTS: Oid = 2605;
const C_LANGUAGE: Oid = 13;

/// How a row of `pg_cast` starts.
#[repr(C)]
struct Cast {
    _oid_and_types: [Oid; 3],
    function: Oid,
}

struct Function {
    oid: Oid,
    /// In lower case, as `body` is.
    name: Vec<u8>,
    body: Vec<u8>,
    /// Whether `body` is source text, and not the name of a symbol.
    is_interpreted: bool,
    digest: u64,
}

impl Function {
    fn may_call(&self, other: &Self) -> bool {
        let is_word =
            |byte: Option<&u8>| byte.is_some_and(|&it| it.is_ascii_alphanumeric() || it == b'_');
        let has = |word: &[u8]| {
            let mut places = self.body.windows(word.len()).enumerate().filter(|it| it.1 == word);
            places.any(|(at, _)| {
                !is_word(self.body[..at].last()) && !is_word(self.body.get(at + word.len()))
            })
        };
        // A body in the SQL standard's form is stored with oids.
        self.is_interpreted
            && (has(&other.name) || has(other.oid.to_string().as_bytes()) || has(b"execute"))
    }
}

/// A digest of `called`, and of all that those may call.
pub(super) fn digest(catalog: Catalog, called: &[Oid]) -> u64 {
    let mut rest = functions(catalog);
    let mut reached = Vec::from_iter(rest.extract_if(.., |it| called.contains(&it.oid)));
    if reached.iter().any(|it| it.is_interpreted) {
        let unnamed = behind_operators_and_casts(catalog);
        reached.extend(rest.extract_if(.., |it| it.is_interpreted && unnamed.contains(&it.oid)));
    }
    let mut next = 0;
    while let Some(caller) = reached.get(next) {
        let callees = Vec::from_iter(rest.extract_if(.., |it| caller.may_call(it)));
        reached.extend(callees);
        next += 1;
    }
    reached.iter().fold(0, |sum, it| sum.wrapping_add(it.digest))
}

/// The users' functions, but for the volatile ones, which the sandbox refuses.
fn functions(_: Catalog) -> Vec<Function> {
    let mut found = vec![];
    // SAFETY: the rows are those of pg_proc, and each attribute that is read has a variable length.
    unsafe {
        let mut users = [pg_sys::ScanKeyData::default()];
        let (strategy, first) =
            (pg_sys::BTGreaterEqualStrategyNumber as u16, pg_sys::FirstNormalObjectId);
        pg_sys::ScanKeyInit(&mut users[0], 1, strategy, pg_sys::F_OIDGE.into(), first.into());
        scan_rows(ptr::null_mut(), FUNCTIONS, Some(FUNCTIONS_BY_OID), &mut users, |tuple| {
            let row = &*pg_sys::heap_tuple_get_struct::<pg_sys::FormData_pg_proc>(tuple);
            if row.provolatile as u8 == b'v' {
                return;
            }
            let mut attribute = |number: u32| {
                let (cache, mut is_null) = (pg_sys::SysCacheIdentifier::PROCOID as _, false);
                let value = pg_sys::SysCacheGetAttr(cache, tuple, number as i16, &mut is_null);
                (!is_null).then(|| pg_sys::pg_detoast_datum(value.cast_mut_ptr()))
            };
            let settings = attribute(pg_sys::Anum_pg_proc_proconfig)
                .map(|it| std::slice::from_raw_parts(it.cast::<u8>(), pgrx::varsize(it)));
            let [source, tree, defaults] = [
                pg_sys::Anum_pg_proc_prosrc,
                pg_sys::Anum_pg_proc_prosqlbody,
                pg_sys::Anum_pg_proc_proargdefaults,
            ]
            .map(|number| {
                attribute(number)
                    .and_then(|it| copied(pg_sys::text_to_cstring(it)))
                    .unwrap_or_default()
            });
            let (name, body) = (name_bytes(&row.proname), [source, tree, defaults].join(&b' '));
            let mut hasher = std::hash::DefaultHasher::new();
            (row.oid.to_u32(), name, row.pronamespace.to_u32(), row.proisstrict, settings, &body)
                .hash(&mut hasher);
            found.push(Function {
                oid: row.oid.to_u32(),
                name: name.to_ascii_lowercase(),
                body: body.to_ascii_lowercase(),
                is_interpreted: row.prolang.to_u32() > C_LANGUAGE,
                digest: hasher.finish(),
            });
        });
    }
    found
}

fn behind_operators_and_casts(catalog: Catalog) -> Vec<Oid> {
    let mut found = vec![];
    // SAFETY: the rows are those of these catalogs.
    unsafe {
        catalog.scan_all(OPERATORS, |it: &pg_sys::FormData_pg_operator| {
            found.push(it.oprcode.to_u32())
        });
        catalog.scan_all(CASTS, |it: &Cast| found.push(it.function));
    }
    found.retain(|&oid| oid >= pg_sys::FirstNormalObjectId);
    found
}
