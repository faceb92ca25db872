//! Fixed oids that the bindings lack, under the names of PostgreSQL's headers. No release changes them.

#![allow(non_upper_case_globals)]

use walgate_core::model::Oid;

pub const AttrDefaultRelationId: Oid = 2604;
pub const AttrDefaultIndexId: Oid = 2656;
pub const ConstraintRelationId: Oid = 2606;
pub const ConstraintRelidTypidNameIndexId: Oid = 2665;
pub const DbRoleSettingRelationId: Oid = 2964;
pub const DependRelationId: Oid = 2608;
pub const DependDependerIndexId: Oid = 2673;
pub const DependReferenceIndexId: Oid = 2674;
pub const InheritsRelationId: Oid = 2611;
pub const InheritsParentIndexId: Oid = 2187;
pub const InheritsRelidSeqnoIndexId: Oid = 2680;
pub const LargeObjectRelationId: Oid = 2613;
pub const LargeObjectMetadataRelationId: Oid = 2995;
pub const PublicationRelRelationId: Oid = 6106;
pub const PublicationRelPrrelidPrpubidIndexId: Oid = 6113;
pub const PublicationNamespaceRelationId: Oid = 6237;
pub const PublicationNamespacePnnspidPnpubidIndexId: Oid = 6239;
pub const RangeRelationId: Oid = 3541;
pub const RangeTypidIndexId: Oid = 3542;
pub const RewriteRelationId: Oid = 2618;
pub const RewriteRelRulenameIndexId: Oid = 2693;
pub const SubscriptionRelationId: Oid = 6100;

pub const INTERNALlanguageId: Oid = 12;

// The bindings have these. They are here for the code that does not use them.
pub const FirstNormalObjectId: Oid = pgrx::pg_sys::FirstNormalObjectId;
pub const NAMEOID: Oid = pgrx::pg_sys::NAMEOID.to_u32();
pub const TEXTOID: Oid = pgrx::pg_sys::TEXTOID.to_u32();
pub const VARCHAROID: Oid = pgrx::pg_sys::VARCHAROID.to_u32();
pub const BYTEAOID: Oid = pgrx::pg_sys::BYTEAOID.to_u32();
