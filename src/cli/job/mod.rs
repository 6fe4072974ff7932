//! From flags to a plan: the part that `env`, `launch` and `exec` share.

mod args;
pub(super) mod file;
mod preflight;
pub(super) mod server;
mod sourced;
mod table;

pub(super) use args::{JobArgs, RunArgs, Shown};
pub(super) use table::JobTable;

use super::Refusal;
use super::context::Context;
use super::output::{self, shown};
use crate::{Host, JobId, Plan, PlanOptions, Profile, RankId, RankTable};

/// Where schedulers put a job's id.
const JOB_ID_VARIABLES: [&str; 3] = ["SLURM_JOB_ID", "MINDX_TASK_ID", "MA_VJ_NAME"];

/// Which of the job's processes are wanted.
#[derive(Clone, Copy)]
pub(super) enum Scope {
    Server,
    Rank(RankId),
    /// The rank that MPI or Slurm gives this process.
    EngineRank,
}

pub(super) struct Job {
    pub plan: Plan,
    pub table: RankTable,
    pub host: Host,
    pub options: PlanOptions,
}

impl Job {
    pub fn prepare(
        args: &JobArgs,
        run: Option<&RunArgs>,
        scope: Scope,
        context: &Context,
    ) -> Result<Self, Refusal> {
        Self::with_table(None, args, run, scope, context)
    }

    /// `given` stands in for the table that the flags name.
    pub fn with_table(
        given: Option<JobTable>,
        args: &JobArgs,
        run: Option<&RunArgs>,
        scope: Scope,
        context: &Context,
    ) -> Result<Self, Refusal> {
        let mut options = plan_options(args, run, context)?;
        options.sourced = (!args.source.is_empty())
            .then(|| sourced::environment(&args.source, context))
            .transpose()?;
        let mut host = context.machine.host();
        if args.bind_cpus {
            context.machine.locate_cpus(&mut host);
        }
        let JobTable { table, file, is_named } =
            given.map_or_else(|| JobTable::find(args, &host, &options, context), Ok)?;
        (options.table_file, options.table_is_named) = (file, is_named);
        let index = server::choose(args, scope, &table, &host, &mut options)?;
        if is_named || !args.describes_job(context) {
            table::check_match(args, &table, index)?;
        }
        let plan = crate::plan(&table, index, &host, &options)?;
        plan.notes.iter().for_each(output::note);
        Ok(Self { plan, table, host, options })
    }
}

/// All but what depends on the table or on --source, which runs only where the ranks do.
pub(super) fn plan_options(
    args: &JobArgs,
    run: Option<&RunArgs>,
    context: &Context,
) -> Result<PlanOptions, Refusal> {
    if args.command.is_empty() && context.ends_in_separator() {
        return Err("there is no command after `--`; write one, or leave `--` out".into());
    }
    if let Some(path) = &context.job_file {
        output::note(format_args!("using the job file {}", shown(path)));
    }
    let skipped = run.into_iter().flat_map(|run| &run.skip_rank).flat_map(|ranks| &ranks.0);
    Ok(PlanOptions {
        cwd: context.cwd()?,
        command: args.command.clone(),
        profile: args.profile.unwrap_or(if args.nproc_per_node.is_some() {
            Profile::Torch
        } else {
            Profile::Ascend
        }),
        job_id: job_id(args, context)?,
        inherited: context.environment.clone(),
        env: args.env.clone(),
        chdir: args.chdir.clone(),
        log_dir: args.log_dir.clone(),
        log_name: args.log_name.clone(),
        master_addr: args.master_addr.clone(),
        master_port: args.master_port,
        host_ip: args.host_ip,
        physical_ids: args.physical_ids,
        devices_per_process: args.devices_per_process.unwrap_or_default(),
        bind_cpus: args.bind_cpus,
        skip_ranks: skipped.copied().map(RankId).collect(),
        batch_per_device: args.batch_per_device,
        samples_per_epoch: args.samples_per_epoch,
        work_path: args.work_path.clone(),
        cache_path: args.cache_path.clone(),
        dump_graph: args.dump_graph.clone(),
        max_restarts: run.map_or(0, |run| run.max_restarts),
        ..PlanOptions::default()
    })
}

fn job_id(args: &JobArgs, context: &Context) -> Result<Option<JobId>, Refusal> {
    let parse =
        |name: &str| context.variable(name).map(|value| value.to_string_lossy().parse::<JobId>());
    match (&args.job_id, parse("JOB_ID")) {
        (Some(job_id), _) => Ok(Some(job_id.clone())),
        (None, Some(inherited)) => {
            Ok(Some(inherited.map_err(|error| format!("$JOB_ID: {error}, or pass --job-id"))?))
        }
        (None, None) => Ok(JOB_ID_VARIABLES.into_iter().find_map(|name| parse(name)?.ok())),
    }
}
