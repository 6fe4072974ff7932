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
    DevicesPerProcess, Environment, JobId, Original, Plan, PlanFault, PlanOptions, PlannedFile,
    Process, Profile, StoreHelper, StoreHost, TableFile, cpus, habits, outputs,
};
use crate::host::{Host, VISIBLE_DEVICES};
use crate::table::{Form, RankTable, RoleInstance, UserDeviceId};
use crate::text::{numbered, printable};

const LOG_NAME: &str = "train_@RANK_ID@.log";
/// MindIE refuses a table with wider permissions. The other frameworks accept these.
const TABLE_MODE: u32 = 0o640;
const RANK_PLACEHOLDERS: [&str; 4] =
    ["RANK_ID", "LOCAL_RANK", "ASCEND_DEVICE_ID", "PHYSICAL_DEVICE_ID"];
const ERROR_FILE: &str = "TORCHELASTIC_ERROR_FILE";
pub(super) const RESTART_COUNT: &str = "RANKTABLE_RESTART_COUNT";

/// Fills in the placeholders of a role's command, also those of other roles.
type Fill<'a> = dyn Fn(&[Word], &Placeholders) -> Result<Vec<OsString>, PlanFault> + 'a;

/// The instance of a role that is being planned.
pub(super) struct RoleContext<'a> {
    pub role: &'a Role,
    pub number: u32,
    /// The server's position in the whole job's table.
    pub server_index: usize,
    pub server_count: usize,
    /// The placeholders of each role's first process.
    pub others: Rc<BTreeMap<String, Placeholders>>,
    /// `None` if only the placeholders are wanted, and no commands.
    pub fill: Option<&'a Fill<'a>>,
}

/// Plans one server's part of a job or of an instance. Also returns each process's placeholders.
pub(super) fn plan_part(
    table: &RankTable,
    server_index: usize,
    host: &Host,
    options: &PlanOptions,
    role_context: Option<&RoleContext>,
) -> Result<(Plan, Vec<Placeholders>), PlanFault> {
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
    let mut view = ServerView {
        table,
        host,
        options,
        server_index,
        job_index: role_context.map_or(server_index, |role_context| role_context.server_index),
        job_id: &job_id,
        meeting: &meeting,
        table_path: None,
        world_size: layout::process_count(table, options.share()),
        local_size: slots.len(),
        placeholders: Placeholders::default(),
    };
    view.placeholders = shared_placeholders(&view, role_context);
    let log_dir =
        options.log_dir.clone().unwrap_or_else(|| Path::new("logs").join(job_id.as_str()));
    let log_dir = absolute(&options.cwd, view.placeholders.fill(log_dir)?);
    let (table_path, file) = table_file(&view, &log_dir)?;
    view.table_path = table_path.as_deref();

    let mut builder = PlanBuilder {
        view: &view,
        role_context,
        log_dir,
        folders: BTreeSet::new(),
        placeholders: Vec::new(),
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
        warnings.extend(habits::warnings(rank, host, options));
        if options.original.is_none() {
            warnings.extend(habits::arithmetic(rank, options));
        }
    }
    let store_helper = match (&options.store_host, processes.first()) {
        (StoreHost::Helper(python), Some(rank)) if meeting.is_here => {
            StoreHelper::new(python, rank, table.servers.len())
        }
        _ => None,
    };
    let is_msrun = options.original.as_ref().is_some_and(Original::is_msrun);
    let plan = Plan {
        warnings,
        store_helper,
        private_folder: is_msrun.then_some(builder.log_dir),
        hosts_meeting: meeting.is_here,
        locks: devices.filter(|id| host.devices.contains(id)).map(|id| host.node_of(*id)).collect(),
        processes,
        files: file.into_iter().collect(),
        folders: builder.folders.into_iter().collect(),
        notes: cpu_note.into_iter().collect(),
        ..Plan::empty(job_id.clone(), options.profile, server_index, &server.id)
    };
    Ok((plan, builder.placeholders))
}

/// The positions of the slots that are to run.
fn wanted_slots(
    table: &RankTable,
    slots: &[Slot],
    options: &PlanOptions,
) -> Result<Vec<usize>, PlanFault> {
    for rank in options.skip_ranks.iter().chain(&options.only_rank) {
        layout::server_of_rank(table, options.share(), *rank)?;
    }
    let mut wanted: Vec<usize> = (0..slots.len()).collect();
    match options.only_rank {
        Some(only) => wanted.retain(|index| slots[*index].rank == only),
        None => wanted.retain(|index| !options.skip_ranks.contains(&slots[*index].rank)),
    }
    if !wanted.is_empty() {
        return Ok(wanted);
    }
    let own = numbered("rank", slots.iter().map(|slot| slot.rank));
    Err(match options.only_rank {
        Some(rank) => PlanFault::server(
            format!("rank {rank} is not on this server, which has {own}"),
            "pass one of those ranks as --rank, or leave out --server-index and --server-id",
        ),
        None => PlanFault::option(
            format!("--skip-rank leaves nothing to start: this server has only {own}"),
            "skip fewer ranks",
        ),
    })
}

