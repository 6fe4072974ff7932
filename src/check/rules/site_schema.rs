//! A site's own JSON Schema, on top of HCCL's rules.

use crate::check::example::{Example, V1_0};
use crate::check::rule::Rule;
use crate::check::severity::Severity::Error;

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
impl crate::check::SiteSchema {
    pub(in crate::check) fn check(
        &self,
        root: crate::format::Node<'_>,
        findings: &mut crate::check::Findings,
    ) {
        use crate::check::findings::{KEPT_PER_RULE, words};
        use crate::check::site_schema::as_written;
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
