//! Puts a plan together.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use super::binding::{self, Binding};
use super::layout::{self, Slot};
use super::meeting::Meeting;
use super::placeholders::Placeholders;
use super::profiles::{self, Context, Rank, Variables, is_mpi_variable};
use super::server::server_at;
use super::{
    DevicesPerProcess, JobId, Plan, PlanError, PlanOptions, PlannedFile, Process, Profile,
    TableFile, cpus, habits, outputs,
};
use crate::host::{Host, VISIBLE_DEVICES};
use crate::table::{Form, RankId, RankTable};
use crate::text::{numbered, printable};

const LOG_NAME: &str = "train_@RANK_ID@.log";
/// MindIE takes nothing wider, and the others do not mind.
const TABLE_MODE: u32 = 0o640;
const RANK_PLACEHOLDERS: [&str; 4] =
    ["RANK_ID", "LOCAL_RANK", "ASCEND_DEVICE_ID", "PHYSICAL_DEVICE_ID"];
const RESTART_COUNT: &str = "RANKTABLE_RESTART_COUNT";

/// Works out what the server at `server_index` runs. Ranks and devices come from the table.
///
/// ```
/// use ranktable::{ClusterSpec, Host, PlanOptions, generate, plan};
///
/// let table = generate(&ClusterSpec::example(2, 8))?;
/// let mut options = PlanOptions::default();
/// options.cwd = "/jobs/demo".into();
/// options.command = vec!["python3".into(), "main.py".into(), "--rank=@RANK_ID@".into()];
/// let plan = plan(&table, 1, &Host::default(), &options)?;
/// assert_eq!(plan.processes[0].argv[2], "--rank=8");
/// assert_eq!(plan.processes[0].env["RANK_SIZE"], "16");
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn plan(
    table: &RankTable,
    server_index: usize,
    host: &Host,
    options: &PlanOptions,
) -> Result<Plan, PlanError> {
    let server = server_at(table, server_index)?;
    let slots = layout::slots(table, server, options.share())?;
    let wanted = wanted_slots(table, &slots, options)?;
    let bindings = binding::bind(&slots, &wanted, host, options)?;
    let meeting = Meeting::new(table, server_index, host, options)?;
    let job_id = match (&options.job_id, &options.table_file) {
        (Some(job_id), _) => job_id.clone(),
        (None, TableFile::Absent) => JobId::of_meeting_point(meeting.address()?, meeting.port),
        (None, _) => JobId::of_table(table),
    };
    let mut context = Context {
        table,
        host,
        options,
        server_index,
        job_id: &job_id,
        meeting: &meeting,
        table_path: None,
        world_size: layout::process_count(table, options.share()),
        local_size: slots.len(),
        placeholders: Placeholders::default(),
    };
    context.placeholders = shared_placeholders(&context);
    let log_dir =
        options.log_dir.clone().unwrap_or_else(|| Path::new("logs").join(job_id.as_str()));
    let log_dir = absolute(&options.cwd, context.placeholders.fill(log_dir)?);
    let (table_path, file) = table_file(&context, &log_dir)?;
    context.table_path = table_path.as_deref();

    let mut builder = Builder { context: &context, log_dir, folders: BTreeSet::new() };
    let mut processes = Vec::new();
    if options.profile == Profile::MindsporeDynamic
        && meeting.is_here
        && options.only_rank.is_none()
    {
        processes.push(builder.scheduler()?);
    }
    let (shares, cpu_note) =
        if options.bind_cpus { cpus::share_out(&slots, host) } else { (Vec::new(), None) };
    for (&index, binding) in wanted.iter().zip(bindings) {
        let cpus = shares.get(index).filter(|cpus| !cpus.is_empty()).cloned();
        processes.push(Process { cpus, ..builder.rank(index, &slots[index], binding)? });
    }
    check_logs(&processes, file.as_ref())?;
    let devices = processes.iter().flat_map(|process| &process.physical_device_ids);
    let mut warnings = Vec::from_iter(meeting.warning.clone());
    if let Some(rank) = processes.last() {
        warnings.extend(habits::warnings(rank, &processes, host, options));
    }
    Ok(Plan {
        warnings,
        hosts_meeting: meeting.is_here,
        profile: options.profile,
        server_index,
        server_id: server.id.clone(),
        locks: devices.filter(|id| host.devices.contains(id)).map(|id| host.node_of(*id)).collect(),
        processes,
        files: file.into_iter().collect(),
        folders: builder.folders.into_iter().collect(),
        notes: cpu_note.into_iter().collect(),
        restart_variables: vec![RESTART_COUNT, "TORCHELASTIC_RESTART_COUNT"],
        job_id: job_id.clone(),
    })
}

