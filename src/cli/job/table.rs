//! The table of a job: the user's, or one made on the spot.

use std::path::Component;
use std::time::{Duration, Instant};

use super::JobArgs;
use crate::cli::Refusal;
use crate::cli::context::Context;
use crate::cli::input::{Input, Origin, Source};
use crate::cli::output::{self, is_stdio};
use crate::generate::lay_out;
use crate::table::Fields;
use crate::text::{brief, count, numbered};
use crate::{
    ClusterSpec, Dialect, Form, Host, PhysicalDeviceId, PlanOptions, Profile, RankTable, Severity,
    TableFile, Target, ValidateOptions,
};

const POLL: Duration = Duration::from_millis(200);

pub(in crate::cli) struct JobTable {
    pub table: RankTable,
    pub file: TableFile,
    pub is_named: bool,
}

impl JobTable {
    pub fn find(
        args: &JobArgs,
        host: &Host,
        options: &PlanOptions,
        context: &Context,
    ) -> Result<Self, Refusal> {
        args.named_table()?;
        if args.describes_job(context) {
            return Self::make(args, host, options);
        }
        Ok(Self::read(args, options, context)?.0)
    }

    /// The user's table, and the file that it was read from.
    pub fn read(
        args: &JobArgs,
        options: &PlanOptions,
        context: &Context,
    ) -> Result<(Self, Input), Refusal> {
        let source = Source::choose(args.named_table()?, context);
        let input = match args.wait.filter(|_| !is_stdio(&source.path)) {
            Some(patience) => wait_for(&source, patience)?,
            None => source.read()?,
        };
        source.announce();
        Ok((Self::of(&input, source.origin == Origin::Named, args, options)?, input))
    }

    fn of(
        input: &Input,
        is_named: bool,
        args: &JobArgs,
        options: &PlanOptions,
    ) -> Result<Self, Refusal> {
        // Kubernetes keeps a ConfigMap in a folder named `..<time>`, which it deletes at the next
        // update.
        let is_fleeting = |part: Component| part.as_os_str().as_encoded_bytes().starts_with(b"..");
        let path = input
            .resolved
            .clone()
            .filter(|path| args.wait.is_none() && !path.components().any(is_fleeting));
        let is_passed_on =
            options.profile != Profile::MindIe && options.profile.reads_table(2, is_named);
        let (chip, allow) = (args.chip, args.allow.clone());
        let (table, report) = input.load(&ValidateOptions {
            chip,
            allow,
            path: path.clone().filter(|_| is_passed_on),
            ..ValidateOptions::default()
        })?;
        if !report.is_valid() && !args.no_check {
            return Err(input.refuse(&report, "; mend it, or waive a rule with --allow RULE"));
        }
        let dialect = report.dialect().unwrap_or(Dialect::Unfinished);
        if !dialect.is_read_by_hccl() && !args.is_waived("not-for-hccl") {
            let label = &input.label;
            return Err(format!(
                "{label} is a {dialect}, which HCCL cannot read [not-for-hccl]; use `ranktable convert`"
            )
            .into());
        }
        // Example addresses are right for a trial, and the checks before starting refuse them on
        // real devices.
        let warnings = report
            .diagnostics()
            .iter()
            .filter(|found| found.severity == Severity::Warning && found.rule != "example-address");
        for found in warnings.take(5).filter(|_| !args.no_check) {
            output::warning(format_args!(
                "{}:{}:{}: {} [{}]",
                input.label, found.line, found.column, found.message, found.rule
            ));
        }
        let file = match path {
            _ if !dialect.is_read_by_hccl() => TableFile::Written,
            Some(path) => TableFile::At(path),
            None => TableFile::CopyOf(input.document.text().to_owned()),
        };
        Ok(Self { table, file, is_named })
    }

