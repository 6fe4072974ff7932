//! Each form's layout as Rust types, from which come both the bytes that we write and the JSON Schemas.

mod group_list;
mod node_list;
mod rank_list;
mod server_list;
mod values;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema};
use serde::Serialize;
use serde_json::ser::PrettyFormatter;

use crate::table::{Form, RankTable};

impl RankTable {
    /// The table as a file that HCCL reads. The same table always gives the same bytes.
    ///
    /// A table read from 1.1, the pod-groups form or the lab form is written as 1.0.
    pub fn to_json(&self) -> String {
        match self.form {
            Form::V2_0 => indented(&rank_list::Table::from(self)),
            Form::V1_2 => indented(&server_list::SuperPodTable::from(self)),
            _ => indented(&server_list::PlainTable::from(self)),
        }
    }
}

fn indented(value: &impl Serialize) -> String {
    let mut bytes = Vec::new();
    let mut serializer =
        serde_json::Serializer::with_formatter(&mut bytes, PrettyFormatter::with_indent(b"    "));
    value
        .serialize(&mut serializer)
        .expect("a table has only string keys, and memory takes every write");
    bytes.push(b'\n');
    String::from_utf8(bytes).expect("serde_json writes UTF-8")
}

/// The JSON Schema of a form, for editors and other tools.
///
/// A schema describes a well-written table. It cannot see faults that span fields, such as a repeated
/// rank, and it refuses some slips that HCCL lets through; [`validate`](crate::validate) is the judge.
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
    indented(&settings.into_generator().into_root_schema_for::<T>())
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
