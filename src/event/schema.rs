//! The JSON Schema of a line of an event file.

use schemars::Schema;
use schemars::generate::SchemaSettings;
use serde_json::{Value, json};

use super::JobEvent;

/// The schema of an event. It also accepts unknown kinds, as every reader should.
pub(crate) fn schema() -> Schema {
    let mut schema = SchemaSettings::draft07().into_generator().into_root_schema_for::<JobEvent>();
    if let Some(kinds) = schema.get_mut("oneOf").and_then(Value::as_array_mut) {
        let known: Vec<&Value> =
            kinds.iter().map(|kind| &kind["properties"]["kind"]["const"]).collect();
        let later = json!({
            "description": "A kind that a later release has added.",
            "properties": {"kind": {"type": "string", "not": {"enum": known}}},
            "required": ["kind"],
        });
        kinds.push(later);
    }
    schema
}
