//! Why a command could not do its job, and how that is told to people and to programs.

use std::fmt::Display;

use super::command_traits::REFUSED;
use super::output;
use crate::event::Refusal;
use crate::job::prepare::PrepareError;

pub(super) struct CliError {
    /// The text for people. It is empty if all has been printed already.
    pub message: String,
    /// The fix and the exit status as data, where the error has them.
    pub status: Option<Box<Refusal>>,
}

impl<T: Display> From<T> for CliError {
    fn from(error: T) -> Self {
        Self { message: error.to_string(), status: None }
    }
}

impl CliError {
    pub fn new(problem: impl ToString, cure: impl ToString) -> Self {
        Self::of_job(PrepareError::new(problem, cure))
    }

    pub fn already_printed(refusal: Refusal) -> Self {
        Self { message: String::new(), status: Some(Box::new(refusal)) }
    }

    /// Keeps a refusal's data, which `?` alone would drop. A table's errors are printed in place.
    pub fn of_job(error: impl Into<PrepareError>) -> Self {
        let error = error.into();
        let message = match &error {
            PrepareError::Refused(refusal) => refusal.message.clone(),
            PrepareError::NoTable(file) if file.report.is_valid() => error.to_string(),
            PrepareError::NoTable(file) => file.input.has_no_job(&file.report).message,
            PrepareError::InvalidTable(file) => {
                let remedy = "; fix the table, or skip a rule with --allow RULE";
                file.input.refuse(&file.report, remedy).message
            }
        };
        Self { message, status: Some(Box::new(error.refusal())) }
    }

    /// Prints the text, and returns the error as data. `usual_status` is the command's own status
    /// for a refusal. Only a program that is missing or cannot run has another, as in a shell.
    pub fn print(self, usual_status: u8) -> Refusal {
        if !self.message.is_empty() {
            output::error(&self.message);
        }
        let mut refusal = self.status.map_or_else(|| Refusal::new(self.message), |data| *data);
        if refusal.exit_status == REFUSED {
            refusal.exit_status = usual_status;
        }
        refusal
    }
}

/// The last line of standard error for a refusal under `--format json`. Standard output has
/// only what the servers that answered have said, so that no program takes a refusal for a result.
pub(super) fn json_line(refusal: &Refusal) -> String {
    format!("{}\n", serde_json::json!({ "refusal": refusal }))
}
