//! The table of a job: the user's, or one made on the spot.

use std::path::{Component, Path};
use std::time::{Duration, Instant};

use super::devices;
use super::error::{Mismatch, PrepareError, ValidatedFile};
use crate::check::{Loaded, Severity, ValidateOptions, load, why_not_ready};
use crate::event::Remark;
use crate::files::is_stdio;
use crate::generate::{ClusterSpec, Target, lay_out};
use crate::host::Host;
use crate::input::{Origin, Source, TableInput};
use crate::plan::{Environment, PlanOptions, Profile, TableFile};
use crate::spec::JobSpec;
use crate::table::{Dialect, Fields, Form, PhysicalDeviceId, RankTable};
use crate::text::list;

const POLL: Duration = Duration::from_millis(200);
const WARNINGS_SHOWN: usize = 5;

pub(super) struct JobTable {
    pub table: RankTable,
    pub file: TableFile,
    pub is_named: bool,
    /// From `devices` and `servers`, which then need no check against it.
    pub is_made: bool,
    /// Whether it has no real addresses, and only says which devices the job has.
    pub is_shape: bool,
}

/// Whether `devices` and `servers` say what the job is, rather than what the table should say.
fn describes_job(spec: &JobSpec, environment: &Environment) -> bool {
    let has_shape = spec.devices.is_some() || spec.servers.is_some() || spec.device_ids.is_some();
    let picks_server =
        spec.server_index.is_some() || spec.server_id.is_some() || spec.wait.is_some();
    let source = Source::choose(spec.table.as_deref(), environment);
    let has_no_table = source.is_absent_default() && spec.wait.is_none();
    let is_meant = spec.master_addr.is_some()
        || !picks_server
        || (has_no_table && spec.server_index == Some(0));
    spec.no_table || spec.pick_free || (has_shape && source.origin != Origin::Named && is_meant)
}

