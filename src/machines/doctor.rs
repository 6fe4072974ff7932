//! Chooses the machines that [`doctor`] checks, and the table to check them against.

use std::io;
use std::net::IpAddr;
use std::path::PathBuf;
use std::sync::Arc;

use super::checkup::{Checkup, Doctor, ValidatedTable};
use crate::check::{Loaded, Report, ValidateOptions, load};
use crate::doctor::CheckOptions;
use crate::event::Remark;
use crate::files::reason;
use crate::generate::HostEntry;
use crate::host::Machine;
use crate::input::{Source, TableInput};
use crate::plan::{PlanError, ServerChoice};
use crate::remote::{NoHosts, Progress, Ssh};
use crate::spec::{Forwarded, ProcessEnv, TravelRules};
use crate::table::Chip;
use crate::text::shown;

/// What [`doctor`] checks. The default is this machine, with no table.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DoctorOptions {
    /// The table to check the machines against.
    pub table: Option<PathBuf>,
    /// Check every server of the table, and not this machine.
    pub all_servers: bool,
    /// Check these hosts, and not this machine. With a table, they are its logins, in order.
    pub hosts: Vec<HostEntry>,
    /// How the hosts are reached.
    pub ssh: Ssh,
    /// Variables to forward to the hosts, which are not forwarded by default. A name may have `*`.
    pub forward_env: Vec<String>,
    /// Check each login's own environment, and send only what `forward_env` names.
    pub clean_env: bool,
    /// Where this machine's devices and tools are.
    pub machine: Machine,
    /// This machine's position in the table. By default it is found.
    pub server_index: Option<usize>,
    /// This machine's id in the table.
    pub server_id: Option<String>,
    /// This machine's address.
    pub host_ip: Option<IpAddr>,
    /// The chip to check the table against.
    pub chip: Option<Chip>,
    /// The number of devices that each server must have.
    pub devices: Option<usize>,
    /// Also test the paths between the servers.
    pub ping: bool,
    /// The job's master port.
    pub master_port: Option<u16>,
    /// Checks and rules to skip.
    pub allow: Vec<String>,
}

/// Why nothing was checked. What is wrong with a machine is a finding, and not an error.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DoctorError {
    /// The table's file cannot be read.
    #[error("cannot read {}: {}; check the path and its permissions", shown(.path), reason(.source))]
    #[non_exhaustive]
    Unreadable {
        /// The file.
        path: PathBuf,
        /// Why the file cannot be read.
        source: io::Error,
    },
    /// The servers and ranks of the table cannot be read from the file.
    #[error("cannot read the servers and ranks from the table; run `ranktable validate`")]
    #[non_exhaustive]
    NoTable {
        /// What is wrong with the file.
        report: Box<Report>,
    },
    /// The table's servers cannot be reached.
    #[error(transparent)]
    Hosts(#[from] NoHosts),
    /// It is not known which of the table's servers this machine is.
    #[error(transparent)]
    Server(#[from] PlanError),
}

/// Checks machines for faults that would make a job fail. Nothing on the machines is changed.
///
/// ```no_run
/// let checkup = ranktable::doctor(&ranktable::DoctorOptions::default())?;
/// for found in checkup.findings.iter().map(|entry| &entry.finding) {
///     println!("{}: {}", found.check, found.message);
/// }
/// # Ok::<(), ranktable::DoctorError>(())
/// ```
pub fn doctor(options: &DoctorOptions) -> Result<Checkup, DoctorError> {
    let process_env = ProcessEnv::of_process(options.machine.clone());
    let Some(path) = options.table.clone() else {
        return options.examine(None, &process_env, &mut drop, &mut drop);
    };
    let input = Source::named(&path)
        .try_read()
        .map_err(|source| DoctorError::Unreadable { path, source })?;
    let Loaded { report, table } = load(&input.document, &options.validate_options(&input));
    let Some(table) = &table else { return Err(DoctorError::NoTable { report: Box::new(report) }) };
    let validated = ValidatedTable { input: &input, table, report: &report };
    options.examine(Some(&validated), &process_env, &mut drop, &mut drop)
}

impl DoctorOptions {
    pub(crate) fn validate_options(&self, input: &TableInput) -> ValidateOptions {
        ValidateOptions {
            chip: self.chip,
            allow: self.allow.clone(),
            path: input.resolved.clone(),
            mode: input.mode,
            ..ValidateOptions::default()
        }
    }

    /// What the ranks on other servers would get of this process's environment.
    fn forwarded(&self, process_env: &ProcessEnv, remark: &mut dyn FnMut(Remark)) -> Forwarded {
        if self.hosts.is_empty() && !self.all_servers {
            return Forwarded::default();
        }
        let rules = TravelRules {
            forward_env: &self.forward_env,
            clean_env: self.clean_env,
            is_into_container: self.ssh.container.is_some(),
            given: &[],
        };
        rules.choose(&process_env.environment, &process_env.machine.host(), remark)
    }

    pub(crate) fn examine(
        &self,
        validated: Option<&ValidatedTable>,
        process_env: &ProcessEnv,
        on_progress: &mut dyn FnMut(Progress),
        remark: &mut dyn FnMut(Remark),
    ) -> Result<Checkup, DoctorError> {
        let doctor = Doctor {
            check_options: CheckOptions {
                is_shape_only: validated.is_none(),
                chip: self.chip,
                allow: self.allow.clone(),
            },
            devices: self.devices,
            should_ping: self.ping,
            master_port: self.master_port,
            forwarded: Arc::new(self.forwarded(process_env, remark)),
        };
        let mut hosts = self.hosts.clone();
        if !self.all_servers {
            hosts = self.ssh.hosts_or_own_container(&hosts);
        }
        let servers = validated.map_or(hosts.len(), |validated| validated.table.servers().len());
        let ssh = Ssh { is_env_clean: self.clean_env, ..self.ssh.for_job(servers, &self.allow) };
        let has_hosts = !hosts.is_empty();
        Ok(match validated {
            None if has_hosts => doctor.check_hosts(&ssh, &hosts, on_progress),
            None => doctor.check_this_machine(process_env),
            Some(validated) if has_hosts || self.all_servers => {
                doctor.check_table_servers(validated, &ssh, &hosts, on_progress)?
            }
            Some(validated) => {
                let choice = ServerChoice {
                    index: self.server_index,
                    id: self.server_id.as_deref(),
                    host_ip: self.host_ip,
                };
                let host = process_env.machine.host();
                let index = choice
                    .find(validated.table, &host, &process_env.environment, remark)
                    .map_err(PlanError::from)?;
                doctor.check_as_server(validated, index, process_env)
            }
        })
    }
}
