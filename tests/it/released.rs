//! A program written against the first release of the library. It must compile and pass unchanged.

use std::net::IpAddr;
use std::num::{NonZeroU64, NonZeroUsize};
use std::path::PathBuf;
use std::time::Duration;

use ranktable::{
    Change, Chip, ClusterSpec, Device, DevicesPerProcess, Diagnostic, Dialect, Diff, Document,
    Environment, FieldChange, Fixed, Form, GenerateError, Host, HostEntry, JobId, Loaded, Machine,
    PhysicalDeviceId, Plan, PlanError, PlanOptions, PlannedFile, Process, Profile, RankId,
    RankTable, Reader, Report, Server, Severity, Subnet, TableFile, Target, UnknownChip,
    UserDeviceId, ValidateOptions,
};
use serde_json::json;

use crate::support::snapshot;

fn table() -> RankTable {
    let mut spec = ClusterSpec::default();
    spec.hosts = ranktable::expand_hosts("10.0.0.[1-2]").unwrap();
    (spec.servers, spec.devices, spec.super_pods) = (Some(2), Some(1), None);
    spec.device_ids = vec![PhysicalDeviceId(3)];
    spec.device_subnets = vec!["10.1.0.0/16".parse::<Subnet>().unwrap()];
    spec.target = Target::default();
    (spec.target.chip, spec.target.form) = (Some(Chip::Ascend910B), Some(Form::V1_0));
    spec.target.reader = None::<Reader>;
    ranktable::generate(&spec).unwrap()
}

#[test]
fn tables() {
    let table = table();
    assert_eq!((table.form().name(), table.rank_count()), ("1.0", 2));
    let server: &Server = &table.servers()[table.server_of(RankId(1)).unwrap()];
    assert_eq!((server.id(), server.super_pod_id()), ("10.0.0.2", None));
    assert_eq!((server.host_ip(), server.container_ip()), (None, None));
    let device: &Device = &server.devices()[0];
    assert_eq!((device.rank(), device.id()), (RankId(1), PhysicalDeviceId(3)));
    assert!(device.ip().is_some() && device.super_device_id().is_none());

    let HostEntry { name, slots, .. } = &ranktable::parse_hostfile(b"a slots=2".into()).unwrap()[0];
    assert_eq!((name.as_str(), *slots), ("a", Some(2)));
    let too_many = ranktable::generate(&ClusterSpec::example(1 << 30, 8));
    assert!(matches!(too_many, Err(GenerateError::TooManyRanks(_))));
    let _: UnknownChip = "x".parse::<Chip>().unwrap_err();
    assert!(Form::ALL.iter().all(|form| ranktable::schema(*form).contains("$schema")));
}

#[test]
fn reports_fixes_and_differences() {
    let mut options = ValidateOptions::default();
    (options.chip, options.reader, options.allow) = (Some(Chip::Ascend910B), None, Vec::new());
    (options.path, options.mode) = (None::<PathBuf>, None::<u32>);
    let before = Document::parse(format!("// note\n{}", table().to_json()));
    let report: Report = ranktable::validate(&before, &options);
    let Diagnostic { rule, severity, message, help, pointer, .. } = &report.diagnostics()[0];
    let Diagnostic { line, column, occurrences, fixable, .. } = report.diagnostics()[0];
    assert_eq!((*severity, line, column, occurrences, fixable), (Severity::Error, 1, 1, 1, true));
    assert!(!message.is_empty() && !help.is_empty() && pointer.is_empty());
    assert!(!report.is_valid() && !report.is_past_limit() && report.count(Severity::Warning) == 0);
    assert_eq!((report.servers(), report.ranks()), (Some(2), Some(2)));
    assert_eq!(report.dialect().map(Dialect::is_read_by_hccl), Some(true));
    let _: (Vec<Chip>, &[String]) = (report.chips(), report.notes());

    let Fixed { document, edits, .. } = ranktable::fix(&before, &options).unwrap();
    assert!(edits[rule] == 1 && document.checksum().is_some());
    assert!(document.text().len() < Document::MAX_BYTES);
    let after = Document::parse(document.text().replace("10.1.0.1", "10.1.0.99"));
    let Loaded { table: changed, .. } = ranktable::load(&after, &options);
    let diff: Diff = ranktable::diff((&document, &table()), (&after, &changed.unwrap()));
    assert!(matches!(diff.changes[..], [Change::AddressChanged(FieldChange { .. })]));
    snapshot!(format!("{:#}", json!({"diff": diff, "diagnostics": report.diagnostics()})));
}

#[test]
fn plans() {
    let mut machine = Machine::default();
    (machine.root, machine.tool_path) = ("/nowhere".into(), "".into());
    machine.tool_timeout = Duration::from_secs(1);
    let mut seen = machine.host();
    machine.locate_cpus(&mut seen);
    assert_eq!(seen.devices(), []);

    let (table, host) = (table(), Host::default());
    let address: Option<IpAddr> = "10.0.0.2".parse().ok();
    let index = ranktable::find_server(&table, &host, &Environment::new(), address).unwrap();
    let mut options = PlanOptions::default();
    (options.cwd, options.command) = ("/w".into(), vec!["main".into(), "@RANK_ID@".into()]);
    (options.profile, options.job_id) = (Profile::Ascend, "j".parse::<JobId>().ok());
    (options.table_file, options.table_is_named) = (TableFile::CopyOf("{}".into()), true);
    (options.inherited, options.sourced) = (Environment::new(), None);
    options.env = vec![("A".into(), "b".into())];
    (options.chdir, options.log_dir, options.log_name) = (None, Some("l".into()), None);
    (options.master_addr, options.master_port, options.host_ip) = (None, Some(1), address);
    (options.physical_ids, options.bind_cpus, options.keep_mpi) = (true, false, false);
    options.devices_per_process = DevicesPerProcess::Count(NonZeroUsize::MIN);
    (options.skip_ranks, options.only_rank, options.max_restarts) = (Vec::new(), None, 0);
    (options.batch_per_device, options.samples_per_epoch) = (NonZeroU64::new(2), None);
    (options.work_path, options.cache_path, options.dump_graph) = (None, None, None);
    let plan: Plan = ranktable::plan(&table, index, &host, &options).unwrap();
    let Process { user_device_ids, listens_on, .. } = &plan.processes[0];
    assert_eq!((&user_device_ids[..], *listens_on), (&[UserDeviceId(3)][..], None));
    let PlannedFile { content, .. } = &plan.files[0];
    assert_eq!((content.as_str(), plan.job_id.as_str()), ("{}", "j"));
    assert!(matches!(ranktable::plan(&table, 9, &host, &options), Err(PlanError::Server(_))));
    snapshot!(format!("{:#}", json!(plan)));
}
