//! The slow work behind `--spares`: checking servers and spares, and stopping replaced servers.
//! Each call waits for ssh and the driver's tools.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use crate::check::{ValidateOptions, validate};
use crate::doctor::checks::SAME_FILES;
use crate::doctor::same_files::copies;
use crate::doctor::{CheckOptions, CheckResults, CheckStatus, Finding, compare};
use crate::event::NamedFile;
use crate::format::Document;
use crate::generate::HostEntry;
use crate::remote::{
    CheckRequest, ChecksumFiles, DialPeers, Evict, Question, ServerSlot, SharedTable, SketchHost,
    Ssh, ask, ask_all, load_shared,
};
use crate::spec::{Forwarded, JobSpec};
use crate::table::RankTable;
use crate::transform::replace_server;

/// A device's memory is freed a moment after its process has died.
const RECHECK_DELAY: Duration = Duration::from_secs(3);

/// Checks the servers of a running job, and the spares that may replace them.
pub(crate) struct ServerChecker {
    ssh: Ssh,
    check_options: CheckOptions,
    is_checking: bool,
    job_id: String,
    forwarded: Arc<Forwarded>,
    /// Each host's results from the start of the job.
    pub baseline: BTreeMap<String, CheckResults>,
}

/// A spare that is fit to take a server's place.
pub(crate) struct Candidate {
    pub table: RankTable,
    pub check_results: CheckResults,
    pub warnings: Vec<String>,
}

/// What a spare's files are compared with.
pub(crate) struct FilesToMatch {
    /// The server that is to be replaced, and the files that it had when it was prepared.
    pub host: String,
    pub at_start: Vec<NamedFile>,
    /// Other servers that use those files.
    pub peers: Vec<String>,
}

impl ServerChecker {
    /// Checks all servers at once for the baseline, if the job has spares.
    pub fn new(spec: &JobSpec, table: &SharedTable, hosts: &BTreeMap<usize, String>) -> Self {
        let mut checker = Self::with_baseline(spec, table, BTreeMap::new());
        if !spec.spares.is_empty() && checker.is_checking {
            let questions = hosts
                .iter()
                .map(|(index, host)| (host.as_str(), checker.request(*index, &table.text)));
            let answers = ask_all(&checker.ssh, questions, &mut drop);
            for (host, answer) in hosts.values().zip(answers) {
                if let Ok(results) = answer {
                    checker.baseline.insert(host.clone(), results);
                }
            }
        }
        checker
    }

    pub fn with_baseline(
        spec: &JobSpec,
        table: &SharedTable,
        baseline: BTreeMap<String, CheckResults>,
    ) -> Self {
        Self {
            ssh: Ssh::from(spec),
            check_options: spec.check_options(table.is_shape),
            is_checking: !spec.no_check,
            job_id: spec.job_id.as_ref().map(ToString::to_string).unwrap_or_default(),
            forwarded: Arc::clone(&spec.forwarded),
            baseline,
        }
    }

    /// Finds out whether a machine answers, by a question that costs it nothing.
    pub fn probe(&self, host: &str) -> Result<(), String> {
        self.ask(host, DialPeers(Vec::new())).map(drop)
    }

    fn request(&self, index: usize, table: &str) -> CheckRequest {
        CheckRequest {
            table: table.to_owned(),
            index,
            path: None,
            check_options: self.check_options.clone(),
            should_ping: false,
            own_job: Some(self.job_id.clone()),
            forwarded: Arc::clone(&self.forwarded),
        }
    }

    fn ask<Q: Question>(&self, host: &str, question: Q) -> Result<Q::Answer, String> {
        ask(&self.ssh, host, question).map_err(|error| error.to_string())
    }

