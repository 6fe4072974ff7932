//! Why a job cannot be prepared.

use std::fmt::Display;

use crate::check::Report;
use crate::event::Refusal;
use crate::generate::GenerateError;
use crate::input::{TableInput, UnreadableTable};
use crate::launch::StartError;
use crate::plan::PlanFault;
use crate::remote::{NoHosts, SharedTableUnread};

/// A refusal. Where the fault is in the table, the file comes with it, so that the command line
/// can show each error in its place.
#[derive(Debug, thiserror::Error)]
pub(crate) enum PrepareError {
    #[error(transparent)]
    Refused(#[from] Refusal),
    /// The file holds no table, or not one whole job.
    #[error("{}", .0.input.refusal(&.0.report))]
    NoTable(Box<ValidatedFile>),
    #[error("{}", .0.input.refusal(&.0.report))]
    InvalidTable(Box<ValidatedFile>),
}

/// A table's file, and what `validate` says of it.
#[derive(Debug)]
pub(crate) struct ValidatedFile {
    pub input: TableInput,
    pub report: Report,
}

impl PrepareError {
    pub fn new(problem: impl ToString, cure: impl ToString) -> Self {
        Refusal::new(problem).with_cure(cure).into()
    }

    /// A refusal that `--allow CHECK` skips.
    pub(super) fn of_check(check: &str, problem: impl Display, cure: impl ToString) -> Self {
        let refusal = Refusal::new(format!("{problem} [{check}]")).with_cure(cure);
        Refusal { check: Some(check.to_owned()), ..refusal }.into()
    }

    /// For an error of a lower layer that has only a message, which ends with "; fix". A message
    /// of another form is its own fix.
    pub(super) fn of_message(error: impl ToString) -> Self {
        let message = error.to_string();
        let ending = message.lines().last().and_then(|line| line.rsplit_once("; "));
        let cure = ending.map_or(message.as_str(), |(_, cure)| cure).to_owned();
        Refusal { cure: Some(cure), ..Refusal::new(message) }.into()
    }

    pub fn refusal(&self) -> Refusal {
        match self {
            Self::Refused(refusal) => refusal.clone(),
            Self::NoTable(file) | Self::InvalidTable(file) => file.input.refusal(&file.report),
        }
    }
}

impl From<PlanFault> for PrepareError {
    fn from(fault: PlanFault) -> Self {
        Self::Refused(fault.into())
    }
}

impl From<StartError> for PrepareError {
    fn from(error: StartError) -> Self {
        Self::Refused(Refusal::from(&error))
    }
}

macro_rules! from_message {
    ($($error:ty),*) => {
        $(impl From<$error> for PrepareError {
            fn from(error: $error) -> Self {
                Self::of_message(error)
            }
        })*
    };
}
from_message!(GenerateError, NoHosts, SharedTableUnread, UnreadableTable);
