//! The table of a job: the user's, or one that is made from the flags.

use std::path::{Component, Path};
use std::time::{Duration, Instant};

use super::devices::{self, PickedDevices};
use super::error::ValidatedFile;
use super::{PrepareError, Preparer};
use crate::check::{Loaded, Severity, ValidateOptions, load, why_not_ready};
use crate::files::is_stdio;
use crate::generate::{ClusterSpec, Target, lay_out};
use crate::host::{Host, is_lone_virtual};
use crate::input::{Origin, Source, TableInput};
use crate::plan::{PlanOptions, Profile, TableFile};
use crate::remote::{SharedTable, load_shared};
use crate::spec::JobSpec;
use crate::store::Locks;
use crate::table::{Dialect, Fields, Form, RankTable};
use crate::text::{brief, count, list, numbered, shell_word, span};

const POLL: Duration = Duration::from_millis(200);
const WARNINGS_SHOWN: usize = 5;
/// The name of the rule, and of the check, that finds example addresses in a table.
pub(super) const EXAMPLE_ADDRESS: &str = "example-address";

pub(super) struct JobTable {
    pub table: RankTable,
    pub file: TableFile,
    pub origin: TableOrigin,
}

/// Where a job's table came from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum TableOrigin {
    /// The user named the file.
    Named,
    /// A real table that the user did not name: the default file, or a survey of the hosts.
    Found,
    /// Made from `--devices` and `--servers`, which therefore need no check against it.
    Flags,
    /// Made from the devices of `--hosts`, for a profile that reads no table.
    HostDevices,
}

impl TableOrigin {
    /// Whether the table has no real addresses, and only says which devices the job has.
    pub fn is_shape(self) -> bool {
        matches!(self, Self::Flags | Self::HostDevices)
    }
}

impl JobTable {
    /// The table that the launching machine has sent.
    pub fn of_shared(shared: &SharedTable) -> Result<Self, PrepareError> {
        let origin = match shared {
            SharedTable { is_named: true, .. } => TableOrigin::Named,
            SharedTable { is_shape: true, .. } => TableOrigin::HostDevices,
            _ => TableOrigin::Found,
        };
        let file = TableFile::CopyOf(shared.text.clone());
        Ok(Self { table: load_shared(&shared.text)?, file, origin })
    }
}