    /// The findings with this status, except those that `--allow` skips.
    fn unwaived<'f>(
        &self,
        status: CheckStatus,
        findings: &'f [Finding],
    ) -> impl Iterator<Item = &'f Finding> {
        let allowed = &self.check_options.allow;
        findings.iter().filter(move |own| own.status == status && !allowed.contains(&own.check))
    }

    /// Returns a fault that the server did not have at the start, if two checks in a row find one.
    /// `before` is the baseline of a former spare. A server that does not answer has no fault here:
    /// the coordinator decides whether it is lost.
    pub(crate) fn find_new_fault(
        &self,
        index: usize,
        host: &str,
        table: &str,
        before: Option<&CheckResults>,
    ) -> Option<String> {
        let before = before.or(self.baseline.get(host))?;
        self.new_fault(index, host, table, before)?;
        std::thread::sleep(RECHECK_DELAY);
        self.new_fault(index, host, table, before)
    }

    fn new_fault(
        &self,
        index: usize,
        host: &str,
        table: &str,
        before: &CheckResults,
    ) -> Option<String> {
        let now = self.ask(host, self.request(index, table)).ok()?;
        let mut failed = self.unwaived(CheckStatus::Failed, &now.findings);
        failed.find(|finding| !is_unmet(before, &finding.check)).map(Finding::one_line)
    }

    /// Checks whether the spare can take the place of server `index`. The error says why not.
    pub(crate) fn check_spare(
        &self,
        index: usize,
        spare: &str,
        table: &str,
    ) -> Result<Candidate, String> {
        let entry = HostEntry { name: spare.to_owned(), slots: None };
        let mut survey = self.ask(spare, SketchHost { host: entry.host().to_owned() })?;
        let old = load_shared(table).map_err(|error| error.to_string())?;
        let has_addresses =
            old.servers()[index].devices().iter().any(|device| device.ip().is_some());
        let mut warnings = Vec::new();
        if has_addresses {
            warnings
                .extend(survey.notes.iter().map(|note| format!("on the spare {spare}, {note}")));
        }
        if self.check_options.is_shape_only {
            // Nothing reads the addresses of a generated table.
            survey.devices.retain(|device| !has_addresses || !device.addresses.is_empty());
        }
        let new = replace_server(&old, index, entry.host(), &survey)
            .map_err(|error| error.to_string())?;
        if !self.is_checking {
            let check_results = CheckResults::default();
            return Ok(Candidate { table: new, check_results, warnings });
        }
        let text = new.to_json();
        if !self.check_options.is_shape_only {
            self.validate(&text)?;
        }
        let found = self.ask(spare, self.request(index, &text))?;
        let mut compared: Vec<(&str, &CheckResults)> =
            self.baseline.iter().take(1).map(|(host, own)| (host.as_str(), own)).collect();
        compared.push((spare, &found));
        let differences = compare(&compared);
        for findings in [&found.findings, &differences] {
            for finding in self.unwaived(CheckStatus::Failed, findings) {
                // The job does not need a check that none of its servers passed.
                if self.baseline.values().any(|own| !is_unmet(own, &finding.check)) {
                    return Err(finding.one_line());
                }
            }
        }
        let unknown = self.unwaived(CheckStatus::Unknown, &found.findings).map(Finding::one_line);
        warnings
            .extend(unknown.map(|line| format!("the spare {spare} could not be checked: {line}")));
        Ok(Candidate { table: new, check_results: found, warnings })
    }

    /// Compares the spare's files with those that the other servers have now, since the user may
    /// have fixed the script. Returns the warnings, or as an error why the spare is unfit.
    pub(crate) fn compare_files(
        &self,
        spare: &str,
        files: &FilesToMatch,
    ) -> Result<Vec<String>, String> {
        if files.at_start.is_empty() {
            return Ok(Vec::new());
        }
        let paths: Vec<String> = files.at_start.iter().map(|file| file.path.clone()).collect();
        let of_spare = self.ask(spare, ChecksumFiles(paths.clone()))?;
        let questions = files.peers.iter().map(|peer| (&peer[..], ChecksumFiles(paths.clone())));
        let answers = ask_all(&self.ssh, questions, &mut drop);
        let mut hosts: Vec<(&str, &[NamedFile])> = Vec::new();
        for (peer, answer) in files.peers.iter().zip(&answers) {
            hosts.extend(answer.iter().map(|copies| (&peer[..], &copies[..])));
        }
        if hosts.is_empty() {
            hosts.push((&files.host, &files.at_start));
        }
        hosts.push((spare, &of_spare));
        let mut warnings = Vec::new();
        for differing in copies(&hosts).iter().filter(|copies| copies.stands_out(spare)) {
            let finding = format!("{} [{}]", differing.describe(), SAME_FILES.name);
            if differing.file.is_script() {
                return Err(finding);
            }
            warnings.push(finding);
        }
        Ok(warnings)
    }

    fn validate(&self, table: &str) -> Result<(), String> {
        let options = ValidateOptions {
            chip: self.check_options.chip,
            allow: self.check_options.allow.clone(),
            ..ValidateOptions::default()
        };
        let report = validate(&Document::parse(table), &options);
        let Some(error) = report.first_error() else { return Ok(()) };
        Err(format!(
            "HCCL would reject the table with this spare: {} [{}]",
            error.message, error.rule
        ))
    }

    /// Stops the job's processes on a replaced server. Returns the error, if that fails.
    pub(crate) fn evict(&self, host: &str, slot: &ServerSlot) -> Option<String> {
        self.ask(host, Evict(slot.clone())).err()
    }
}

/// Whether the check failed, or could not run.
fn is_unmet(results: &CheckResults, check: &str) -> bool {
    let mut findings = results.findings.iter().filter(|finding| finding.check == check);
    findings.any(|finding| matches!(finding.status, CheckStatus::Failed | CheckStatus::Unknown))
}
