//! What is known about a rule, apart from its logic.

use super::example::Example;
use super::severity::Severity;

pub(crate) struct Rule {
    pub name: &'static str,
    /// The worst that it can be. An error is only a warning where HCCL happens not to check it.
    pub severity: Severity,
    /// What a sound table does, in a line.
    pub demand: &'static str,
    pub why: &'static str,
    /// Also a diagnostic's help, where that has nothing more exact to say.
    pub cure: &'static str,
    pub example: Example,
}
