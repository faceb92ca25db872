//! Fixed oids that the bindings lack, under the names of PostgreSQL's headers. No release changes them.

#![allow(non_upper_case_globals)]

use walgate_core::model::Oid;

pub const DbRoleSettingRelationId: Oid = 2964;
pub const DependRelationId: Oid = 2608;
pub const DependReferenceIndexId: Oid = 2674;
pub const InheritsRelationId: Oid = 2611;
pub const InheritsParentIndexId: Oid = 2187;
pub const InheritsRelidSeqnoIndexId: Oid = 2680;
pub const SubscriptionRelationId: Oid = 6100;

pub const INTERNALlanguageId: Oid = 12;

/// The bindings have this one. It is here for the formats, which do not use them.
pub const BYTEAOID: Oid = pgrx::pg_sys::BYTEAOID.to_u32();
