//! The slow work behind `--spares`: examining servers, vetting spares, and stopping replaced
//! servers. Each call waits for ssh and the driver's tools.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use crate::check::{ValidateOptions, validate};
use crate::doctor::{CheckOptions, CheckResults, CheckStatus, Finding, compare};
use crate::format::Document;
use crate::generate::HostEntry;
use crate::remote::{
    CheckRequest, Evict, Question, ServerSlot, SharedTable, SketchHost, Ssh, ask, ask_all,
    load_shared,
};
use crate::spec::JobSpec;
use crate::table::RankTable;
use crate::transform::replace_server;

/// A device's memory is freed a moment after its process has died.
const SECOND_LOOK: Duration = Duration::from_secs(3);

/// How the servers are examined, and what they were like at the start.
pub(crate) struct ServerChecker {
    ssh: Ssh,
    check_options: CheckOptions,
    is_checking: bool,
    job_id: String,
    baseline: BTreeMap<String, CheckResults>,
}

/// A spare that is fit to take a server's place.
pub(crate) struct Candidate {
    pub table: RankTable,
    pub examination: CheckResults,
    pub warnings: Vec<String>,
}

impl ServerChecker {
    /// It examines all servers now, if the job has spares.
    pub fn new(spec: &JobSpec, table: &SharedTable, hosts: &BTreeMap<usize, String>) -> Self {
        let mut checker = Self {
            ssh: Ssh::from(spec),
            check_options: spec.check_options(table.is_shape),
            is_checking: !spec.no_check,
            job_id: spec.job_id.as_ref().map(ToString::to_string).unwrap_or_default(),
            baseline: BTreeMap::new(),
        };
        if !spec.spares.is_empty() && checker.is_checking {
            let questions = hosts
                .iter()
                .map(|(index, host)| (host.as_str(), checker.request(*index, &table.text)));
            let answers = ask_all(&checker.ssh, questions, &mut drop);
            let answered = hosts
                .values()
                .zip(answers)
                .filter_map(|(host, answer)| Some((host.clone(), answer.ok()?)));
            checker.baseline = answered.collect();
        }
        checker
    }

    fn request(&self, index: usize, table: &str) -> CheckRequest {
        CheckRequest {
            table: table.to_owned(),
            index,
            path: None,
            check_options: self.check_options.clone(),
            should_ping: false,
            own_job: Some(self.job_id.clone()),
        }
    }

    fn ask<Q: Question>(&self, host: &str, question: Q) -> Result<Q::Answer, String> {
        ask(&self.ssh, host, question).map_err(|error| error.to_string())
    }

    fn with<'e>(
        &self,
        verdict: CheckStatus,
        findings: &'e [Finding],
    ) -> impl Iterator<Item = &'e Finding> {
        findings.iter().filter(move |finding| {
            finding.status == verdict && !self.check_options.allow.contains(&finding.check)
        })
    }

    fn unsound(examination: &CheckResults) -> BTreeSet<&str> {
        let findings = examination
            .findings
            .iter()
            .filter(|finding| matches!(finding.status, CheckStatus::Failed | CheckStatus::Unknown));
        findings.map(|finding| finding.check.as_str()).collect()
    }

    /// `before` is for a former spare. A server that does not answer is a matter of contact.
    pub(crate) fn examine(
        &self,
        index: usize,
        host: &str,
        table: &str,
        before: Option<&CheckResults>,
    ) -> Option<String> {
        let excused = Self::unsound(before.or(self.baseline.get(host))?);
        let look = || {
            let now = self.ask(host, self.request(index, table)).ok()?;
            let mut failed = self.with(CheckStatus::Failed, &now.findings);
            failed.find(|finding| !excused.contains(finding.check.as_str())).map(Finding::in_a_line)
        };
        look()?;
        std::thread::sleep(SECOND_LOOK);
        look()
    }

    pub(crate) fn vet(&self, index: usize, spare: &str, table: &str) -> Result<Candidate, String> {
        let entry = HostEntry { name: spare.to_owned(), slots: None };
        let mut survey = self.ask(spare, SketchHost { host: entry.host().to_owned() })?;
        let old = load_shared(table).map_err(|error| error.to_string())?;
        if self.check_options.is_made {
            // Nothing reads such a table's addresses.
            let has_addresses =
                old.servers()[index].devices().iter().any(|device| device.ip().is_some());
            survey.devices.retain(|device| !has_addresses || !device.addresses.is_empty());
        }
        let new = replace_server(&old, index, entry.host(), &survey)
            .map_err(|error| error.to_string())?;
        let text = new.to_json();
        let options = ValidateOptions {
            chip: self.check_options.chip,
            allow: self.check_options.allow.clone(),
            ..ValidateOptions::default()
        };
        let report = validate(&Document::parse(&*text), &options);
        if let Some(error) =
            report.first_error().filter(|_| self.is_checking && !self.check_options.is_made)
        {
            return Err(format!(
                "HCCL would refuse the table with it: {} [{}]",
                error.message, error.rule
            ));
        }
        if !self.is_checking {
            return Ok(Candidate {
                table: new,
                examination: CheckResults::default(),
                warnings: Vec::new(),
            });
        }
        let found = self.ask(spare, self.request(index, &text))?;
        // What no server passed, the job does without.
        let is_needed = |finding: &&Finding| {
            self.baseline.values().any(|own| !Self::unsound(own).contains(finding.check.as_str()))
        };
        let mut compared: Vec<(&str, &CheckResults)> =
            self.baseline.iter().take(1).map(|(host, own)| (host.as_str(), own)).collect();
        compared.push((spare, &found));
        let differences = compare(&compared);
        let failed = self
            .with(CheckStatus::Failed, &found.findings)
            .chain(self.with(CheckStatus::Failed, &differences));
        if let Some(finding) = failed.into_iter().find(is_needed) {
            return Err(finding.in_a_line());
        }
        let unknown = self.with(CheckStatus::Unknown, &found.findings);
        let warnings = unknown
            .map(|finding| {
                format!("the spare {spare} could not be checked: {}", finding.in_a_line())
            })
            .collect();
        Ok(Candidate { table: new, examination: found, warnings })
    }

    pub(crate) fn evict(&self, host: &str, slot: &ServerSlot) -> Option<String> {
        self.ask(host, Evict(slot.clone())).err()
    }
}
