//! The fields that every kind of document has.

use crate::{
    definition::OnFailure,
    kinds::schedule::WrittenSchedule,
    load::{WrittenParams, WrittenReceivers},
    prelude::*,
    steps::WrittenSsh,
};

pub type ParamsField = Option<WrittenParams>;
pub type FilesField = Option<Spanned<Several>>;
pub type SecretsField = Option<Several>;
pub type ScheduleField = Option<Spanned<Short<WrittenSchedule>>>;
pub type NotifyField = Option<Spanned<WrittenReceivers>>;

/// Declares a kind of document: the fields that every kind has, and then its own.
macro_rules! document {
    ($kind:literal, $schema_name:literal, $(#[$about:meta])* pub struct $name:ident { $($fields:tt)* }) => {
        $(#[$about])*
        #[derive(serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename = $schema_name, deny_unknown_fields)]
        pub struct $name {
            /// The kind of definition.
            #[schemars(extend("const" = $kind))]
            pub kind: Text,
            /// The name of its runs. By default, the stem of the file's name.
            pub name: Option<Text>,
            /// Parameters and their defaults, for `--set`. One that is null is required.
            pub params: $crate::header::ParamsField,
            /// Environment variables whose values are never stored, and are masked in output.
            pub secrets: $crate::header::SecretsField,
            /// Files and folders that are stored with the run. Its commands then run in a private copy of them.
            pub files: $crate::header::FilesField,
            /// When a server runs it by itself: a cron pattern, or a map. Not for a run that loops.
            pub schedule: $crate::header::ScheduleField,
            /// Who hears when it waits, fails or ends: a URL, a map, or a list of those.
            pub notify: $crate::header::NotifyField,
            $($fields)*
        }
    };
}

/// The fields that every kind has.
pub struct Header<'a> {
    pub kind: &'a Text,
    pub name: &'a Option<Text>,
    pub params: &'a Option<WrittenParams>,
    pub secrets: &'a Option<Several>,
    pub files: &'a FilesField,
    pub schedule: &'a Option<Spanned<Short<WrittenSchedule>>>,
    pub notify: &'a Option<Spanned<WrittenReceivers>>,
    pub on_failure: Option<OnFailure>,
    pub ssh: &'a Option<Spanned<WrittenSsh>>,
    pub sudo: &'a Option<Text>,
}

/// Borrows the [`Header`] of a document that `document!` has declared.
macro_rules! header {
    ($written:ident) => {
        header!($written, $written.on_failure, &$written.ssh, &$written.sudo)
    };
    ($written:ident, $on_failure:expr, $ssh:expr, $sudo:expr) => {
        $crate::header::Header {
            kind: &$written.kind,
            name: &$written.name,
            params: &$written.params,
            secrets: &$written.secrets,
            files: &$written.files,
            schedule: &$written.schedule,
            notify: &$written.notify,
            on_failure: $on_failure,
            ssh: $ssh,
            sudo: $sudo,
        }
    };
}