    /// One server needs no addresses, so its table is a real one. For several it only gives the
    /// job's shape.
    fn make(args: &JobArgs, host: &Host, options: &PlanOptions) -> Result<Self, Refusal> {
        let servers = args.servers.map_or(1, |servers| servers.get());
        if servers > 1 && args.master_addr.is_none() {
            return Err(
                "several servers without a table need --master-addr; or make a table with `ranktable gen`".into()
            );
        }
        let visible = host.visible_devices(options.variable("ASCEND_RT_VISIBLE_DEVICES"))?;
        let device_ids = match (&args.device_ids, args.device_count()) {
            (Some(ids), _) => ids.0.iter().copied().map(PhysicalDeviceId).collect(),
            (None, None) if visible.is_empty() => {
                return Err("this machine has no NPU to count; pass --devices N".into());
            }
            (None, None) => visible,
            (None, Some(wanted)) if wanted <= visible.len() => visible[..wanted].to_vec(),
            (None, Some(_)) if visible.is_empty() || args.is_waived("device-present") => Vec::new(),
            (None, Some(wanted)) => {
                let visible = numbered("device", visible);
                return Err(format!("{wanted} devices are asked for, but only {visible} can be used here [device-present]; ask for fewer").into());
            }
        };
        let spec = ClusterSpec {
            servers: Some(servers),
            devices: args.device_count(),
            device_ids,
            ..ClusterSpec::default()
        };
        let mut table =
            RankTable { form: Form::V1_0, servers: lay_out(&spec)?, fields: Fields::default() };
        if servers > 1 {
            (0..)
                .zip(&mut table.servers)
                .for_each(|(index, server)| server.id = format!("server-{index}"));
        } else if options.profile.reads_table(1, false) && !args.no_check {
            table = Target { chip: args.chip, ..Target::default() }.finish(table)?;
        }
        Ok(Self {
            table,
            file: if servers > 1 { TableFile::Absent } else { TableFile::Written },
            is_named: false,
        })
    }
}

/// Beside a table, `--devices` and `--servers` are a claim about it.
pub(super) fn check_match(args: &JobArgs, table: &RankTable, index: usize) -> Result<(), Refusal> {
    let Some(server) = table.servers().get(index) else { return Ok(()) };
    let (servers, devices) = (table.servers().len(), server.devices().len());
    let listed = numbered("device", server.device_ids());
    let mismatch = match (args.servers, args.device_count(), &args.device_ids) {
        (Some(claimed), ..) if claimed.get() != servers => {
            format!("--servers is {claimed}, but the table has {}", count(servers, "server"))
        }
        (_, Some(claimed), _) if claimed != devices => {
            format!(
                "--devices is {claimed}, but the table has {} on server {}",
                count(devices, "device"),
                brief(server.id())
            )
        }
        (.., Some(ids))
            if ids.0.len() != devices || !server.device_ids().all(|id| ids.0.contains(&id.0)) =>
        {
            format!(
                "--device-ids differs from the table, which gives server {} {listed}",
                brief(server.id())
            )
        }
        _ => return Ok(()),
    };
    Err(format!("{mismatch}; leave the flag out, or pass --no-table to go by it").into())
}

/// Opens the path anew each time, so that a swapped symlink is followed.
fn wait_for(source: &Source, patience: Duration) -> Result<Input, Refusal> {
    let deadline = Instant::now() + patience;
    let mut last_reason = String::new();
    loop {
        let reason = match source.read() {
            Ok(input) => match crate::check::why_not_ready(&input.document) {
                Some(reason) => reason,
                None => return Ok(input),
            },
            Err(_) if source.path.is_dir() => "the folder has no jobstart_hccl.json yet".to_owned(),
            Err(_) if !source.path.exists() => "it does not exist yet".to_owned(),
            Err(refusal) => return Err(refusal),
        };
        let Some(rest) = deadline.checked_duration_since(Instant::now()) else {
            let (label, waited) = (source.label(), crate::cli::render::duration(patience));
            return Err(format!(
                "gave up on {label} after {waited}: {reason}; check its writer, or pass a longer --wait"
            )
            .into());
        };
        if reason != last_reason {
            output::note(format_args!("waiting for {}: {reason}", source.label()));
            last_reason = reason;
        }
        std::thread::sleep(rest.min(POLL));
    }
}
