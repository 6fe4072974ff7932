//! What is known about a rule, apart from its logic.

use super::example::Example;
use super::severity::Severity;

pub(crate) struct Rule {
    pub name: &'static str,
    /// The highest severity. An error is only a warning where HCCL happens not to check it.
    pub severity: Severity,
    /// What the rule requires, in one line.
    pub demand: &'static str,
    pub why: &'static str,
    /// How to fix the fault. This is also the help of a diagnostic that has no help of its own.
    pub cure: &'static str,
    pub example: Example,
}
