//! Rank tables for Huawei Ascend NPUs, and a launcher for the jobs that use them.
//!
//! Each command of the `ranktable` binary is built from a few of these calls:
//!
//! | From | Call | To |
//! |---|---|---|
//! | a [`ClusterSpec`] | [`generate()`] | a [`RankTable`] |
//! | a spreadsheet, or real machines | [`from_inventory`], [`discover`] | a [`NewTable`] |
//! | tables | [`merge`], [`cut`], [`convert`] | another table |
//! | machines | [`devices()`] | their [`HostDevices`] |
//! | machines, with or without a table | [`doctor()`] | a [`Checkup`] |
//! | a file's bytes | [`Document::parse`] | a [`Document`] |
//! | a document | [`validate`], [`fix()`] | a [`Report`], a fixed document |
//! | a document | [`load`] | a report and a table |
//! | two tables | [`diff()`] | a [`Diff`] |
//! | a table, a server and a [`Host`] | [`plan()`] | a [`Plan`] |
//! | a [`JobSpec`] | [`Job::start`] | [`JobEvent`]s and a [`JobOutcome`] |
//! | a [`JobSpec`] | [`plan_job`], [`exec_rank`], [`Job::detach`] | its plans, one rank, a detached job |
//! | a job's id | [`Jobs`] | its [`JobStatus`], logs, [`Stacks`] and [`Diagnosis`] |
//! | logs, through a [`LogScanner`] | [`diagnose()`] | a [`Diagnosis`] |
//!
//! ```
//! use ranktable::{ClusterSpec, Document, Host, PlanOptions, ValidateOptions};
//!
//! let table = ranktable::generate(&ClusterSpec::example(2, 8))?;
//! let report = ranktable::validate(&Document::parse(table.to_json()), &ValidateOptions::default());
//! assert!(report.is_valid());
//!
//! let plan = ranktable::plan(&table, 1, &Host::default(), &PlanOptions::default())?;
//! assert_eq!(plan.processes[0].env["RANK_ID"], "8");
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The crate runs only on Linux. Turn off the default `cli` feature to leave out the dependencies
//! of the command line.

// Only `cli` prints or ends the process, and it uses its own functions for that.
#![cfg_attr(
    not(test),
    deny(clippy::print_stdout, clippy::print_stderr, clippy::dbg_macro, clippy::exit)
)]

mod agent;
#[cfg(feature = "cli")]
mod all_reduce;
mod check;
#[cfg(feature = "cli")]
#[doc(hidden)]
pub mod cli;
mod diagnose;
mod diff;
mod doctor;
mod event;
mod explain;
mod files;
mod format;
mod generate;
mod history;
mod host;
mod input;
mod job;
mod launch;
mod machines;
mod plan;
mod remote;
mod spec;
mod store;
mod sys;
mod table;
mod text;
mod transform;

pub use agent::serve_as_agent;
pub use check::{
    DeviceSketch, Diagnostic, Fixed, Loaded, Reader, Report, ServerSketch, Severity,
    ValidateOptions, fix, load, sketch, validate,
};
pub use diagnose::{Evidence, LogScanner, diagnose};
pub use diff::{Change, Diff, FieldChange, diff};
pub use doctor::{CheckStatus, Finding};
pub use event::{
    AttemptEnd, Diagnosis, EventKind, Exit, FaultKind, Frame, Guilt, InstanceState, InstanceStatus,
    JobCause, JobEvent, JobOutcome, LogFile, LogFinding, LogScan, Member, NamedFile, Participant,
    RankFailure, Refusal, Replacement, Roster, StackGroup, Stacks, Stray,
};
pub use explain::{Explanation, explain};
pub use format::{Document, schema};
pub use generate::{
    ClusterSpec, GenerateError, HostEntry, NewTable, Subnet, Target, expand_hosts, from_inventory,
    generate, parse_hostfile,
};
pub use history::{JobStatus, Jobs, JobsError};
pub use host::{DeviceJob, DeviceProcess, DeviceState, DeviceStatus, Host, Machine};
pub use job::{Job, JobError, exec_rank, plan_job};
pub use machines::{
    Checkup, DevicesOptions, DiscoverError, DiscoverOptions, DoctorError, DoctorOptions,
    HostDevices, ServerFinding, devices, discover, doctor,
};
pub use plan::{
    DevicesPerProcess, Environment, JobId, Plan, PlanError, PlanOptions, PlannedFile, Process,
    Profile, TableFile, find_server, plan,
};
pub use remote::{HostError, NoHosts, Ssh};
pub use spec::JobSpec;
pub use store::JobState;
pub use table::{
    Chip, Device, Dialect, Form, PhysicalDeviceId, RankId, RankTable, RoleInstance, Server,
    UnknownChip, UserDeviceId,
};
pub use transform::{Mpi, TransformError, convert, cut, extract, hostfile, lost_keys, merge};
