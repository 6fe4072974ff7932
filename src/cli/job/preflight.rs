//! The checks before starting, as refusals and warnings.

use super::{Job, JobArgs};
use crate::cli::Refusal;
use crate::cli::context::Context;
use crate::cli::output;
use crate::doctor::checks::PORT_FREE;
use crate::doctor::{Patient, Verdict};
use crate::host::listeners_on;
use crate::text::brief;
use crate::{Document, Profile, Reader, ValidateOptions};

impl Job {
    pub fn preflight(&self, args: &JobArgs, context: &Context) -> Result<(), Refusal> {
        crate::launch::check_programs(&self.plan, context.variable("PATH").map(AsRef::as_ref))
            .map_err(Refusal::of_launch)?;
        let Self { plan, table, host, .. } = self;
        let patient = Patient {
            table,
            index: plan.server_index,
            machine: &context.machine,
            host,
            environment: &context.environment,
        };
        let devices: Vec<_> = plan
            .processes
            .iter()
            .flat_map(|process| process.physical_device_ids.iter().copied())
            .collect();
        let (failed, unknown): (Vec<_>, Vec<_>) = patient
            .preflight(&devices, |check| args.is_waived(check))
            .into_iter()
            .partition(|finding| finding.verdict == Verdict::Failed);
        if let Some(first) = failed.first() {
            let others = if failed.len() > 1 {
                format!(" (and {} more; see `ranktable doctor`)", failed.len() - 1)
            } else {
                String::new()
            };
            let (fault, check, help) = (
                first.subject_and_message(),
                &first.check,
                first.help.as_deref().unwrap_or_default(),
            );
            let server = format!("server {} ({})", plan.server_index, brief(&plan.server_id));
            return Err(format!(
                "{server}, {fault}{others} [{check}]; {help}; or pass --allow {check}"
            )
            .into());
        }
        unknown.first().inspect(|finding| {
            output::warning(format_args!("{} [{}]", finding.subject_and_message(), finding.check))
        });
        self.check_for_mindie(args)?;
        let ports: Vec<u16> = plan
            .processes
            .iter()
            .filter_map(|process| process.listens_on)
            .filter(|_| !args.is_waived(PORT_FREE.name))
            .collect();
        if let Some((port, holder)) = listeners_on(&ports).unwrap_or_default().first() {
            return Err(format!(
                "the meeting point's port {port} is in use by {holder} [port-free]; move it with --master-port"
            )
            .into());
        }
        if host.devices().is_empty() {
            output::note("this machine has no NPU; the ranks run anyway");
        }
        Ok(())
    }

    fn check_for_mindie(&self, args: &JobArgs) -> Result<(), Refusal> {
        let Some(file) = self
            .plan
            .files
            .first()
            .filter(|_| self.plan.profile == Profile::MindIe && !args.no_check)
        else {
            return Ok(());
        };
        let options = ValidateOptions {
            reader: Some(Reader::MindIe),
            allow: args.allow.clone(),
            ..ValidateOptions::default()
        };
        let report = crate::validate(&Document::parse(&*file.content), &options);
        match report.first_error() {
            Some(error) => Err(format!(
                "MindIE would refuse the table: {} [{}]; {}",
                error.message, error.rule, error.help
            )
            .into()),
            None => Ok(()),
        }
    }
}