impl JobTable {
    pub fn find(
        spec: &JobSpec,
        host: &Host,
        options: &PlanOptions,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<Self, PrepareError> {
        if describes_job(spec, &options.inherited) {
            warn_of_torchrun_variables(spec, options, remark);
            return Self::make(spec, host, options);
        }
        Ok(Self::read(spec, options, remark)?.0)
    }

    /// The user's table, and the file that it was read from.
    pub fn read(
        spec: &JobSpec,
        options: &PlanOptions,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<(Self, TableInput), PrepareError> {
        let source = Source::choose(spec.table.as_deref(), &options.inherited);
        let input = match spec.wait {
            Some(patience) if !is_stdio(&source.path) => wait_for(&source, patience, remark)?,
            _ => source.read()?,
        };
        if let Some(reason) = source.reason() {
            remark(Remark::Note(reason));
        }
        Self::judge(input, source.origin, spec, remark)
    }

    fn judge(
        input: TableInput,
        origin: Origin,
        spec: &JobSpec,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<(Self, TableInput), PrepareError> {
        let is_named = origin == Origin::Named;
        let path = input.resolved.clone().filter(|path| spec.wait.is_none() && !is_fleeting(path));
        let is_passed_on = spec.profile != Profile::MindIe && spec.profile.reads_table(2, is_named);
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
        for note in report.notes() {
            remark(Remark::Note(format!("{}: {note}", input.label)));
        }
        if !report.is_valid() && !spec.no_check {
            return Err(PrepareError::InvalidTable(Box::new(ValidatedFile { input, report })));
        }
        let dialect = report.dialect().unwrap_or(Dialect::Unfinished);
        if !dialect.is_read_by_hccl() && !spec.is_waived("not-for-hccl") {
            return Err(PrepareError::NotForHccl { label: input.label, dialect });
        }
        if !spec.no_check {
            // Example addresses are right for a trial, and the checks refuse them on real devices.
            let warnings = report.diagnostics().iter().filter(|found| {
                found.severity == Severity::Warning && found.rule != "example-address"
            });
            for found in warnings.take(WARNINGS_SHOWN) {
                let place = format!("{}:{}:{}", input.label, found.line, found.column);
                remark(Remark::Warning(format!("{place}: {} [{}]", found.message, found.rule)));
            }
        }
        let file = match path {
            _ if !dialect.is_read_by_hccl() => TableFile::Written,
            Some(path) => TableFile::At(path),
            None => TableFile::CopyOf(input.document.text().to_owned()),
        };
        Ok((Self { table, file, is_named, is_made: false, is_shape: false }, input))
    }

    /// One server needs no addresses, so its table is a real one. For several it only gives the
    /// shape.
    fn make(spec: &JobSpec, host: &Host, options: &PlanOptions) -> Result<Self, PrepareError> {
        let servers = spec.servers.map_or(1, |servers| servers.get());
        if servers > 1 && spec.master_addr.is_none() {
            return Err(PrepareError::NoMasterAddress);
        }
        let shape = ClusterSpec {
            servers: Some(servers),
            devices: spec.devices.map(|devices| devices.get()),
            device_ids: devices::first(spec, host, options)?,
            ..ClusterSpec::default()
        };
        let mut table =
            RankTable { form: Form::V1_0, servers: lay_out(&shape)?, fields: Fields::default() };
        if servers > 1 {
            for (index, server) in table.servers.iter_mut().enumerate() {
                server.id = format!("server-{index}");
            }
        } else if options.profile.reads_table(1, false) && !spec.no_check {
            table = Target { chip: spec.chip, ..Target::default() }.finish(table)?.table;
        }
        let file = if servers > 1 { TableFile::Absent } else { TableFile::Written };
        Ok(Self { table, file, is_named: false, is_made: true, is_shape: true })
    }
}

/// In a Kubeflow pod they give the job's shape, and without it each pod would train alone.
fn warn_of_torchrun_variables(
    spec: &JobSpec,
    options: &PlanOptions,
    remark: &mut dyn FnMut(Remark),
) {
    let names = list(options.inherited.keys().filter(|name| name.starts_with("PET_")), 4);
    if !names.is_empty() && spec.original.is_none() {
        remark(Remark::Warning(format!(
            "`launch` ignores torchrun's variables ({names}); `ranktable torchrun` reads them"
        )));
    }
}

/// Kubernetes keeps a ConfigMap in a folder named `..<time>`, which it deletes at the next update.
fn is_fleeting(path: &Path) -> bool {
    path.components().any(|part: Component| part.as_os_str().as_encoded_bytes().starts_with(b".."))
}

/// Beside a table, `devices` and `servers` are a claim about it.
pub(super) fn check_match(
    spec: &JobSpec,
    table: &RankTable,
    index: usize,
) -> Result<(), PrepareError> {
    let Some(server) = table.servers().get(index) else { return Ok(()) };
    let server_id = server.id().to_owned();
    let listed: Vec<PhysicalDeviceId> = server.device_ids().collect();
    if let Some(claimed) = spec.ranks.filter(|ranks| ranks.get() != table.rank_count()) {
        return Err(PrepareError::RankCount { claimed: claimed.get(), listed: table.rank_count() });
    }
    let mismatch = match (spec.servers, spec.devices, &spec.device_ids) {
        (Some(claimed), ..) if claimed.get() != table.servers().len() => {
            Mismatch::Servers { claimed: claimed.get(), listed: table.servers().len() }
        }
        (_, Some(claimed), _) if claimed.get() != listed.len() => {
            Mismatch::Devices { claimed: claimed.get(), listed: listed.len(), server_id }
        }
        (.., Some(ids))
            if ids.len() != listed.len() || !listed.iter().all(|id| ids.contains(id)) =>
        {
            Mismatch::DeviceIds { listed, server_id }
        }
        _ => return Ok(()),
    };
    Err(PrepareError::Mismatch(mismatch))
}

/// Opens the path anew each time, so that a swapped symlink is followed.
fn wait_for(
    source: &Source,
    patience: Duration,
    remark: &mut dyn FnMut(Remark),
) -> Result<TableInput, PrepareError> {
    let began = Instant::now();
    let mut last_reason = String::new();
    loop {
        let why = match source.read() {
            Ok(input) => match why_not_ready(&input.document) {
                Some(why) => why,
                None => return Ok(input),
            },
            Err(_) if source.path.is_dir() => "the folder has no jobstart_hccl.json yet".to_owned(),
            Err(_) if !source.path.exists() => "it does not exist yet".to_owned(),
            Err(error) => return Err(error.into()),
        };
        let Some(rest) = patience.checked_sub(began.elapsed()) else {
            return Err(PrepareError::TableNotReady {
                label: source.label(),
                waited: patience,
                why,
            });
        };
        if why != last_reason {
            remark(Remark::Note(format!("waiting for {}: {why}", source.label())));
            last_reason = why;
        }
        std::thread::sleep(rest.min(POLL));
    }
}