/// The positions of the slots that are to run.
fn wanted_slots(
    table: &RankTable,
    slots: &[Slot],
    options: &PlanOptions,
) -> Result<Vec<usize>, PlanError> {
    for rank in options.skip_ranks.iter().chain(&options.only_rank) {
        layout::server_of_rank(table, options.share(), *rank)?;
    }
    let is_wanted = |rank: RankId| {
        options.only_rank.map_or(!options.skip_ranks.contains(&rank), |only| only == rank)
    };
    let wanted: Vec<usize> =
        (0..slots.len()).filter(|index| is_wanted(slots[*index].rank)).collect();
    let own = || numbered("rank", slots.iter().map(|slot| slot.rank));
    match options.only_rank {
        _ if !wanted.is_empty() => Ok(wanted),
        Some(rank) => Err(PlanError::Server(format!(
            "rank {rank} is not on this server, which has {}",
            own()
        ))),
        None => Err(PlanError::Option(format!(
            "--skip-rank leaves nothing to start: this server has only {}",
            own()
        ))),
    }
}

fn shared_placeholders(context: &Context) -> Placeholders {
    let mut placeholders = Placeholders::default();
    placeholders.set("JOB_ID", context.job_id.as_str());
    placeholders.set("RANK_SIZE", context.world_size.to_string());
    placeholders.set("LOCAL_WORLD_SIZE", context.local_size.to_string());
    placeholders.set("SERVER_INDEX", context.server_index.to_string());
    placeholders.set("SERVER_COUNT", context.table.servers.len().to_string());
    placeholders.set("MASTER_PORT", context.meeting.port.to_string());
    placeholders.try_set("MASTER_ADDR", context.meeting.address());
    placeholders.try_set("HOST_IP", context.meeting.own_address());
    placeholders.try_set("HOST_IFNAME", context.meeting.own_interface(context.host));
    placeholders.set("HOST_NAME", &context.host.name);
    for name in RANK_PLACEHOLDERS {
        let reason = "this path is the whole server's; --log-name and --chdir can differ by rank";
        placeholders.try_set(name, Err::<String, _>(PlanError::Option(reason.to_owned())));
    }
    placeholders
}

/// The path that ranks are given, and the file to write there if it is not the user's own.
fn table_file(
    context: &Context,
    log_dir: &Path,
) -> Result<(Option<PathBuf>, Option<PlannedFile>), PlanError> {
    let Context { table, options, .. } = context;
    if !options.profile.reads_table(table.servers.len(), options.table_is_named) {
        return Ok((None, None));
    }
    let content = match &options.table_file {
        TableFile::Absent => {
            return Err(PlanError::Option(format!(
                "the {} profile needs a table to run on several servers; make one with `ranktable \
                 gen`, or pass --profile torch, tf-cm or mindspore-dynamic",
                options.profile
            )));
        }
        _ if options.profile == Profile::MindIe => profiles::mindie_table(table),
        // This form has no rank ids, so a RANK_ID would mean nothing to HCCL.
        _ if table.form == Form::PodGroups => table.to_json(),
        TableFile::Written => table.to_json(),
        TableFile::CopyOf(text) => text.clone(),
        TableFile::At(path) => return Ok((Some(absolute(&options.cwd, path)), None)),
    };
    // Named by its content, so that no other job or server on this disk can swap it under a running
    // rank.
    let name = format!(
        "rank_table_{}_{:08x}.json",
        context.server_index,
        crc32fast::hash(content.as_bytes())
    );
    let path = log_dir.join(name);
    if log_dir.to_string_lossy().contains(".json") {
        let shown = printable(&path.to_string_lossy()).into_owned();
        return Err(PlanError::Option(format!(
            "HCCL will not open {shown}, which holds \".json\" twice; pass another --log-dir"
        )));
    }
    Ok((Some(path.clone()), Some(PlannedFile { path, mode: TABLE_MODE, content })))
}

struct Builder<'a> {
    context: &'a Context<'a>,
    log_dir: PathBuf,
    folders: BTreeSet<PathBuf>,
}

