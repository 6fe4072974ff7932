//! A site's own JSON Schema, compiled. jsonschema is a large crate, so only the CLI has this.

use std::sync::Arc;

use jsonschema::Draft;
use jsonschema::error::ValidationErrorKind;
use schemars::transform::{RecursiveTransform, Transform};
use serde_json::json;

use super::findings::{Findings, KEPT_PER_RULE, words};
use super::rules::site_schema::SITE_SCHEMA;
use crate::format::{Node, canonical_json};
use crate::text::{brief, printable, quoted};

#[derive(Debug, Clone)]
pub(crate) struct SiteSchema(Arc<jsonschema::Validator>);

impl SiteSchema {
    pub fn new(schema: &serde_json::Value) -> Result<Self, String> {
        let validator = jsonschema::validator_for(&with_formats_asserted(schema));
        validator.map(|validator| Self(Arc::new(validator))).map_err(|error| match error.kind() {
            ValidationErrorKind::Referencing(_) => {
                let reference =
                    error.to_string().split('\'').nth(1).map(quoted).unwrap_or_default();
                format!(
                    "the reference {reference} cannot be resolved, because ranktable does not \
                         load other files or URLs; copy its target into the schema"
                )
            }
            _ => format!("it is not a valid JSON Schema: {}", printable(&error.to_string())),
        })
    }

    pub(super) fn check(&self, root: Node<'_>, findings: &mut Findings) {
        let Ok(table) = serde_json::from_str(&canonical_json(root)) else { return };
        for (count, error) in self.0.iter_errors(&table).enumerate() {
            // Finding a place takes a walk, which is wasted on a fault that is only counted.
            let pointer = if count < KEPT_PER_RULE { error.instance_path().as_str() } else { "" };
            let place = root.at_pointer(pointer).unwrap_or(root);
            findings.at(&SITE_SCHEMA, place).say(|| {
                let is_scalar = !error.instance().is_object() && !error.instance().is_array();
                let value = if is_scalar { brief(place.source()) } else { "this value".to_owned() };
                let message: String =
                    error.masked_with(value).to_string().chars().take(300).collect();
                let keyword = brief(&as_written(error.schema_path().as_str()));
                words(printable(&message))
                    .help(format!("change the value to match {keyword} of the schema"))
            });
        }
    }
}

/// A copy of the schema in which `format` is checked. The newer drafts treat it as a comment.
/// jsonschema's switch for that is behind a generic builder, which would compile that crate a
/// second time, inside ours. So each `format` is repeated in a subschema of the dialect that
/// asserts it.
fn with_formats_asserted(schema: &serde_json::Value) -> serde_json::Value {
    let mut schema = schema.clone();
    let is_newer = Draft::default().detect(&schema) >= Draft::Draft201909;
    if is_newer && let Ok(root) = (&mut schema).try_into() {
        RecursiveTransform(assert_format).transform(root);
    }
    schema
}

fn assert_format(schema: &mut schemars::Schema) {
    const ASSERTING: &str = "https://json-schema.org/draft/2020-12/meta/format-assertion";
    let Some(format) = schema.get("format") else { return };
    // Only a reference has jsonschema load its copy of the dialect.
    let loader = json!({"dialect": {"$ref": ASSERTING}});
    let assertion = json!({"$schema": ASSERTING, "$defs": loader, "format": format});
    // The asserting dialect refuses a format that it does not know. Other dialects ignore it.
    if *schema == assertion || jsonschema::validator_for(&assertion).is_err() {
        return;
    }
    if let Some(all) = schema.ensure_object().entry("allOf").or_insert(json!([])).as_array_mut() {
        all.push(assertion);
    }
}

/// The path of a keyword, without the subschema that `assert_format` adds.
fn as_written(path: &str) -> String {
    let added = path.strip_suffix("/format").and_then(|rest| rest.rsplit_once("/allOf/"));
    match added {
        Some((parent, index)) if !index.contains('/') => format!("{parent}/format"),
        _ => path.to_owned(),
    }
}
