//! What every step of preparing a job needs.

use crate::event::Remark;
use crate::spec::{JobSpec, ProcessEnv};

/// Turns one spec into plans. The other files of this folder hold its steps.
pub(crate) struct Preparer<'a> {
    pub spec: &'a JobSpec,
    pub process_env: &'a ProcessEnv,
    /// Gets the notes and warnings for the user.
    pub remark: &'a mut dyn FnMut(Remark),
}

impl<'a> Preparer<'a> {
    pub fn new(
        spec: &'a JobSpec,
        process_env: &'a ProcessEnv,
        remark: &'a mut dyn FnMut(Remark),
    ) -> Self {
        Self { spec, process_env, remark }
    }

    /// A preparer for a changed copy of the spec.
    pub(super) fn with_spec<'b>(&'b mut self, spec: &'b JobSpec) -> Preparer<'b> {
        Preparer::new(spec, self.process_env, self.remark)
    }

    pub fn note(&mut self, message: impl ToString) {
        (self.remark)(Remark::Note(message.to_string()));
    }

    pub fn warn(&mut self, message: impl ToString) {
        (self.remark)(Remark::Warning(message.to_string()));
    }
}
