//! A site's own JSON Schema, on top of HCCL's rules.

use crate::check::example::{Example, V1_0};
use crate::check::rule::Rule;
use crate::check::severity::Severity::Error;

pub(in crate::check) const RULES: &[&Rule] = &[&SITE_SCHEMA];

pub(in crate::check) const SITE_SCHEMA: Rule = Rule {
    name: "site-schema",
    severity: Error,
    demand: "With --schema, the table must match your own JSON Schema.",
    why: "Your site may require more than HCCL does, such as its own subnets, whole servers only, \
          or a key that names the owner. ranktable never follows references to other files or to \
          the network.",
    cure: "change the table to match the schema",
    example: Example::at(V1_0, r#""status""#, r#""status""#, r#""owner": "vision-team", "status""#)
        .with_schema(r#"{"required": ["owner"]}"#),
};
