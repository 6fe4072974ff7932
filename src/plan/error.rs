//! Why no plan can be made: the public error, and the fuller one that is used inside the crate.

use crate::event::Refusal;

/// Why no plan could be made. Each message says what to do.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum PlanError {
    /// The requested server or rank is not in the table, or it is unclear which server is meant.
    #[error("{0}")]
    Server(String),
    /// A device cannot be given to its process.
    #[error("{0}")]
    Device(String),
    /// An address that the profile needs is not known.
    #[error("{0}")]
    Address(String),
    /// An option is invalid, or does not fit the table or the profile.
    #[error("{0}")]
    Option(String),
}

/// A [`PlanError`] whose parts are still separate.
#[derive(Debug, Clone)]
pub(crate) struct PlanFault {
    variant: fn(String) -> PlanError,
    pub problem: String,
    pub cure: String,
    /// The key of a role whose line the message should name. An empty key stands for the role's
    /// heading. It is `None` if the fault is not in the job file, or if the line is already named.
    pub(super) key: Option<&'static str>,
}

impl PlanFault {
    fn new(variant: fn(String) -> PlanError, problem: impl ToString, cure: impl ToString) -> Self {
        Self { variant, problem: problem.to_string(), cure: cure.to_string(), key: None }
    }

    pub(super) fn server(problem: impl ToString, cure: impl ToString) -> Self {
        Self::new(PlanError::Server, problem, cure)
    }

    pub(super) fn device(problem: impl ToString, cure: impl ToString) -> Self {
        Self::new(PlanError::Device, problem, cure)
    }

    pub(super) fn address(problem: impl ToString, cure: impl ToString) -> Self {
        Self::new(PlanError::Address, problem, cure)
    }

    pub fn option(problem: impl ToString, cure: impl ToString) -> Self {
        Self { key: Some(""), ..Self::new(PlanError::Option, problem, cure) }
    }

    /// The fault for an error of `Host::visible_devices`, whose message ends with the fix.
    pub fn of_visible_devices(message: String) -> Self {
        let (problem, cure) = message.rsplit_once("; ").unwrap_or((&message, "unset it"));
        Self::device(problem, cure)
    }

    /// The same fault as one of the option that `prefix` names.
    pub fn within(&self, prefix: impl std::fmt::Display) -> Self {
        Self::option(format!("{prefix}{}", self.problem), &self.cure)
    }
}

impl From<PlanFault> for PlanError {
    fn from(fault: PlanFault) -> Self {
        (fault.variant)(Refusal::from(fault).message)
    }
}

impl From<PlanFault> for Refusal {
    fn from(fault: PlanFault) -> Self {
        Self::new(fault.problem).with_cure(fault.cure)
    }
}