impl Builder<'_> {
    fn rank(&mut self, index: usize, slot: &Slot, binding: Binding) -> Result<Process, PlanError> {
        let options = self.context.options;
        let device = binding.user_ids[0];
        // PyTorch scripts pass LOCAL_RANK to set_device.
        let is_device = options.profile == Profile::Torch
            && options.devices_per_process == DevicesPerProcess::default();
        let rank = Rank {
            id: slot.rank,
            local_rank: if is_device { device.0 } else { index as u32 },
            device,
        };
        let mut variables = Variables::default();
        options.profile.set_variables(self.context, &rank, &mut variables)?;
        if let Some(visible) = binding.visible {
            variables.set(VISIBLE_DEVICES, visible);
        }
        let mut placeholders = self.context.placeholders.clone();
        placeholders.set("RANK_ID", rank.id.to_string());
        placeholders.set("LOCAL_RANK", rank.local_rank.to_string());
        placeholders.set("ASCEND_DEVICE_ID", device.to_string());
        placeholders.set("PHYSICAL_DEVICE_ID", slot.devices[0].to_string());
        let name = format!("rank {}", rank.id);
        let process = self.process(&name, variables, placeholders, Some(rank.local_rank))?;
        Ok(Process {
            rank: Some(rank.id),
            physical_device_ids: slot.devices.clone(),
            user_device_ids: binding.user_ids,
            ..process
        })
    }

    /// Its placeholders are those of a first rank, since it runs the same command.
    fn scheduler(&mut self) -> Result<Process, PlanError> {
        let mut placeholders = self.context.placeholders.clone();
        for name in RANK_PLACEHOLDERS.into_iter().chain(["DEVICE_ID", "MS_NODE_ID"]) {
            placeholders.set(name, "0");
        }
        placeholders.try_set("MS_WORKER_IP", self.context.meeting.own_address());
        self.process("scheduler", profiles::scheduler(self.context)?, placeholders, None)
    }

    /// A helper has no local rank.
    fn process(
        &mut self,
        name: &str,
        mut variables: Variables,
        mut placeholders: Placeholders,
        local_rank: Option<u32>,
    ) -> Result<Process, PlanError> {
        let options = self.context.options;
        if options.original.is_none() || options.variable("JOB_ID").is_none() {
            variables.set("JOB_ID", self.context.job_id);
        }
        profiles::set_host_interface(self.context, &mut variables);
        if options.max_restarts > 0 {
            variables.set(RESTART_COUNT, 0);
        }
        outputs::batch_sizes(self.context.table.rank_count(), options, &mut variables)?;
        self.folders.extend(outputs::folders(
            self.context,
            &name.replace(' ', "_"),
            &mut variables,
        )?);
        for (name, value) in &variables.values {
            placeholders.set(name, value);
        }

        let base = options.base();
        let is_misleading = |name: &str| {
            let is_mpi = !options.keep_mpi && is_mpi_variable(name);
            options.original.is_none() && (options.profile.is_misled_by(name) || is_mpi)
        };
        let sourced = base.iter().filter(|(name, value)| {
            options.inherited.get(*name) != Some(value) && !is_misleading(name)
        });
        let mut env: super::Environment =
            sourced.map(|(name, value)| (name.clone(), value.clone())).collect();
        if !base.contains_key("PYTHONUNBUFFERED") {
            // Without it, a killed rank's last lines die in its buffer.
            env.insert("PYTHONUNBUFFERED".to_owned(), "1".into());
        }
        env.extend(variables.values);
        for (name, value) in &options.env {
            env.insert(name.clone(), placeholders.fill(value)?);
        }
        let is_dropped = |name: &&String| {
            (is_misleading(name) || !base.contains_key(*name)) && !env.contains_key(*name)
        };
        let unset = options.inherited.keys().filter(is_dropped).cloned().collect();

        let cwd = match &options.chdir {
            Some(folder) => absolute(&options.cwd, placeholders.fill(folder)?),
            None => options.cwd.clone(),
        };
        self.folders.extend(options.chdir.as_ref().map(|_| cwd.clone()));
        let log_name = match local_rank {
            Some(_) => options.log_name.clone().unwrap_or(LOG_NAME.into()),
            None => format!("{name}.log").into(),
        };
        let argv = options.command.iter().map(|word| match &options.original {
            Some(original) => Ok(original.fill(word, local_rank.unwrap_or(0))),
            None => placeholders.fill(word),
        });
        Ok(Process {
            name: name.to_owned(),
            rank: None,
            physical_device_ids: Vec::new(),
            user_device_ids: Vec::new(),
            argv: argv.collect::<Result<_, _>>()?,
            log: absolute(&self.log_dir, placeholders.fill(log_name)?),
            cpus: None,
            listens_on: variables.listens_on,
            limits: options.limits.clone(),
            env,
            unset,
            cwd,
        })
    }
}

/// Also drops `.` and doubled slashes, so that one file has one name.
fn absolute(base: &Path, path: impl AsRef<Path>) -> PathBuf {
    base.join(path).components().collect()
}

fn check_logs(processes: &[Process], table: Option<&PlannedFile>) -> Result<(), PlanError> {
    let mut seen: BTreeSet<&Path> = table.iter().map(|file| file.path.as_path()).collect();
    match processes.iter().find(|process| !seen.insert(&process.log)) {
        Some(process) => Err(PlanError::Option(format!(
            "two processes would share the log {}; put @RANK_ID@ in --log-name",
            printable(&process.log.to_string_lossy())
        ))),
        None => Ok(()),
    }
}
