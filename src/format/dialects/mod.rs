//! Each form's layout as Rust types, from which come both the bytes that we write and the JSON
//! Schemas.

mod group_list;
mod node_list;
mod rank_list;
mod server_list;
mod values;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};

use super::indent::indented;
use crate::table::{Form, RankTable};

const USUAL_RANK_BYTES: usize = 180;

impl RankTable {
    /// The table as a file that HCCL reads. The same table always produces the same bytes.
    ///
    /// A table read from 1.1, the pod-groups form or the lab form is written as 1.0.
    pub fn to_json(&self) -> String {
        let size = self.rank_count() * USUAL_RANK_BYTES;
        match self.form {
            Form::V2_0 => indented(&rank_list::Table::from(self), size),
            Form::V1_2 => indented(&server_list::SuperPodTable::from(self), size),
            _ => indented(&server_list::PlainTable::from(self), size),
        }
    }
}

/// The JSON Schema of a form, for editors and other tools.
///
/// A schema describes a well-written table. It cannot find mistakes that involve several keys, such
/// as a duplicate rank. It also rejects some mistakes that HCCL accepts. Use
/// [`validate`](crate::validate) to find out whether HCCL accepts a table.
///
/// ```
/// let schema = ranktable::schema(ranktable::Form::V1_0);
/// assert!(schema.contains("server_list"));
/// ```
pub fn schema(form: Form) -> String {
    match form {
        Form::V1_0 => schema_of::<server_list::PlainTable>(),
        Form::V1_1 => schema_of::<node_list::Table>(),
        Form::V1_2 => schema_of::<server_list::SuperPodTable>(),
        Form::V2_0 => schema_of::<rank_list::Table>(),
        Form::PodGroups => schema_of::<group_list::PodTable>(),
        Form::Lab => schema_of::<group_list::LabTable>(),
    }
}

fn schema_of<T: JsonSchema>() -> String {
    // Draft 7 is the newest that every editor understands.
    let settings = SchemaSettings::draft07()
        .with(|settings| settings.inline_subschemas = true)
        .with_transform(RecursiveTransform(forbid_null));
    indented(&settings.into_generator().into_root_schema_for::<T>(), 0)
}

/// To HCCL `null` is a wrong type, not absence, whatever `Option` suggests.
fn forbid_null(schema: &mut Schema) {
    for keyword in ["type", "enum"] {
        if let Some(choices) = schema.get_mut(keyword).and_then(|value| value.as_array_mut()) {
            choices.retain(|choice| !choice.is_null() && choice != "null");
        }
    }
    if let Some(kind) = schema.get_mut("type")
        && let Some([only]) = kind.as_array().map(Vec::as_slice)
    {
        *kind = only.clone();
    }
}
