//! The result of one check.

use serde::{Deserialize, Serialize};

use super::Check;
use crate::table::PhysicalDeviceId;
use crate::text::numbered;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Verdict {
    Passed,
    /// The job would run, but the user should know.
    Warning,
    Failed,
    /// The check could not run, which is not a pass.
    Unknown,
    Waived,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Finding {
    pub check: String,
    #[serde(rename = "status")]
    pub verdict: Verdict,
    /// Empty for a check of the server as a whole.
    pub device_ids: Vec<PhysicalDeviceId>,
    /// What was found, and what was expected if that differs.
    pub message: String,
    pub help: Option<String>,
}

impl Check {
    fn finding(&self, verdict: Verdict, message: impl ToString, help: Option<&str>) -> Finding {
        let (check, message, help) =
            (self.name.to_owned(), message.to_string(), help.map(str::to_owned));
        Finding { check, verdict, device_ids: Vec::new(), message, help }
    }

    pub fn passed(&self, message: impl ToString) -> Finding {
        self.finding(Verdict::Passed, message, None)
    }

    pub fn failed(&self, message: impl ToString) -> Finding {
        self.finding(Verdict::Failed, message, Some(self.cure))
    }

    pub fn warning(&self, message: impl ToString) -> Finding {
        self.finding(Verdict::Warning, message, Some(self.cure))
    }

    pub fn unknown(&self, reason: impl std::fmt::Display) -> Finding {
        let help = format!("mend that, or pass --allow {}", self.name);
        self.finding(Verdict::Unknown, format!("could not check: {reason}"), Some(&help))
    }
}

impl Finding {
    pub fn with_help(self, help: impl Into<String>) -> Self {
        Self { help: Some(help.into()), ..self }
    }

    /// With the check's name and the cure.
    pub fn in_a_line(&self) -> String {
        let help = self.help.as_ref().map_or(String::new(), |help| format!("; {help}"));
        format!("{} [{}]{help}", self.subject_and_message(), self.check)
    }

    /// `devices 0-7: present`.
    pub fn subject_and_message(&self) -> String {
        match self.device_ids[..] {
            [] => self.message.clone(),
            _ => {
                format!("{}: {}", numbered("device", self.device_ids.iter().copied()), self.message)
            }
        }
    }
}

/// Joins the devices that have the same result, so that a healthy server has one line for each
/// check.
pub(super) fn by_device(
    results: impl IntoIterator<Item = (PhysicalDeviceId, Finding)>,
) -> Vec<Finding> {
    let mut findings: Vec<Finding> = Vec::new();
    for (device, result) in results {
        match findings
            .iter_mut()
            .find(|known| (known.verdict, &known.message) == (result.verdict, &result.message))
        {
            Some(known) => known.device_ids.push(device),
            None => findings.push(Finding { device_ids: vec![device], ..result }),
        }
    }
    findings
}