fn shared_placeholders(view: &ServerView, role_context: Option<&RoleContext>) -> Placeholders {
    let mut placeholders = Placeholders::default();
    placeholders.set("JOB_ID", view.job_id.as_str());
    placeholders.set("RANK_SIZE", view.world_size.to_string());
    placeholders.set("LOCAL_WORLD_SIZE", view.local_size.to_string());
    placeholders.set("SERVER_INDEX", view.job_index.to_string());
    placeholders.set("SERVER_COUNT", view.table.servers.len().to_string());
    placeholders.set("MASTER_PORT", view.meeting.port.to_string());
    placeholders.try_set("MASTER_ADDR", view.meeting.address());
    placeholders.try_set("HOST_IP", view.meeting.own_address());
    placeholders.try_set("HOST_IFNAME", view.meeting.own_interface(view.host));
    placeholders.set("HOST_NAME", &view.host.name);
    if view.options.profile == Profile::Wrapper {
        // As a variable, this would make a front end take itself for a worker.
        placeholders.set("WORLD_SIZE", view.table.rank_count().to_string());
    }
    if let Some(role_context) = role_context {
        placeholders.set("SERVER_COUNT", role_context.server_count.to_string());
        placeholders.set("ROLE", &role_context.role.name);
        placeholders.set("INSTANCE", role_context.number.to_string());
        placeholders.others = Rc::clone(&role_context.others);
    }
    for name in RANK_PLACEHOLDERS {
        let fault = PlanFault::option(
            "all ranks of the server share this path",
            "use the placeholder in --log-name or --chdir, which can differ by rank",
        );
        placeholders.set_fault(name, fault);
    }
    placeholders
}

/// The path that ranks are given, and the file to write there if it is not the user's own.
fn table_file(
    view: &ServerView,
    log_dir: &Path,
) -> Result<(Option<PathBuf>, Option<PlannedFile>), PlanFault> {
    let ServerView { table, options, .. } = view;
    if !options.profile.reads_table(table.servers.len(), options.table_is_named) {
        return Ok((None, None));
    }
    if matches!(options.table_file, TableFile::Absent) {
        return Err(PlanFault::option(
            format!("the {} profile needs a table to run on several servers", options.profile),
            "make a table with `ranktable gen --ssh --hosts A,B -o FILE` and pass it as --table, \
             or pass --profile torch, tf-cm or mindspore-dynamic",
        ));
    }
    let content = if options.profile == Profile::MindIe {
        profiles::mindie_table(table)
    } else if table.form == Form::PodGroups {
        // This form has no rank ids, so a RANK_ID would mean nothing to HCCL.
        table.to_json()
    } else {
        match &options.table_file {
            TableFile::At(path) => return Ok((Some(absolute(&options.cwd, path)), None)),
            TableFile::CopyOf(text) => text.clone(),
            TableFile::Written | TableFile::Absent => table.to_json(),
        }
    };
    // The name depends on the content, so that no other job or server on this disk can replace the
    // file under a running rank.
    let name =
        format!("rank_table_{}_{:08x}.json", view.job_index, crc32fast::hash(content.as_bytes()));
    let path = log_dir.join(name);
    if log_dir.to_string_lossy().contains(".json") {
        let problem = format!(
            "HCCL will not open {}, because the path contains \".json\" twice",
            printable(&path.to_string_lossy())
        );
        return Err(PlanFault::option(problem, "pass another --log-dir"));
    }
    Ok((Some(path.clone()), Some(PlannedFile { path, mode: TABLE_MODE, content })))
}

struct PlanBuilder<'a> {
    view: &'a ServerView<'a>,
    role_context: Option<&'a RoleContext<'a>>,
    log_dir: PathBuf,
    folders: BTreeSet<PathBuf>,
    /// Each process's placeholders.
    placeholders: Vec<Placeholders>,
    warnings: Vec<String>,
}

