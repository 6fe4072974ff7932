//! The scalars that the forms share.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::ser::Error;
use serde::{Serialize, Serializer};

use crate::table::Fields;

/// A whole number in a string, as the 1.x forms want it.
pub(super) struct Decimal(pub u32);

impl Serialize for Decimal {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(itoa::Buffer::new().format(self.0))
    }
}

impl JsonSchema for Decimal {
    fn schema_name() -> Cow<'static, str> {
        "Decimal".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "string", "pattern": "^(0|[1-9][0-9]{0,9})$"})
    }
}

#[derive(Serialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(super) enum TableStatus {
    Completed,
}

/// An address, perhaps with `%interface`. The pattern keeps out placeholders, and
/// leaves the details to `validate`.
pub(super) const ADDRESS: &str = "^[0-9A-Fa-f.:]+(%.+)?$";
/// Any number of addresses, joined by commas.
pub(super) const ADDRESSES: &str = "^([0-9A-Fa-f.:]+(%[^,]+)?(,|$))*$";

/// The fields that a table carries along are written as they came.
impl Serialize for Fields {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.iter().next().is_none() {
            return serializer.collect_map(std::iter::empty::<((), ())>());
        }
        let parsed = self.iter().map(|field| Ok((&field.key, serde_json::from_str(&field.json)?)));
        let members: serde_json::Result<Vec<(&String, serde_json::Value)>> = parsed.collect();
        serializer.collect_map(members.map_err(S::Error::custom)?)
    }
}
