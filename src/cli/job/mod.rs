//! From flags and the job file to a [`JobSpec`]: the part that `env`, `launch` and `exec` share.

mod args;
pub(super) mod file;
mod roles;
mod scalars;

use std::path::Path;

pub(super) use args::{CommonArgs, JobArgs, RunArgs};

use super::context::Context;
use super::{CliError, output};
use crate::event::Remark;
use crate::job::prepare::PrepareError;
use crate::spec::Shown;
use crate::text::shown;
use crate::{JobSpec, PhysicalDeviceId, Profile, RankId, expand_hosts};

impl JobArgs {
    pub fn spec(&self, context: &Context) -> Result<JobSpec, CliError> {
        if self.command.is_empty() && context.ends_in_separator {
            return Err("there is no command after `--`; write one, or leave `--` out".into());
        }
        let usual_profile =
            if self.nproc_per_node.is_some() { Profile::Torch } else { Profile::Ascend };
        if self.role.is_some() && context.roles.iter().all(|role| role.name.is_empty()) {
            return Err("--role needs a job file that has [role.NAME]; pass it with --job".into());
        }
        let default = self.profile.unwrap_or(usual_profile);
        let mut roles = context.roles.clone();
        let profiles: Vec<Profile> =
            roles.iter_mut().map(|role| *role.profile.get_or_insert(default)).collect();
        // The job's table must serve the role that asks the most of it.
        let most_demanding =
            profiles.iter().find(|profile| profile.reads_table(2, false)).or(profiles.first());
        if let Some(role) = roles.iter().find(|role| {
            role.command.is_empty() && self.command.is_empty() && !role.name.is_empty()
        }) {
            return Err(role.fault("", "it has no command; give it one").into());
        }
        Ok(JobSpec {
            command: self.command.clone(),
            profile: most_demanding.copied().unwrap_or(default),
            roles,
            only_role: self.role.clone(),
            table: self.named_table()?.map(Path::to_owned),
            no_table: self.no_table,
            server_index: self.server_index,
            devices: self.devices.or(self.nproc_per_node),
            servers: self.servers,
            master_addr: self.master_addr.clone(),
            master_port: self.master_port,
            log_dir: self.log_dir.clone(),
            ..self.common.spec(context)?
        })
    }
}

impl CommonArgs {
    pub fn spec(&self, context: &Context) -> Result<JobSpec, CliError> {
        if let Some(path) = &context.job_file {
            output::note(format_args!("using the job file {}", shown(path)));
        }
        let device_ids = self
            .device_ids
            .as_ref()
            .map(|ids| ids.0.iter().copied().map(PhysicalDeviceId).collect());
        Ok(JobSpec {
            cwd: context.cwd()?,
            job_id: self.job_id.clone(),
            table: self.table.clone(),
            wait: self.wait,
            server_id: self.server_id.clone(),
            host_ip: self.host_ip,
            device_ids,
            env: self.env.clone(),
            source: self.source.clone(),
            chdir: self.chdir.clone(),
            batch_per_device: self.batch_per_device,
            samples_per_epoch: self.samples_per_epoch,
            work_path: self.work_path.clone(),
            cache_path: self.cache_path.clone(),
            dump_graph: self.dump_graph.clone(),
            physical_ids: self.physical_ids,
            devices_per_process: self.devices_per_process.unwrap_or_default(),
            bind_cpus: self.bind_cpus,
            log_name: self.log_name.clone(),
            chip: self.chip,
            allow: self.allow.clone(),
            no_check: self.no_check,
            host_root: context.named_root.clone(),
            tool_timeout: context.process_env.machine.tool_timeout,
            ..JobSpec::default()
        })
    }
}

impl RunArgs {
    pub fn add_to(&self, spec: JobSpec) -> Result<JobSpec, CliError> {
        let skipped = self.skip_rank.iter().flat_map(|ranks| &ranks.0);
        let mut spec = JobSpec {
            show: self.show.clone().unwrap_or(Shown::All),
            pick_free: self.pick_free,
            hosts: self.hosts.entries()?,
            forward_env: self.forward_env.clone(),
            events: self.events.clone(),
            detach: self.detach,
            skip_ranks: skipped.copied().map(RankId).collect(),
            grace: self.grace,
            wait_children: self.wait_children,
            max_restarts: self.max_restarts,
            timeout: self.timeout,
            hang_timeout: self.hang_timeout,
            progress_file: self.progress_file.clone(),
            spares: if self.spares.is_empty() {
                Vec::new()
            } else {
                expand_hosts(&self.spares.join(","))?
            },
            lost_after: self.lost_after.unwrap_or(spec.lost_after),
            ssh: self.ssh.ssh,
            ..spec
        };
        if spec.is_cluster() {
            let ssh = self.ssh.settings()?;
            spec.ssh_command = ssh.command;
            spec.remote_command = ssh.remote;
        }
        Ok(spec)
    }
}

pub(super) fn say_remark(remark: Remark) {
    match remark {
        Remark::Note(message) => output::note(message),
        Remark::Warning(message) => output::warning(message),
    }
}

impl CliError {
    /// A table's errors are shown in their places, and a missing program has the shell's status.
    pub(super) fn of_job(error: impl Into<PrepareError>) -> Self {
        match error.into() {
            PrepareError::NoTable(file) => file.input.has_no_job(&file.report),
            PrepareError::InvalidTable(file) => {
                file.input.refuse(&file.report, "; mend it, or waive a rule with --allow RULE")
            }
            PrepareError::Start(error) => {
                Self { message: error.to_string(), status: Some(error.exit_status()) }
            }
            error => error.into(),
        }
    }
}
