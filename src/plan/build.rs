//! Puts a plan together.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::binding::{self, Binding};
use super::layout::{self, Slot};
use super::meeting::Meeting;
use super::placeholders::Placeholders;
use super::profiles::{self, Rank, ServerView, Variables, is_mpi_variable};
use super::role::{Role, Word};
use super::server::server_at;
use super::values::define_values;
use super::{
    DevicesPerProcess, JobId, Plan, PlanError, PlanOptions, PlannedFile, Process, Profile,
    TableFile, cpus, habits, outputs,
};
use crate::host::{Host, VISIBLE_DEVICES};
use crate::table::{Form, RankId, RankTable, RoleInstance, UserDeviceId};
use crate::text::{numbered, printable};

const LOG_NAME: &str = "train_@RANK_ID@.log";
/// MindIE takes nothing wider, and the others do not mind.
const TABLE_MODE: u32 = 0o640;
const RANK_PLACEHOLDERS: [&str; 4] =
    ["RANK_ID", "LOCAL_RANK", "ASCEND_DEVICE_ID", "PHYSICAL_DEVICE_ID"];
pub(super) const RESTART_COUNT: &str = "RANKTABLE_RESTART_COUNT";

/// Fills in the words that a role has under a key.
type Fill<'a> = dyn Fn(&str, &[Word], &Placeholders) -> Result<Vec<OsString>, PlanError> + 'a;

/// What makes a table that of one instance of a role.
pub(super) struct RoleContext<'a> {
    pub role: &'a Role,
    pub number: u32,
    /// In the job's own table.
    pub server_index: usize,
    pub server_count: usize,
    /// Those of each role's first process.
    pub others: Rc<BTreeMap<String, Placeholders>>,
    /// With none, only the placeholders are wanted.
    pub fill: Option<&'a Fill<'a>>,
}

