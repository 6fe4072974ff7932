//! The checks before starting, as refusals and warnings.

use super::ServerPlan;
use super::error::PrepareError;
use super::tool_checks::ToolChecks;
use crate::check::{Reader, ValidateOptions, validate};
use crate::doctor::checks::ENVIRONMENT;
use crate::doctor::{CheckStatus, CheckTarget, Finding};
use crate::event::Remark;
use crate::format::Document;
use crate::launch::check_programs;
use crate::plan::{Environment, Profile};
use crate::spec::{JobSpec, ProcessEnv};

impl ServerPlan {
    pub fn preflight(
        &self,
        spec: &JobSpec,
        process_env: &ProcessEnv,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<(), PrepareError> {
        check_programs(&self.plan, process_env.variable("PATH").map(AsRef::as_ref))?;
        self.check_machine(spec, process_env, remark)?;
        if self.plan.profile == Profile::MindIe && !spec.no_check {
            self.check_for_mindie(spec)?;
        }
        if self.host.devices().is_empty() {
            remark(Remark::Note("this machine has no NPU; the ranks run anyway".to_owned()));
        }
        Ok(())
    }

    /// Those that run no tool. Only a device that is missing, or an example address, is a refusal.
    fn check_machine(
        &self,
        spec: &JobSpec,
        process_env: &ProcessEnv,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<(), PrepareError> {
        let Self { plan, table, host, check_options, .. } = self;
        let environment = &self.ranks_environment();
        let check_target = CheckTarget {
            environment,
            ..process_env.check_target(table, plan.server_index, host, check_options)
        };
        let devices: Vec<_> =
            plan.processes.iter().flat_map(|process| process.physical_device_ids.clone()).collect();
        let mut findings = check_target.check_before_start(&devices);
        if plan.profile == Profile::MindIe {
            findings.extend(check_target.container_address());
        }
        findings.retain(|finding| {
            finding.status != CheckStatus::Passed && !spec.is_waived(&finding.check)
        });
        // A user who may open no device at all may mean to run on CPUs.
        let is_hopeless = |finding: &Finding| {
            finding.status == CheckStatus::Failed
                && finding.check != ENVIRONMENT.name
                && host.closed != host.devices
        };
        let (failed, doubtful): (Vec<_>, Vec<_>) = findings.into_iter().partition(is_hopeless);
        if let Some(first) = failed.first() {
            return Err(PrepareError::Check {
                server: plan.server_index,
                server_id: plan.server_id.clone(),
                finding: Box::new(first.clone()),
                others: failed.len() - 1,
            });
        }
        for finding in doubtful {
            remark(Remark::Warning(finding.in_a_line()));
        }
        Ok(())
    }

    /// The checks that run the driver's tools, for the devices that this plan uses.
    pub fn tool_checks(&self, spec: &JobSpec, process_env: &ProcessEnv) -> Option<ToolChecks> {
        if spec.no_check || self.plan.locks.is_empty() {
            return None;
        }
        let used = self.plan.processes.iter().flat_map(|process| &process.physical_device_ids);
        Some(ToolChecks {
            table: self.table.clone(),
            index: self.plan.server_index,
            machine: process_env.machine.clone(),
            host: self.host.clone(),
            devices: used.copied().collect(),
            environment: self.ranks_environment(),
            check_options: self.check_options.clone(),
        })
    }

    fn ranks_environment(&self) -> Environment {
        let mut environment = self.options.base().clone();
        environment
            .extend(self.plan.processes.last().into_iter().flat_map(|rank| rank.env.clone()));
        environment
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
