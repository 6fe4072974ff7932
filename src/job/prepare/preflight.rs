//! The checks before starting, as refusals and warnings.

use super::error::shell_word;
use super::tool_checks::ToolChecks;
use super::{PrepareError, Preparer, ServerPlan};
use crate::check::{Reader, ValidateOptions, validate};
use crate::doctor::checks::ENVIRONMENT;
use crate::doctor::{CheckStatus, CheckTarget, Finding};
use crate::files::is_stdio;
use crate::format::Document;
use crate::input::DEFAULT_TABLE;
use crate::launch::check_programs;
use crate::plan::{Environment, Plan, Profile};
use crate::table::PhysicalDeviceId;
use crate::text::brief;

impl Preparer<'_> {
    pub(super) fn preflight(&mut self, planned: &ServerPlan) -> Result<(), PrepareError> {
        check_programs(&planned.plan, self.process_env.variable("PATH").map(AsRef::as_ref))?;
        self.check_machine(planned)?;
        if planned.plan.profile == Profile::MindIe && !self.spec.no_check {
            self.check_for_mindie(&planned.plan)?;
        }
        if planned.ignores_npus {
            self.note("the table is an example, so the built-in check ignores this machine's NPUs");
        } else if planned.host.devices().is_empty() {
            self.note("this machine has no NPU; the ranks run anyway");
        }
        Ok(())
    }

    /// The checks that run no tool. Only a missing device or an example address is a refusal.
    fn check_machine(&mut self, planned: &ServerPlan) -> Result<(), PrepareError> {
        let ServerPlan { plan, table, host, check_options, .. } = planned;
        let target = CheckTarget {
            environment: &planned.ranks_environment(),
            ..self.process_env.check_target(table, plan.server_index, host, check_options)
        };
        let mut findings = target.check_before_start(&planned.used_devices());
        if plan.profile == Profile::MindIe {
            findings.extend(target.container_address());
        }
        findings.retain(|finding| {
            finding.status != CheckStatus::Passed && !self.spec.is_waived(&finding.check)
        });
        // A user who may open no device at all may mean to run on CPUs.
        if host.closed != host.devices {
            let mut failed = findings.iter().filter(|finding| {
                finding.status == CheckStatus::Failed && finding.check != ENVIRONMENT.name
            });
            if let Some(first) = failed.next() {
                return Err(self.refuse_finding(plan, first, failed.count()));
            }
        }
        for finding in findings {
            self.warn(finding.one_line());
        }
        Ok(())
    }

    fn refuse_finding(&self, plan: &Plan, finding: &Finding, others: usize) -> PrepareError {
        let mut problem = format!(
            "server {} ({}), {}",
            plan.server_index,
            brief(&plan.server_id),
            finding.subject_and_message()
        );
        if others > 0 {
            problem += &format!(" (and {others} more; see `ranktable doctor`)");
        }
        // A check's help names `gen` in general. Here the table's file is known, and it exists.
        let help = finding.help.as_deref().unwrap_or_default();
        let help = help.replace("`ranktable gen --force`", &self.how_to_replace_table());
        let check = &finding.check;
        PrepareError::of_check(check, problem, format!("{help}; or pass --allow {check}"))
    }

    /// The command that replaces the job's table with a real one, and what follows from that.
    fn how_to_replace_table(&self) -> String {
        let source = self.table_source();
        let mut command = "ranktable gen --force".to_owned();
        if self.spec.is_cluster() {
            command += " --ssh --hosts A,B";
        }
        if !is_stdio(&source.path) && source.label() != DEFAULT_TABLE {
            command += &format!(" -o {}", shell_word(&source.label()));
        }
        if self.spec.is_cluster() {
            return format!("`{command}`");
        }
        format!(
            "`{command}` and launch without --server-index or --server-id (for several servers, \
             add --ssh --hosts A,B to gen)"
        )
    }

    /// The checks that run the driver's tools, for the devices that the plan uses.
    pub(super) fn tool_checks(&self, planned: &ServerPlan) -> Option<ToolChecks> {
        if self.spec.no_check || planned.plan.locks.is_empty() {
            return None;
        }
        Some(ToolChecks {
            table: planned.table.clone(),
            index: planned.plan.server_index,
            machine: self.process_env.machine.clone(),
            host: planned.host.clone(),
            devices: planned.used_devices(),
            environment: planned.ranks_environment(),
            check_options: planned.check_options.clone(),
        })
    }

    fn check_for_mindie(&self, plan: &Plan) -> Result<(), PrepareError> {
        let Some(file) = plan.files.first() else { return Ok(()) };
        let options = ValidateOptions {
            reader: Some(Reader::MindIe),
            allow: self.spec.allow.clone(),
            ..ValidateOptions::default()
        };
        let report = validate(&Document::parse(&*file.content), &options);
        let Some(error) = report.first_error() else { return Ok(()) };
        let problem = format!("MindIE would refuse the table: {}", error.message);
        Err(PrepareError::of_check(error.rule, problem, &error.help))
    }
}

impl ServerPlan {
    pub fn used_devices(&self) -> Vec<PhysicalDeviceId> {
        self.plan
            .processes
            .iter()
            .flat_map(|process| &process.physical_device_ids)
            .copied()
            .collect()
    }

    fn ranks_environment(&self) -> Environment {
        let mut environment = self.options.base().clone();
        if let Some(rank) = self.plan.processes.last() {
            environment.extend(rank.env.clone());
        }
        environment
    }
}