impl PlanBuilder<'_> {
    fn rank(&mut self, index: usize, slot: &Slot, binding: Binding) -> Result<Process, PlanFault> {
        let options = self.view.options;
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
        options.profile.set_variables(self.view, &rank, &mut variables)?;
        if let Some(visible) = &binding.visible {
            variables.set(VISIBLE_DEVICES, visible);
        }
        let mut placeholders = self.view.placeholders.clone();
        placeholders.set("RANK_ID", rank.id.to_string());
        placeholders.set("LOCAL_RANK", rank.local_rank.to_string());
        if let Some(physical_id) = slot.devices.first() {
            placeholders.set("ASCEND_DEVICE_ID", device.to_string());
            placeholders.set("PHYSICAL_DEVICE_ID", physical_id.to_string());
        } else {
            let fault = PlanFault::option("the process has no device", "remove the placeholder");
            placeholders.set_fault("ASCEND_DEVICE_ID", fault.clone());
            placeholders.set_fault("PHYSICAL_DEVICE_ID", fault);
        }
        let process = self.process(Some(&rank), variables, placeholders)?;
        if let Some(own) = binding.visible.filter(|own| process.env[VISIBLE_DEVICES] != **own)
            && self.view.local_size > 1
        {
            self.warnings.push(format!(
                "your {VISIBLE_DEVICES} overrides the value {own} that {} would get, so processes \
                 may share devices; remove that variable, and choose devices with --device-ids or \
                 `on`",
                process.name
            ));
        }
        Ok(Process {
            rank: Some(rank.id),
            physical_device_ids: slot.devices.clone(),
            user_device_ids: binding.user_ids,
            first_worker_rank: slot.devices_before,
            ..process
        })
    }

    /// MindSpore's scheduler. It runs the ranks' command, so it gets a first rank's placeholders.
    fn scheduler(&mut self) -> Result<Process, PlanFault> {
        let mut placeholders = self.view.placeholders.clone();
        for name in RANK_PLACEHOLDERS.into_iter().chain(["DEVICE_ID", "MS_NODE_ID"]) {
            placeholders.set(name, "0");
        }
        placeholders.try_set("MS_WORKER_IP", self.view.meeting.own_address());
        self.process(None, profiles::scheduler(self.view)?, placeholders)
    }

    fn error_file(&mut self, rank: &Rank) -> Option<PathBuf> {
        if !matches!(self.view.options.original, Some(Original::Torchrun { .. })) {
            return None;
        }
        self.folders.insert(self.log_dir.clone());
        Some(self.log_dir.join(format!("error_{}.json", rank.id)))
    }

    fn instance(&self) -> Option<RoleInstance> {
        let named = self.role_context.filter(|role_context| !role_context.role.name.is_empty());
        named.map(|role_context| RoleInstance {
            role: role_context.role.name.clone(),
            instance: role_context.number,
        })
    }

    /// A process's command, its `wait-for` and its `health`.
    fn commands(
        &self,
        rank: Option<&Rank>,
        placeholders: &Placeholders,
    ) -> Result<[Vec<OsString>; 3], PlanFault> {
        let Some(RoleContext { role, fill, .. }) = self.role_context else {
            return Ok([self.job_command(rank, placeholders)?, Vec::new(), Vec::new()]);
        };
        let Some(fill) = fill else { return Ok(Default::default()) };
        let fill =
            |key, words| fill(words, placeholders).map_err(|fault| role.fault_at(key, fault));
        let mut argv = if role.command.is_empty() {
            self.job_command(rank, placeholders)?
        } else {
            fill("command", &role.command)?
        };
        // The arguments are filled for rank 0 too, so that a mistake shows on any server.
        let for_workers = fill("worker-args", &role.worker_args)?;
        if rank.is_some_and(|rank| rank.id.0 > 0) {
            argv.extend(for_workers);
        }
        let mut health = fill("health", &role.health)?;
        if rank.is_none_or(|rank| rank.id.0 > 0) {
            health.clear();
        }
        Ok([argv, fill("wait-for", &role.wait_for)?, health])
    }

    fn job_command(
        &self,
        rank: Option<&Rank>,
        placeholders: &Placeholders,
    ) -> Result<Vec<OsString>, PlanFault> {
        let PlanOptions { command, original, .. } = self.view.options;
        let local_rank = rank.map_or(0, |rank| rank.local_rank);
        match original {
            Some(original) => {
                Ok(command.iter().map(|word| original.fill(word, local_rank)).collect())
            }
            None => command.iter().map(|word| placeholders.fill(word)).collect(),
        }
    }

    /// Plans one rank, or for `None` the scheduler.
    fn process(
        &mut self,
        rank: Option<&Rank>,
        mut variables: Variables,
        mut placeholders: Placeholders,
    ) -> Result<Process, PlanFault> {
        let options = self.view.options;
        let role = self.role_context.map(|context| context.role);
        let instance = self.instance();
        let name = match (&instance, rank) {
            (Some(instance), Some(rank)) => format!("{instance}.{}", rank.id),
            (Some(instance), None) => format!("{instance}.scheduler"),
            (None, Some(rank)) => format!("rank {}", rank.id),
            (None, None) => "scheduler".to_owned(),
        };
        if options.original.is_none() || options.variable("JOB_ID").is_none() {
            variables.set("JOB_ID", self.view.job_id);
        }
        let error_file = rank.and_then(|rank| self.error_file(rank));
        if let Some(path) = &error_file {
            variables.set_os(ERROR_FILE, path);
        }
        profiles::set_host_interface(self.view, &mut variables);
        if options.max_restarts > 0 {
            variables.set(RESTART_COUNT, 0);
        }
        outputs::batch_sizes(self.view.table.rank_count(), options, &mut variables)?;
        self.folders.extend(outputs::folders(self.view, &name.replace(' ', "_"), &mut variables)?);
        for (name, value) in &variables.values {
            placeholders.set(name, value);
        }
        if let Some(role) = role {
            define_values(role, &mut placeholders)?;
        }
        let env = environment(options, variables.values, role, &placeholders)?;
        let mut unset: Vec<String> = options
            .inherited
            .keys()
            .filter(|name| is_misleading(name, options) || !options.base().contains_key(*name))
            .cloned()
            .collect();
        unset.extend(variables.unset);
        unset.retain(|name| !env.contains_key(name));

        let mut cwd = options.cwd.clone();
        if let Some(folder) = &options.chdir {
            cwd = absolute(&cwd, placeholders.fill(folder)?);
            self.folders.insert(cwd.clone());
        }
        let log_name = match (rank, &options.log_name, &instance) {
            (Some(_), Some(given), _) => given.clone(),
            (Some(_), None, None) => LOG_NAME.into(),
            _ => format!("{name}.log").into(),
        };
        let log = absolute(&self.log_dir, placeholders.fill(log_name)?);
        let [argv, wait_for, health] = self.commands(rank, &placeholders)?;
        self.placeholders.push(placeholders);
        Ok(Process {
            name,
            rank: None,
            instance,
            physical_device_ids: Vec::new(),
            user_device_ids: Vec::new(),
            argv,
            wait_for,
            health,
            health_timeout: role
                .and_then(|role| role.health_timeout)
                .unwrap_or(Role::DEFAULT_HEALTH_TIMEOUT),
            spans_servers: false,
            is_service: rank.is_some() && role.is_some_and(|role| !role.ends_job),
            is_wrapper: options.profile == Profile::Wrapper,
            first_worker_rank: 0,
            max_restarts: role.map_or(0, |role| role.max_restarts),
            log,
            cpus: None,
            listens_on: variables.listens_on,
            limits: options.limits.clone(),
            error_file,
            env,
            unset,
            cwd,
        })
    }
}