impl Preparer<'_> {
    /// The file that holds the user's table, if there is one.
    pub(super) fn table_source(&self) -> Source {
        Source::choose(self.spec.table.as_deref(), &self.process_env.environment)
    }

    pub(super) fn find_table(
        &mut self,
        host: &Host,
        options: &PlanOptions,
    ) -> Result<JobTable, PrepareError> {
        if self.flags_describe_job() {
            self.make_table(host, options)
        } else {
            Ok(self.read_table()?.0)
        }
    }

    /// The table for `--pick-free`, and the locks on its devices.
    pub(super) fn table_of_free_devices(
        &mut self,
        host: &Host,
        options: &PlanOptions,
    ) -> Result<(JobTable, Locks), PrepareError> {
        if self.spec.table.is_some() {
            return Err(pick_beside_table());
        }
        let PickedDevices { ids, locks } = self.pick_free(host, options)?;
        let spec = JobSpec { device_ids: (!ids.is_empty()).then_some(ids), ..self.spec.clone() };
        Ok((self.with_spec(&spec).make_table(host, options)?, locks))
    }

    /// Whether `devices` and `servers` say what the job is, rather than what the table should say.
    pub(super) fn flags_describe_job(&self) -> bool {
        let spec = self.spec;
        let has_shape =
            spec.devices.is_some() || spec.servers.is_some() || spec.device_ids.is_some();
        let picks_server =
            spec.server_index.is_some() || spec.server_id.is_some() || spec.wait.is_some();
        let source = self.table_source();
        let has_no_table = source.is_absent_default() && spec.wait.is_none();
        let is_meant = spec.master_addr.is_some()
            || !picks_server
            || (has_no_table && spec.server_index == Some(0));
        spec.no_table || (has_shape && source.origin != Origin::Named && is_meant)
    }

    /// The user's table, and the file that it was read from.
    pub(super) fn read_table(&mut self) -> Result<(JobTable, TableInput), PrepareError> {
        let source = self.table_source();
        log::debug!("the table is {} ({:?})", source.label(), source.origin);
        let input = match self.spec.wait {
            Some(timeout) if !is_stdio(&source.path) => self.wait_for_table(&source, timeout)?,
            _ if source.origin == Origin::Default && !source.path.exists() => {
                return Err(PrepareError::new(
                    format!("there is no ./{}, and $RANK_TABLE_FILE is not set", source.label()),
                    "pass --devices N or --hosts LIST to run without a table, pass --table FILE, \
                     or make a table with `ranktable gen`",
                ));
            }
            _ => source.read()?,
        };
        if let Some(reason) = source.reason() {
            self.note(reason);
        }
        let origin =
            if source.origin == Origin::Named { TableOrigin::Named } else { TableOrigin::Found };
        self.validate_table(input, origin)
    }

    fn validate_table(
        &mut self,
        input: TableInput,
        origin: TableOrigin,
    ) -> Result<(JobTable, TableInput), PrepareError> {
        let spec = self.spec;
        let path = input.resolved.clone().filter(|path| spec.wait.is_none() && !is_temporary(path));
        let is_passed_on = spec.profile != Profile::MindIe
            && spec.profile.reads_table(2, origin == TableOrigin::Named);
        let options = ValidateOptions {
            chip: spec.chip,
            allow: spec.allow.clone(),
            path: if is_passed_on { path.clone() } else { None },
            ..ValidateOptions::default()
        };
        let Loaded { report, table, .. } = load(&input.document, &options);
        let Some(table) = table else {
            return Err(PrepareError::NoTable(Box::new(ValidatedFile { input, report })));
        };
        let label = &input.label;
        for note in report.notes() {
            self.note(format!("{label}: {note}"));
        }
        if !report.is_valid() && !spec.no_check {
            return Err(PrepareError::InvalidTable(Box::new(ValidatedFile { input, report })));
        }
        let dialect = report.dialect().unwrap_or(Dialect::Unfinished);
        if !dialect.is_read_by_hccl() && !spec.is_waived("not-for-hccl") {
            return Err(PrepareError::of_check(
                "not-for-hccl",
                format!("{label} is a {dialect}, which HCCL cannot read"),
                format!(
                    "use `ranktable convert {} -o FILE`, and launch with that file",
                    shell_word(label)
                ),
            ));
        }
        if !spec.no_check {
            // Example addresses are right for a trial, and the checks refuse them on real devices.
            let warnings = report.diagnostics().iter().filter(|found| {
                found.severity == Severity::Warning && found.rule != EXAMPLE_ADDRESS
            });
            for found in warnings.take(WARNINGS_SHOWN) {
                let place = format!("{label}:{}:{}", found.line, found.column);
                self.warn(format!("{place}: {} [{}]", found.message, found.rule));
            }
        }
        let file = if dialect.is_read_by_hccl() {
            path.map_or_else(|| TableFile::CopyOf(input.document.text().to_owned()), TableFile::At)
        } else {
            TableFile::Written
        };
        Ok((JobTable { table, file, origin }, input))
    }

    /// One server needs no addresses, so its table is a real one. For several servers the table
    /// only gives the job's shape.
    fn make_table(&mut self, host: &Host, options: &PlanOptions) -> Result<JobTable, PrepareError> {
        self.warn_of_torchrun_variables();
        let spec = self.spec;
        let servers = spec.servers.map_or(1, |servers| servers.get());
        if servers > 1 && spec.master_addr.is_none() {
            return Err(PrepareError::new(
                "several servers without a table need --master-addr",
                "pass --master-addr, or start all servers from one machine with --hosts",
            ));
        }
        let shape = ClusterSpec {
            servers: Some(servers),
            devices: spec.devices.map(|devices| devices.get()),
            device_ids: devices::first(spec, host, options)?,
            ..ClusterSpec::default()
        };
        let mut table =
            RankTable { form: Form::V1_0, servers: lay_out(&shape)?, fields: Fields::default() };
        log::debug!(
            "the table is made from the flags: {}, each with {}",
            count(servers, "server"),
            numbered("device", table.servers.iter().take(1).flat_map(|server| server.device_ids()))
        );
        if servers > 1 {
            for (index, server) in table.servers.iter_mut().enumerate() {
                server.id = format!("server-{index}");
            }
        } else if options.profile.reads_table(1, false)
            && !spec.no_check
            && !is_lone_virtual(&shape.device_ids)
        {
            table = Target { chip: spec.chip, ..Target::default() }.finish(table)?.table;
        }
        let file = if servers > 1 { TableFile::Absent } else { TableFile::Written };
        Ok(JobTable { table, file, origin: TableOrigin::Flags })
    }

    /// In a Kubeflow pod, torchrun's variables give the job's shape. If they are ignored, each pod
    /// trains alone.
    fn warn_of_torchrun_variables(&mut self) {
        let names = self.process_env.environment.keys().filter(|name| name.starts_with("PET_"));
        let names = list(names, 4);
        if !names.is_empty() && self.spec.original.is_none() {
            self.warn(format!(
                "`launch` ignores torchrun's variables ({names}); `ranktable torchrun` reads them"
            ));
        }
    }

    /// Opens the path again each time, so that a replaced symlink is followed.
    fn wait_for_table(
        &mut self,
        source: &Source,
        timeout: Duration,
    ) -> Result<TableInput, PrepareError> {
        let began = Instant::now();
        let mut last_reason = String::new();
        loop {
            let why = match source.read() {
                Ok(input) => match why_not_ready(&input.document) {
                    Some(why) => why,
                    None => return Ok(input),
                },
                Err(_) if source.path.is_dir() => {
                    "the folder has no jobstart_hccl.json yet".to_owned()
                }
                Err(_) if !source.path.exists() => "it does not exist yet".to_owned(),
                Err(error) => return Err(error.into()),
            };
            let Some(rest) = timeout.checked_sub(began.elapsed()) else {
                let problem =
                    format!("gave up on {} after {}: {why}", source.label(), span(timeout));
                return Err(PrepareError::new(
                    problem,
                    "check the program that writes the table, or pass a longer --wait",
                ));
            };
            if why != last_reason {
                self.note(format!("waiting for {}: {why}", source.label()));
                last_reason = why;
            }
            std::thread::sleep(rest.min(POLL));
        }
    }
}

