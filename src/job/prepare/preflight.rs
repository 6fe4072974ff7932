//! The checks before starting, as refusals and warnings.

use super::error::PrepareError;
use super::{Remark, ServerPlan};
use crate::check::{Reader, ValidateOptions, validate};
use crate::doctor::{Patient, Verdict};
use crate::format::Document;
use crate::job::spec::JobSpec;
use crate::job::surroundings::Surroundings;
use crate::launch::check_programs;
use crate::plan::Profile;

impl ServerPlan {
    pub fn preflight(
        &self,
        spec: &JobSpec,
        surroundings: &Surroundings,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<(), PrepareError> {
        check_programs(&self.plan, surroundings.variable("PATH").map(AsRef::as_ref))?;
        self.check_devices(spec, surroundings, remark)?;
        if self.plan.profile == Profile::MindIe && !spec.no_check {
            self.check_for_mindie(spec)?;
        }
        if self.host.devices().is_empty() {
            remark(Remark::Note("this machine has no NPU; the ranks run anyway".to_owned()));
        }
        Ok(())
    }

    fn check_devices(
        &self,
        spec: &JobSpec,
        surroundings: &Surroundings,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<(), PrepareError> {
        let Self { plan, table, host, .. } = self;
        let Surroundings { environment, machine } = surroundings;
        let patient =
            Patient { table, index: plan.server_index, machine, host, environment, is_made: false };
        let devices: Vec<_> =
            plan.processes.iter().flat_map(|process| process.physical_device_ids.clone()).collect();
        let findings = patient.preflight(&devices, |check| spec.is_waived(check));
        let mut failed = findings.iter().filter(|finding| finding.verdict == Verdict::Failed);
        if let Some(first) = failed.next() {
            return Err(PrepareError::Check {
                server: plan.server_index,
                server_id: plan.server_id.clone(),
                finding: Box::new(first.clone()),
                others: failed.count(),
            });
        }
        if let Some(unknown) = findings.first() {
            remark(Remark::Warning(format!(
                "{} [{}]",
                unknown.subject_and_message(),
                unknown.check
            )));
        }
        Ok(())
    }

    fn check_for_mindie(&self, spec: &JobSpec) -> Result<(), PrepareError> {
        let Some(file) = self.plan.files.first() else { return Ok(()) };
        let options = ValidateOptions {
            reader: Some(Reader::MindIe),
            allow: spec.allow.clone(),
            ..ValidateOptions::default()
        };
        match validate(&Document::parse(&*file.content), &options).first_error() {
            Some(error) => Err(PrepareError::NotForMindIe(Box::new(error.clone()))),
            None => Ok(()),
        }
    }
}
