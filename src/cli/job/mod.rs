//! From flags and the job file to a [`JobSpec`]: the part that `env`, `launch` and `exec` share.

mod args;
pub(super) mod file;
mod keys;
mod paths;
pub(super) mod reread;
mod roles;
mod text;

use std::path::Path;

pub(super) use args::{CommonArgs, JobArgs, RunArgs};

use super::context::Context;
use super::{CliError, output};
use crate::event::Remark;
use crate::plan::{PlanFault, with_process_settings};
use crate::spec::Shown;
use crate::text::shown;
use crate::{JobSpec, PhysicalDeviceId, Profile, RankId, expand_hosts};

macro_rules! define_common_settings {
    (common { $($name:ident: $type:ty,)* } $($per_launcher:tt)*) => {
        /// A spec that holds only the per-process settings among these flags.
        fn common_settings(flags: &CommonArgs) -> JobSpec {
            JobSpec { $($name: flags.$name.clone(),)* ..JobSpec::default() }
        }
    };
}
with_process_settings!(define_common_settings);

impl JobArgs {
    pub fn spec(&self, context: &Context) -> Result<JobSpec, CliError> {
        if self.command.is_empty() && context.ends_in_separator {
            return Err(CliError::new(
                "there is no command after `--`",
                "write the command after `--`, or remove the `--`",
            ));
        }
        let usual_profile =
            if self.nproc_per_node.is_some() { Profile::Torch } else { Profile::Ascend };
        if self.role.is_some() && context.roles.iter().all(|role| role.name.is_empty()) {
            return Err(CliError::new(
                "--role needs a job file that has [role.NAME]",
                "pass the job file with --job",
            ));
        }
        let default = self.profile.unwrap_or(usual_profile);
        let mut roles = context.roles.clone();
        let mut profiles = Vec::new();
        for role in &mut roles {
            profiles.push(*role.overrides.profile.get_or_insert(default));
        }
        // The job's table must suit the profile that needs the most from a table.
        let most_demanding =
            profiles.iter().find(|profile| profile.reads_table(2, false)).or(profiles.first());
        if self.command.is_empty()
            && let Some(role) =
                roles.iter().find(|role| role.command.is_empty() && !role.name.is_empty())
        {
            let fault = PlanFault::option("it has no command", "add the key `command` to the role");
            return Err(CliError::of_job(role.fault_at("", fault)));
        }
        Ok(JobSpec {
            command: self.command.clone(),
            profile: most_demanding.copied().unwrap_or(default),
            roles,
            job_file: context.job_file_origin.clone(),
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
            chip: self.chip,
            allow: self.allow.clone(),
            no_check: self.no_check,
            host_root: context.named_root.clone(),
            tool_timeout: context.process_env.machine.tool_timeout,
            ..common_settings(self)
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
            clean_env: self.clean_env,
            events: self.events.clone(),
            detach: self.detach,
            skip_ranks: skipped.copied().map(RankId).collect(),
            grace: self.grace.0,
            wait_children: self.wait_children,
            stop_children: self.stop_children,
            notify: self.notify.clone().map(|words| words.0).unwrap_or_default(),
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
            container: self.ssh.container.clone(),
            ..spec
        };
        if spec.is_cluster() {
            let ssh = self.ssh.settings()?;
            spec.ssh_command = ssh.command;
            spec.remote_command = ssh.remote;
            spec.named_commands = ssh.named_commands;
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
