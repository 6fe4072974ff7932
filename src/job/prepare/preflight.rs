//! The checks before starting, as refusals and warnings.

use itertools::Itertools;

use super::tool_checks::ToolChecks;
use super::{PrepareError, Preparer, ServerPlan};
use crate::check::{Reader, ValidateOptions, validate};
use crate::doctor::checks::{ENVIRONMENT, NESTED_LAUNCHER};
use crate::doctor::launchers::RankCommand;
use crate::doctor::{CheckStatus, CheckTarget, Finding};
use crate::files::is_stdio;
use crate::format::Document;
use crate::input::DEFAULT_TABLE;
use crate::launch::check_programs;
use crate::plan::{Environment, Plan, Process, Profile};
use crate::table::PhysicalDeviceId;
use crate::text::{brief, shell_word};

impl Preparer<'_> {
    pub(super) fn preflight(&mut self, planned: &ServerPlan) -> Result<(), PrepareError> {
        self.check_for_launchers(planned)?;
        self.warn_of_unequal_servers(planned);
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

    /// Refuses a launcher as the command of several ranks, since each would start all the ranks.
    fn check_for_launchers(&self, planned: &ServerPlan) -> Result<(), PrepareError> {
        if self.spec.is_waived(NESTED_LAUNCHER.name) {
            return Ok(());
        }
        let ranks = planned.plan.processes.iter().filter(|process| process.rank.is_some());
        for (_, ranks) in &ranks.chunk_by(|process| &process.instance) {
            let ranks = ranks.collect_vec();
            let [first, _, ..] = ranks[..] else { continue };
            let command = planned.command_of(first);
            if !command.starts_ranks(planned.host.devices().len()) {
                continue;
            }
            let program = command.program();
            let problem = format!(
                "{program} is a launcher, so each of the {} ranks on this server would start ranks \
                 of its own",
                ranks.len()
            );
            let mut cure = NESTED_LAUNCHER.cure.to_owned();
            if ["torchrun", "msrun"].contains(&program) || program.starts_with("torch.") {
                cure += &format!("; or run `ranktable {program}` with {program}'s own arguments");
            }
            cure += &format!("; or pass --allow {}", NESTED_LAUNCHER.name);
            return Err(PrepareError::of_check(NESTED_LAUNCHER.name, problem, cure));
        }
        Ok(())
    }

    /// accelerate gives every server the same share of `--num_processes`.
    fn warn_of_unequal_servers(&mut self, planned: &ServerPlan) {
        let has_total =
            self.spec.command.iter().any(|word| word.to_string_lossy().contains("@WORLD_SIZE@"));
        let mut wrappers = planned.plan.processes.iter().filter(|process| process.is_wrapper);
        if has_total
            && wrappers.any(|process| planned.command_of(process).is_accelerate())
            && !planned.table.servers().iter().map(|server| server.devices().len()).all_equal()
        {
            self.warn(
                "the servers have different numbers of devices, but accelerate divides \
                 --num_processes equally; run accelerate with `sh -c`, and pass --num_processes \
                 $((NNODES * NPROC_PER_NODE))",
            );
        }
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
            command += &format!(" -o {}", shell_word(source.label()));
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
        // `doctor` has made these checks before it starts a probe.
        if self.spec.no_check || self.spec.probe.is_some() || planned.plan.locks.is_empty() {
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
        let problem = format!("MindIE would reject the table: {}", error.message);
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

    fn command_of(&self, process: &Process) -> RankCommand {
        let mut environment = self.options.inherited.clone();
        environment.retain(|name, _| !process.unset.contains(name));
        environment.extend(process.env.clone());
        RankCommand::new(&process.argv, environment)
    }

    fn ranks_environment(&self) -> Environment {
        let mut environment = self.options.base().clone();
        if let Some(rank) = self.plan.processes.last() {
            environment.extend(rank.env.clone());
        }
        environment
    }
}
