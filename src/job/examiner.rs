//! The slow work behind `--spares`: examining servers, vetting spares, and stopping replaced
//! servers. Each call waits for ssh and the driver's tools.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use super::link::protocol::{Consultation, Post, Reply, Request, SharedTable, load_shared};
use super::link::{LinkError, Ssh, ask_all};
use super::spec::JobSpec;
use crate::check::{ValidateOptions, validate};
use crate::doctor::{CheckStatus, Examination, Finding, Terms, compare};
use crate::format::Document;
use crate::generate::HostEntry;
use crate::table::RankTable;
use crate::transform::replace_server;

/// A device's memory is freed a moment after its process has died.
const SECOND_LOOK: Duration = Duration::from_secs(3);

/// How the servers are examined, and what they were like at the start.
pub(crate) struct Examiner {
    ssh: Ssh,
    terms: Terms,
    is_checking: bool,
    job_id: String,
    baseline: BTreeMap<String, Examination>,
}

/// A spare that is fit to take a server's place.
pub(super) struct Candidate {
    pub table: RankTable,
    pub examination: Examination,
    pub warnings: Vec<String>,
}

impl Examiner {
    /// It examines all servers now, if the job has spares.
    pub fn new(spec: &JobSpec, table: &SharedTable, hosts: &BTreeMap<usize, String>) -> Self {
        let mut examiner = Self {
            ssh: Ssh {
                command: spec.ssh_command.clone(),
                remote: spec.remote_command.clone(),
                cwd: None,
            },
            terms: Terms { is_made: table.is_shape, chip: spec.chip, allow: spec.allow.clone() },
            is_checking: !spec.no_check,
            job_id: spec.job_id.as_ref().map(ToString::to_string).unwrap_or_default(),
            baseline: BTreeMap::new(),
        };
        if !spec.spares.is_empty() && examiner.is_checking {
            let (indices, logins): (Vec<usize>, Vec<String>) = hosts.clone().into_iter().unzip();
            let answers = examiner.consult(&logins, &indices, &table.text);
            let answered = logins
                .into_iter()
                .zip(answers)
                .filter_map(|(login, answer)| Some((login, answer.ok()?)));
            examiner.baseline = answered.collect();
        }
        examiner
    }

    fn consult(
        &self,
        hosts: &[String],
        indices: &[usize],
        table: &str,
    ) -> Vec<Result<Examination, LinkError>> {
        let request = |position: usize| {
            Request::Consult(Box::new(Consultation {
                table: table.to_owned(),
                index: indices[position],
                path: None,
                terms: self.terms.clone(),
                should_ping: false,
                own_job: Some(self.job_id.clone()),
            }))
        };
        let pick = |reply| if let Reply::Examination(found) = reply { Some(*found) } else { None };
        ask_all(&self.ssh, hosts, request, pick, &mut drop)
    }

    fn ask<T>(
        &self,
        host: &str,
        request: impl Fn() -> Request,
        pick: fn(Reply) -> Option<T>,
    ) -> Result<T, String> {
        let answer = ask_all(&self.ssh, &[host.to_owned()], |_| request(), pick, &mut drop).pop();
        answer.unwrap_or(Err(LinkError::StrangeReply)).map_err(|error| error.to_string())
    }

    fn with<'e>(
        &self,
        verdict: CheckStatus,
        findings: &'e [Finding],
    ) -> impl Iterator<Item = &'e Finding> {
        findings.iter().filter(move |finding| {
            finding.status == verdict && !self.terms.allow.contains(&finding.check)
        })
    }

    fn unsound(examination: &Examination) -> BTreeSet<&str> {
        let findings = examination
            .findings
            .iter()
            .filter(|finding| matches!(finding.status, CheckStatus::Failed | CheckStatus::Unknown));
        findings.map(|finding| finding.check.as_str()).collect()
    }

    /// `before` is for a former spare. A server that does not answer is a matter of contact.
    pub(super) fn examine(
        &self,
        index: usize,
        host: &str,
        table: &str,
        before: Option<&Examination>,
    ) -> Option<String> {
        let excused = Self::unsound(before.or(self.baseline.get(host))?);
        let look = || {
            let now = self.consult(&[host.to_owned()], &[index], table).pop()?.ok()?;
            let mut failed = self.with(CheckStatus::Failed, &now.findings);
            failed.find(|finding| !excused.contains(finding.check.as_str())).map(Finding::in_a_line)
        };
        look()?;
        std::thread::sleep(SECOND_LOOK);
        look()
    }

    pub(super) fn vet(&self, index: usize, spare: &str, table: &str) -> Result<Candidate, String> {
        let entry = HostEntry { name: spare.to_owned(), slots: None };
        let pick = |reply| if let Reply::Survey(survey) = reply { Some(survey) } else { None };
        let mut survey =
            self.ask(spare, || Request::Sketch { host: entry.host().to_owned() }, pick)?;
        let old = load_shared(table).map_err(|error| error.to_string())?;
        if self.terms.is_made {
            // Nothing reads such a table's addresses.
            let has_addresses =
                old.servers()[index].devices().iter().any(|device| device.ip().is_some());
            survey.devices.retain(|device| !has_addresses || !device.addresses.is_empty());
        }
        let new = replace_server(&old, index, entry.host(), &survey)
            .map_err(|error| error.to_string())?;
        let text = new.to_json();
        let options = ValidateOptions {
            chip: self.terms.chip,
            allow: self.terms.allow.clone(),
            ..ValidateOptions::default()
        };
        let report = validate(&Document::parse(&*text), &options);
        if let Some(error) =
            report.first_error().filter(|_| self.is_checking && !self.terms.is_made)
        {
            return Err(format!(
                "HCCL would refuse the table with it: {} [{}]",
                error.message, error.rule
            ));
        }
        if !self.is_checking {
            return Ok(Candidate {
                table: new,
                examination: Examination::default(),
                warnings: Vec::new(),
            });
        }
        let answer = self.consult(&[spare.to_owned()], &[index], &text).pop();
        let found =
            answer.unwrap_or(Err(LinkError::StrangeReply)).map_err(|error| error.to_string())?;
        // What no server passed, the job does without.
        let is_needed = |finding: &&Finding| {
            self.baseline.values().any(|own| !Self::unsound(own).contains(finding.check.as_str()))
        };
        let mut compared: Vec<(&str, &Examination)> =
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

    pub(super) fn evict(&self, host: &str, post: &Post) -> Option<String> {
        let pick = |reply| matches!(reply, Reply::Done).then_some(());
        self.ask(host, || Request::Evict(post.clone()), pick).err()
    }
}