/// The variables that a process gets on top of the inherited ones. Later ones win: those of the
/// set-up scripts, then the profile's, then `-e`.
fn environment(
    options: &PlanOptions,
    of_profile: Environment,
    role: Option<&Role>,
    placeholders: &Placeholders,
) -> Result<Environment, PlanFault> {
    let mut env = Environment::new();
    for (name, value) in options.base() {
        if options.inherited.get(name) != Some(value) && !is_misleading(name, options) {
            env.insert(name.clone(), value.clone());
        }
    }
    if !options.base().contains_key("PYTHONUNBUFFERED") && options.profile != Profile::None {
        // Otherwise a killed rank's last lines are lost in Python's buffer.
        env.insert("PYTHONUNBUFFERED".to_owned(), "1".into());
    }
    env.extend(of_profile);
    for (name, value) in &options.env {
        let value = placeholders.fill(value).map_err(|fault| match role {
            Some(role) => role.fault_at(&format!("env.{name}"), fault),
            None => fault,
        })?;
        env.insert(name.clone(), value);
    }
    Ok(env)
}

/// Whether an inherited variable must be removed, since the framework would act on it.
fn is_misleading(name: &str, options: &PlanOptions) -> bool {
    let is_mpi = !options.keep_mpi && options.profile != Profile::None && is_mpi_variable(name);
    options.original.is_none() && (options.profile.is_misled_by(name) || is_mpi)
}

/// Joins the paths, and drops `.` and doubled slashes, so that one file has one name.
fn absolute(base: &Path, path: impl AsRef<Path>) -> PathBuf {
    base.join(path).components().collect()
}

pub(super) fn check_logs(
    processes: &[Process],
    table: Option<&PlannedFile>,
) -> Result<(), PlanFault> {
    let mut seen: BTreeSet<&Path> = table.iter().map(|file| file.path.as_path()).collect();
    let Some(process) = processes.iter().find(|process| !seen.insert(&process.log)) else {
        return Ok(());
    };
    let more = if process.instance.is_some() { ", with @ROLE@ and @INSTANCE@" } else { "" };
    Err(PlanFault::option(
        format!("two processes would share the log {}", printable(&process.log.to_string_lossy())),
        format!("put @RANK_ID@ in --log-name{more}"),
    ))
}