/// Also returns each process's placeholders.
pub(super) fn plan_part(
    table: &RankTable,
    server_index: usize,
    host: &Host,
    options: &PlanOptions,
    casting: Option<&RoleContext>,
) -> Result<(Plan, Vec<Placeholders>), PlanError> {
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
    let mut context = ServerView {
        table,
        host,
        options,
        server_index,
        job_index: casting.map_or(server_index, |casting| casting.server_index),
        job_id: &job_id,
        meeting: &meeting,
        table_path: None,
        world_size: layout::process_count(table, options.share()),
        local_size: slots.len(),
        placeholders: Placeholders::default(),
    };
    context.placeholders = shared_placeholders(&context, casting);
    let log_dir =
        options.log_dir.clone().unwrap_or_else(|| Path::new("logs").join(job_id.as_str()));
    let log_dir = absolute(&options.cwd, context.placeholders.fill(log_dir)?);
    let (table_path, file) = table_file(&context, &log_dir)?;
    context.table_path = table_path.as_deref();

    let mut builder = PlanBuilder {
        context: &context,
        casting,
        log_dir,
        folders: BTreeSet::new(),
        seen: Vec::new(),
        warnings: Vec::new(),
    };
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
    warnings.extend(builder.warnings.pop());
    if let Some(rank) = processes.last() {
        warnings.extend(habits::warnings(rank, &processes, host, options));
        warnings.extend(habits::arithmetic(rank).filter(|_| options.original.is_none()));
    }
    let plan = Plan {
        warnings,
        hosts_meeting: meeting.is_here,
        locks: devices.filter(|id| host.devices.contains(id)).map(|id| host.node_of(*id)).collect(),
        processes,
        files: file.into_iter().collect(),
        folders: builder.folders.into_iter().collect(),
        notes: cpu_note.into_iter().collect(),
        ..Plan::empty(job_id.clone(), options.profile, server_index, &server.id)
    };
    Ok((plan, builder.seen))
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

fn shared_placeholders(context: &ServerView, casting: Option<&RoleContext>) -> Placeholders {
    let mut placeholders = Placeholders::default();
    placeholders.set("JOB_ID", context.job_id.as_str());
    placeholders.set("RANK_SIZE", context.world_size.to_string());
    placeholders.set("LOCAL_WORLD_SIZE", context.local_size.to_string());
    placeholders.set("SERVER_INDEX", context.job_index.to_string());
    placeholders.set("SERVER_COUNT", context.table.servers.len().to_string());
    placeholders.set("MASTER_PORT", context.meeting.port.to_string());
    placeholders.try_set("MASTER_ADDR", context.meeting.address());
    placeholders.try_set("HOST_IP", context.meeting.own_address());
    placeholders.try_set("HOST_IFNAME", context.meeting.own_interface(context.host));
    placeholders.set("HOST_NAME", &context.host.name);
    if let Some(casting) = casting {
        placeholders.set("SERVER_COUNT", casting.server_count.to_string());
        placeholders.set("ROLE", &casting.role.name);
        placeholders.set("INSTANCE", casting.number.to_string());
        placeholders.others = Rc::clone(&casting.others);
    }
    for name in RANK_PLACEHOLDERS {
        let reason = "this path is the whole server's; --log-name and --chdir can differ by rank";
        placeholders.try_set(name, Err::<String, _>(PlanError::Option(reason.to_owned())));
    }
    placeholders
}

/// The path that ranks are given, and the file to write there if it is not the user's own.
fn table_file(
    context: &ServerView,
    log_dir: &Path,
) -> Result<(Option<PathBuf>, Option<PlannedFile>), PlanError> {
    let ServerView { table, options, .. } = context;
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
        context.job_index,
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

struct PlanBuilder<'a> {
    context: &'a ServerView<'a>,
    casting: Option<&'a RoleContext<'a>>,
    log_dir: PathBuf,
    folders: BTreeSet<PathBuf>,
    /// Each process's placeholders.
    seen: Vec<Placeholders>,
    warnings: Vec<String>,
}

impl PlanBuilder<'_> {
    fn rank(&mut self, index: usize, slot: &Slot, binding: Binding) -> Result<Process, PlanError> {
        let options = self.context.options;
        let device = binding.user_ids.first().copied().unwrap_or(UserDeviceId(0));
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
        if let Some(visible) = &binding.visible {
            variables.set(VISIBLE_DEVICES, visible);
        }
        let mut placeholders = self.context.placeholders.clone();
        placeholders.set("RANK_ID", rank.id.to_string());
        placeholders.set("LOCAL_RANK", rank.local_rank.to_string());
        let first = || {
            slot.devices.first().ok_or(PlanError::Option("the process has no device".to_owned()))
        };
        placeholders.try_set("ASCEND_DEVICE_ID", first().map(|_| device));
        placeholders.try_set("PHYSICAL_DEVICE_ID", first());
        let process = self.process(Some(&rank), variables, placeholders)?;
        if let Some(own) = binding.visible.filter(|own| process.env[VISIBLE_DEVICES] != **own)
            && self.context.local_size > 1
        {
            self.warnings.push(format!(
                "your {VISIBLE_DEVICES} outranks the {own} that {} would get, so processes may share \
                 devices; take it out, and choose devices with --device-ids or `on`",
                process.name
            ));
        }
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
        self.process(None, profiles::scheduler(self.context)?, placeholders)
    }

    fn instance(&self) -> Option<RoleInstance> {
        let named = self.casting.filter(|casting| !casting.role.name.is_empty());
        named.map(|casting| RoleInstance {
            role: casting.role.name.clone(),
            instance: casting.number,
        })
    }

    /// The command, and the one that it waits for.
    fn commands(
        &self,
        rank: Option<&Rank>,
        placeholders: &Placeholders,
    ) -> Result<[Vec<OsString>; 2], PlanError> {
        let options = self.context.options;
        let of_job = || {
            let words = options.command.iter().map(|word| match &options.original {
                Some(original) => Ok(original.fill(word, rank.map_or(0, |rank| rank.local_rank))),
                None => placeholders.fill(word),
            });
            words.collect::<Result<Vec<_>, _>>()
        };
        let Some(RoleContext { role, fill, .. }) = self.casting else {
            return Ok([of_job()?, Vec::new()]);
        };
        let Some(fill) = fill else { return Ok(Default::default()) };
        let mut argv = if role.command.is_empty() {
            of_job()?
        } else {
            fill("command", &role.command, placeholders)?
        };
        // It is filled for the first too, so that a mistake in it shows on any server.
        let for_workers = fill("worker-args", &role.worker_args, placeholders)?;
        argv.extend(for_workers.into_iter().filter(|_| rank.is_some_and(|rank| rank.id.0 > 0)));
        Ok([argv, fill("wait-for", &role.wait_for, placeholders)?])
    }

    /// With no rank, it is the scheduler.
    fn process(
        &mut self,
        rank: Option<&Rank>,
        mut variables: Variables,
        mut placeholders: Placeholders,
    ) -> Result<Process, PlanError> {
        let options = self.context.options;
        let (role, instance) = (self.casting.map(|casting| casting.role), self.instance());
        let name = match (&instance, rank) {
            (Some(instance), Some(rank)) => format!("{instance}.{}", rank.id),
            (Some(instance), None) => format!("{instance}.scheduler"),
            (None, Some(rank)) => format!("rank {}", rank.id),
            (None, None) => "scheduler".to_owned(),
        };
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
        role.map(|role| define_values(role, &mut placeholders)).transpose()?;

        let base = options.base();
        let is_misleading = |name: &str| {
            let is_mpi =
                !options.keep_mpi && options.profile != Profile::None && is_mpi_variable(name);
            options.original.is_none() && (options.profile.is_misled_by(name) || is_mpi)
        };
        let sourced = base.iter().filter(|(name, value)| {
            options.inherited.get(*name) != Some(value) && !is_misleading(name)
        });
        let mut env: super::Environment =
            sourced.map(|(name, value)| (name.clone(), value.clone())).collect();
        if !base.contains_key("PYTHONUNBUFFERED") && options.profile != Profile::None {
            // Without it, a killed rank's last lines die in its buffer.
            env.insert("PYTHONUNBUFFERED".to_owned(), "1".into());
        }
        env.extend(variables.values);
        for (name, value) in &options.env {
            let at_its_line = |error| match role {
                Some(role) => role.fault(&format!("env.{name}"), error),
                None => error,
            };
            env.insert(name.clone(), placeholders.fill(value).map_err(at_its_line)?);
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
        let usual_name = if rank.is_some() && instance.is_none() {
            LOG_NAME.into()
        } else {
            format!("{name}.log").into()
        };
        let log_name = options.log_name.clone().filter(|_| rank.is_some()).unwrap_or(usual_name);
        let log = absolute(&self.log_dir, placeholders.fill(log_name)?);
        let [argv, wait_for] = self.commands(rank, &placeholders)?;
        self.seen.push(placeholders);
        Ok(Process {
            name,
            rank: None,
            instance,
            physical_device_ids: Vec::new(),
            user_device_ids: Vec::new(),
            argv,
            wait_for,
            is_service: rank.is_some() && role.is_some_and(|role| !role.ends_job),
            max_restarts: role.map_or(0, |role| role.max_restarts),
            log,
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

pub(super) fn check_logs(
    processes: &[Process],
    table: Option<&PlannedFile>,
) -> Result<(), PlanError> {
    let mut seen: BTreeSet<&Path> = table.iter().map(|file| file.path.as_path()).collect();
    match processes.iter().find(|process| !seen.insert(&process.log)) {
        Some(process) => Err(PlanError::Option(format!(
            "two processes would share the log {}; put @RANK_ID@ in --log-name{}",
            printable(&process.log.to_string_lossy()),
            if process.instance.is_some() { ", with @ROLE@ and @INSTANCE@" } else { "" }
        ))),
        None => Ok(()),
    }
}
