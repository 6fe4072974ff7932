//! The result of one check.

use serde::{Deserialize, Serialize};

use super::Check;
use crate::table::PhysicalDeviceId;
use crate::text::numbered;

/// How a check came out.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum CheckStatus {
    /// All is well.
    Passed,
    /// The job would run, but the user should know.
    Warning,
    /// The job would fail.
    Failed,
    /// The check could not run, which is not a pass.
    Unknown,
    /// The check did not pass, and `--allow` skips it.
    Waived,
}

/// The result of one check.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Finding {
    /// The check's name, which `ranktable explain` takes.
    pub check: String,
    /// How the check came out.
    pub status: CheckStatus,
    /// The devices that the finding is about. The list is empty for a check of the whole server.
    pub device_ids: Vec<PhysicalDeviceId>,
    /// What was found, and what was expected if that differs.
    pub message: String,
    /// What to do.
    pub help: Option<String>,
}

impl Check {
    fn finding(&self, status: CheckStatus, message: impl ToString, help: Option<&str>) -> Finding {
        Finding {
            check: self.name.to_owned(),
            status,
            device_ids: Vec::new(),
            message: message.to_string(),
            help: help.map(str::to_owned),
        }
    }

    pub fn passed(&self, message: impl ToString) -> Finding {
        self.finding(CheckStatus::Passed, message, None)
    }

    pub fn failed(&self, message: impl ToString) -> Finding {
        self.finding(CheckStatus::Failed, message, Some(self.cure))
    }

    pub fn warning(&self, message: impl ToString) -> Finding {
        self.finding(CheckStatus::Warning, message, Some(self.cure))
    }

    pub fn unknown(&self, reason: impl std::fmt::Display) -> Finding {
        let help = format!("fix that, or pass --allow {}", self.name);
        self.finding(CheckStatus::Unknown, format!("could not check: {reason}"), Some(&help))
    }
}

impl Finding {
    pub(crate) fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// The finding in one line, with the check's name and the fix.
    pub(crate) fn one_line(&self) -> String {
        let help = self.help.as_ref().map_or(String::new(), |help| format!("; {help}"));
        format!("{} [{}]{help}", self.subject_and_message(), self.check)
    }

    /// The message after its devices, such as `devices 0-7: present`.
    pub(crate) fn subject_and_message(&self) -> String {
        if self.device_ids.is_empty() {
            return self.message.clone();
        }
        format!("{}: {}", numbered("device", self.device_ids.iter().copied()), self.message)
    }
}

/// Joins the devices that have the same result, so that a healthy server has one line for each
/// check.
pub(super) fn by_device(
    results: impl IntoIterator<Item = (PhysicalDeviceId, Finding)>,
) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for (device, result) in results {
        let mut same_status = findings.iter_mut().filter(|known| known.status == result.status);
        match same_status.find(|known| known.message == result.message) {
            Some(known) => known.device_ids.push(device),
            None => findings.push(Finding { device_ids: vec![device], ..result }),
        }
    }
    findings
}
