//! The job's ports on this server. Only a job that lies wholly here can move them: any other has
//! processes elsewhere that expect the usual ones.

use std::ops::Range;
use std::path::Path;

use super::ServerPlan;
use super::error::PrepareError;
use crate::doctor::checks::{DEVICE_FREE, PORT_FREE};
use crate::event::Remark;
use crate::host::{is_bindable, taken_ports};
use crate::plan::plan;
use crate::spec::JobSpec;
use crate::store::{Holder, Locks, holder_of};

const BASE_VARIABLE: &str = "HCCL_IF_BASE_PORT";
const HOST_RANGE_VARIABLE: &str = "HCCL_HOST_SOCKET_PORT_RANGE";
const DEVICE_RANGE_VARIABLE: &str = "HCCL_NPU_SOCKET_PORT_RANGE";
const USUAL_BASE: u16 = 60000;
const PORTS_FROM_BASE: u16 = 32;
/// Above those that the kernel gives to outgoing connections.
const OTHER_BASES: Range<u16> = 61024..65500;

enum PortClash {
    Reserved(Holder),
    InUse { port: u16, holder: String },
}

impl ServerPlan {
    /// Reserves them, moves those that are taken and may move, and tells of the rest.
    pub(super) fn settle_ports(
        &mut self,
        spec: &JobSpec,
        lock_dir: &Path,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<(), PrepareError> {
        let variables_before = self.options.env.len();
        let port_before = self.options.master_port;
        self.settle_meeting_port(spec, lock_dir, remark)?;
        self.settle_host_ports(spec, lock_dir, remark);
        self.settle_device_port(spec, lock_dir, remark);
        if self.options.env.len() != variables_before || self.options.master_port != port_before {
            self.plan = plan(&self.table, self.plan.server_index, &self.host, &self.options)?;
        }
        Ok(())
    }

    /// For a process that is only one of its job.
    pub fn check_meeting_port(&self, spec: &JobSpec) -> Result<(), PrepareError> {
        let ports = self.plan.processes.iter().filter_map(|process| process.listens_on);
        match taken_ports(ports).pop() {
            Some((port, holder)) if !spec.is_waived(PORT_FREE.name) => {
                Err(PrepareError::PortInUse { port, holder })
            }
            _ => Ok(()),
        }
    }

    pub(super) fn is_whole_job(&self) -> bool {
        self.table.servers().len() == 1 && self.options.skip_ranks.is_empty()
    }

    fn settle_meeting_port(
        &mut self,
        spec: &JobSpec,
        lock_dir: &Path,
        remark: &mut dyn FnMut(Remark),
    ) -> Result<(), PrepareError> {
        let listens = self.plan.processes.iter().any(|process| process.listens_on.is_some());
        let mut texts = spec.command.iter().chain(spec.env.iter().map(|(_, value)| value));
        let is_passed_on = texts.any(|text| text.to_string_lossy().contains("@MASTER_PORT@"));
        let is_needed = listens || (is_passed_on && self.plan.hosts_meeting);
        if !is_needed {
            return Ok(());
        }
        let own = self.plan.processes.iter().find_map(|process| process.listens_on);
        let port = own.or(spec.master_port).unwrap_or(spec.profile.usual_port());
        let Err(clash) = self.reserve(lock_dir, port, 1) else { return Ok(()) };
        let is_named = spec.master_port.is_some()
            || !spec.roles.is_empty()
            || spec.env.iter().any(|(name, _)| is_meeting_port(name));
        if self.is_whole_job()
            && !is_named
            && let Some(free) =
                (port + 1..port + 1000).find(|port| self.reserve(lock_dir, *port, 1).is_ok())
        {
            self.options.master_port = Some(free);
            remark(Remark::Note(format!("{}, so the ranks meet at {free}", clash.describe(port))));
            return Ok(());
        }
        // The ranks may mean to connect to it, and a job that has reserved it may never listen.
        if let Some((port, mut holder)) = taken_ports([port]).pop().filter(|_| listens)
            && !spec.is_waived(PORT_FREE.name)
        {
            if let PortClash::Reserved(job) = clash {
                holder += &format!(", and reserved by {job}");
            }
            return Err(PrepareError::PortInUse { port, holder });
        }
        warn(
            spec,
            format!("the meeting point's {}", clash.describe(port)),
            "--master-port",
            remark,
        );
        Ok(())
    }

    fn settle_host_ports(
        &mut self,
        spec: &JobSpec,
        lock_dir: &Path,
        remark: &mut dyn FnMut(Remark),
    ) {
        if self.options.variable(HOST_RANGE_VARIABLE).is_some() {
            return;
        }
        let named = self.options.variable(BASE_VARIABLE).map(|text| text.to_str()?.parse().ok());
        let Some(base) = named.unwrap_or(Some(USUAL_BASE)) else { return };
        let Err(clash) = self.reserve(lock_dir, base, PORTS_FROM_BASE) else { return };
        if self.is_whole_job() && named.is_none() {
            let mut bases = OTHER_BASES.step_by(PORTS_FROM_BASE.into());
            if let Some(free) =
                bases.find(|base| self.reserve(lock_dir, *base, PORTS_FROM_BASE).is_ok())
            {
                self.options.env.push((BASE_VARIABLE.to_owned(), free.to_string().into()));
                return;
            }
        }
        let is_own =
            matches!(&clash, PortClash::Reserved(job) if job.is_job(self.plan.job_id.as_str()));
        let has_hccl = named.is_some() || !self.host.devices().is_empty();
        if has_hccl && (self.is_whole_job() || !is_own) {
            warn(spec, format!("HCCL's {}", clash.describe(base)), BASE_VARIABLE, remark);
        }
    }

    /// Each device has one port of its own, which two jobs on it would both want.
    fn settle_device_port(
        &mut self,
        spec: &JobSpec,
        lock_dir: &Path,
        remark: &mut dyn FnMut(Remark),
    ) {
        if !spec.is_waived(DEVICE_FREE.name)
            || self.options.variable(DEVICE_RANGE_VARIABLE).is_some()
        {
            return;
        }
        let mut holders = self.plan.locks.iter().filter_map(|device| holder_of(lock_dir, *device));
        let Some(holder) = holders
            .next()
            .filter(|holder| self.is_whole_job() || !holder.is_job(self.plan.job_id.as_str()))
        else {
            return;
        };
        if self.is_whole_job() {
            self.options.env.push((DEVICE_RANGE_VARIABLE.to_owned(), "auto".into()));
            remark(Remark::Note(format!(
                "devices are shared with {holder}, so the ranks get {DEVICE_RANGE_VARIABLE}=auto"
            )));
        } else {
            remark(Remark::Warning(format!(
                "devices are shared with {holder}, and so is their port 16666; pass -e \
                 {DEVICE_RANGE_VARIABLE}=auto on every server"
            )));
        }
    }

    fn reserve(&mut self, lock_dir: &Path, first: u16, length: u16) -> Result<(), PortClash> {
        let locks = Locks::take_port(lock_dir, first, self.plan.job_id.as_str())
            .map_err(PortClash::Reserved)?;
        let taken = (first..=first.saturating_add(length - 1)).find(|port| !is_bindable(*port));
        if let Some((port, holder)) = taken_ports(taken).pop() {
            return Err(PortClash::InUse { port, holder });
        }
        self.locks.join(locks);
        Ok(())
    }
}

fn is_meeting_port(variable: &str) -> bool {
    matches!(variable, "MASTER_PORT" | "MS_SCHED_PORT" | "CM_CHIEF_PORT")
}

fn warn(spec: &JobSpec, clash: String, setting: &str, remark: &mut dyn FnMut(Remark)) {
    if !spec.is_waived(PORT_FREE.name) {
        remark(Remark::Warning(format!("{clash} [port-free]; move it with {setting}")));
    }
}

impl PortClash {
    fn describe(&self, first: u16) -> String {
        match self {
            Self::Reserved(holder) => format!("port {first} is reserved by {holder}"),
            Self::InUse { port, holder } => format!("port {port} is in use by {holder}"),
        }
    }
}
