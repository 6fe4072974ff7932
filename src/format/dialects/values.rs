//! The scalars that the forms share.

use std::borrow::Cow;
use std::marker::PhantomData;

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

/// The fields that a table carries along, written as they came. `Known` is the schema of the
/// fields that HCCL reads.
pub(super) struct Remainder<'t, Known = NoneKnown>(&'t Fields, PhantomData<Known>);

#[derive(JsonSchema)]
pub(super) struct NoneKnown {}

impl<'t, Known> From<&'t Fields> for Remainder<'t, Known> {
    fn from(fields: &'t Fields) -> Self {
        Self(fields, PhantomData)
    }
}

impl<Known> Serialize for Remainder<'_, Known> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if self.0.iter().next().is_none() {
            return serializer.collect_map(std::iter::empty::<((), ())>());
        }
        let parsed =
            self.0.iter().map(|field| Ok((&field.key, serde_json::from_str(&field.json)?)));
        let members: serde_json::Result<Vec<(&String, serde_json::Value)>> = parsed.collect();
        serializer.collect_map(members.map_err(S::Error::custom)?)
    }
}

impl<Known: JsonSchema> JsonSchema for Remainder<'_, Known> {
    fn schema_name() -> Cow<'static, str> {
        Known::schema_name()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        Known::json_schema(generator)
    }
}