pub(super) fn pick_beside_table() -> PrepareError {
    PrepareError::new(
        "a table already lists its devices, so --pick-free cannot pick any",
        "leave out either the table or --pick-free",
    )
}

/// Kubernetes keeps a ConfigMap in a folder named `..<time>`, which it deletes at the next update.
fn is_temporary(path: &Path) -> bool {
    path.components().any(|part: Component| part.as_os_str().as_encoded_bytes().starts_with(b".."))
}

/// If there is a table, `devices` and `servers` must match it.
pub(super) fn check_match(
    spec: &JobSpec,
    table: &RankTable,
    index: usize,
) -> Result<(), PrepareError> {
    let Some(server) = table.servers().get(index) else { return Ok(()) };
    if let Some(claimed) = spec.ranks.filter(|ranks| ranks.get() != table.rank_count()) {
        let workers = count(table.rank_count(), "worker");
        let problem = format!("--worker_num is {claimed}, but the servers give the job {workers}");
        return Err(PrepareError::new(problem, "correct the flag, or leave it out"));
    }
    let name = brief(server.id());
    let servers = table.servers().len();
    let listed: Vec<_> = server.device_ids().collect();
    let problem = if let Some(claimed) = spec.servers.filter(|claimed| claimed.get() != servers) {
        format!("--servers is {claimed}, but the table has {}", count(servers, "server"))
    } else if let Some(claimed) = spec.devices.filter(|claimed| claimed.get() != listed.len()) {
        let devices = count(listed.len(), "device");
        format!("--devices is {claimed}, but the table has {devices} on server {name}")
    } else if let Some(ids) = &spec.device_ids
        && (ids.len() != listed.len() || !listed.iter().all(|id| ids.contains(id)))
    {
        let devices = numbered("device", listed);
        format!("--device-ids differs from the table, which gives server {name} {devices}")
    } else {
        return Ok(());
    };
    Err(PrepareError::new(problem, mismatch_cure(spec)))
}

/// Offers to drop the table only where the other flags work without a table.
fn mismatch_cure(spec: &JobSpec) -> &'static str {
    // torchrun and msrun have no --no-table.
    let needs_table = spec.original.is_some()
        || spec.is_cluster()
        || spec.server_id.is_some()
        || spec.server_index.is_some_and(|index| index > 0)
        || spec.servers.is_some_and(|servers| servers.get() > 1);
    if needs_table {
        "correct the flag, or leave it out"
    } else if spec.table.is_some() {
        "leave the flag out, or pass --no-table in place of the table to use the flag's value"
    } else {
        "leave the flag out, or pass --no-table to use the flag's value"
    }
}
