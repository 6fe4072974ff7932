//! A site's own JSON Schema, on top of HCCL's rules.

use std::sync::Arc;

use crate::check::example::{Example, V1_0};
use crate::check::findings::Findings;
use crate::check::report::Severity::Error;
use crate::check::rule::Rule;
use crate::format::Node;

pub(in crate::check) const RULES: &[&Rule] = &[&SITE_SCHEMA];

const SITE_SCHEMA: Rule = Rule {
    name: "site-schema",
    severity: Error,
    demand: "With --schema, the table meets the site's own JSON Schema.",
    why: "A site may want more than HCCL does: its own subnets, whole servers only, a key that \
          names the owner. References to other files or to the network are never followed.",
    cure: "change the table to meet the schema",
    example: Example::at(V1_0, r#""status""#, r#""status""#, r#""owner": "vision-team", "status""#)
        .with_schema(r#"{"required": ["owner"]}"#),
};

#[cfg(feature = "cli")]
type Validator = jsonschema::Validator;
/// jsonschema is most of the binary's size, so only the command line has it.
#[cfg(not(feature = "cli"))]
type Validator = std::convert::Infallible;

#[derive(Debug, Clone)]
pub(crate) struct SiteSchema(Arc<Validator>);

#[cfg(not(feature = "cli"))]
impl SiteSchema {
    pub fn new(_: &serde_json::Value) -> Result<Self, String> {
        Err("a site's schema needs the `cli` feature".to_owned())
    }

    pub(in crate::check) fn check(&self, _: Node<'_>, _: &mut Findings) {
        match *self.0 {}
    }
}

/// The newer drafts take `format` for a mere remark. jsonschema's switch for that lies behind a
/// generic builder, which would compile that crate a second time, inside this one. So each `format`
/// is repeated in a subschema of the dialect that asserts it.
#[cfg(feature = "cli")]
fn with_formats_asserted(schema: &serde_json::Value) -> serde_json::Value {
    use jsonschema::Draft;
    use schemars::transform::{RecursiveTransform, Transform};

    let mut schema = schema.clone();
    let is_newer = Draft::default().detect(&schema) >= Draft::Draft201909;
    if is_newer && let Ok(root) = (&mut schema).try_into() {
        RecursiveTransform(assert_format).transform(root);
    }
    schema
}

#[cfg(feature = "cli")]
fn assert_format(schema: &mut schemars::Schema) {
    use serde_json::json;

    const ASSERTING: &str = "https://json-schema.org/draft/2020-12/meta/format-assertion";
    let Some(format) = schema.get("format") else { return };
    // Only a reference has jsonschema load its copy of the dialect.
    let loader = json!({"dialect": {"$ref": ASSERTING}});
    let assertion = json!({"$schema": ASSERTING, "$defs": loader, "format": format});
    // That dialect refuses a format that it does not know, where the others ignore it.
    if *schema == assertion || jsonschema::validator_for(&assertion).is_err() {
        return;
    }
    if let Some(all) = schema.ensure_object().entry("allOf").or_insert(json!([])).as_array_mut() {
        all.push(assertion);
    }
}

/// The path of a keyword, without the subschema that `assert_format` adds.
#[cfg(feature = "cli")]
fn as_written(path: &str) -> String {
    let added = path.strip_suffix("/format").and_then(|rest| rest.rsplit_once("/allOf/"));
    match added {
        Some((parent, index)) if !index.contains('/') => format!("{parent}/format"),
        _ => path.to_owned(),
    }
}

#[cfg(feature = "cli")]
impl SiteSchema {
    pub fn new(schema: &serde_json::Value) -> Result<Self, String> {
        let validator = jsonschema::validator_for(&with_formats_asserted(schema));
        validator.map(|validator| Self(Arc::new(validator))).map_err(|error| match error.kind() {
            jsonschema::error::ValidationErrorKind::Referencing(_) => {
                let reference = error.to_string().split('\'').nth(1).map(crate::text::quoted).unwrap_or_default();
                format!("the reference {reference} cannot be resolved, and nothing is fetched; copy its target into the schema")
            }
            _ => format!("it is not a valid JSON Schema: {}", crate::text::printable(&error.to_string())),
        })
    }

    pub(in crate::check) fn check(&self, root: Node<'_>, findings: &mut Findings) {
        use crate::check::findings::{KEPT_PER_RULE, words};
        use crate::text::{brief, printable};

        let Ok(table) = serde_json::from_str(&crate::format::canonical_json(root)) else { return };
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
                    .help(format!("change it to meet {keyword} of the schema"))
            });
        }
    }
}
