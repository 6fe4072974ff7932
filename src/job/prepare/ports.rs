//! The job's ports on this server. Only a job that lies wholly here can move them: any other has
//! processes elsewhere that expect the usual ones.

use std::ops::Range;

use super::{PrepareError, Preparer, ServerPlan};
use crate::doctor::checks::{DEVICE_FREE, PORT_FREE};
use crate::doctor::{PORTS_FROM_BASE, USUAL_BASE};
use crate::host::{is_bindable, taken_ports};
use crate::plan::{Plan, build_plan};
use crate::store::{Holder, Locks, holder_of};

const BASE_VARIABLE: &str = "HCCL_IF_BASE_PORT";
const HOST_RANGE_VARIABLE: &str = "HCCL_HOST_SOCKET_PORT_RANGE";
const DEVICE_RANGE_VARIABLE: &str = "HCCL_NPU_SOCKET_PORT_RANGE";
/// With several roots, CANN 9.3 also uses the next 32 ports.
const BASE_STEP: usize = 64;
const AUTO_LIMIT: &str = "HCCL does not use that variable with a table, or on the 910 or the 310P";
/// Where HCCL's ports may move to: above the ports that outgoing connections get.
const OTHER_BASES: Range<u16> = 61024..65472;

enum PortClash {
    Reserved(Holder),
    InUse { port: u16, holder: String },
}

impl Preparer<'_> {
    /// Reserves the job's ports. A port that is taken is moved if it may move, and else reported.
    pub(super) fn settle_ports(&mut self, planned: &mut ServerPlan) -> Result<(), PrepareError> {
        let variables_before = planned.options.env.len();
        let port_before = planned.options.master_port;
        self.settle_meeting_port(planned)?;
        self.settle_host_ports(planned);
        self.settle_device_port(planned);
        let ServerPlan { plan, table, host, options, .. } = planned;
        let has_moved = options.env.len() != variables_before || options.master_port != port_before;
        if has_moved || options.has_scheduler {
            *plan = build_plan(table, plan.server_index, host, options)?;
        }
        Ok(())
    }

    /// For `exec`, whose process is only one of its job and so can move no port.
    pub(super) fn check_meeting_port(&self, plan: &Plan) -> Result<(), PrepareError> {
        let ports = plan.processes.iter().filter_map(|process| process.listens_on);
        match taken_ports(ports).pop() {
            Some((port, holder)) if !self.spec.is_waived(PORT_FREE.name) => {
                Err(meeting_port_in_use(port, &holder))
            }
            _ => Ok(()),
        }
    }

    fn settle_meeting_port(&mut self, planned: &mut ServerPlan) -> Result<(), PrepareError> {
        let spec = self.spec;
        let of_helper = planned.plan.store_helper.as_ref().map(|helper| helper.port);
        let own =
            planned.plan.processes.iter().find_map(|process| process.listens_on).or(of_helper);
        let mut texts = spec.command.iter().chain(spec.env.iter().map(|(_, value)| value));
        let is_passed_on = texts.any(|text| text.to_string_lossy().contains("@MASTER_PORT@"));
        let is_needed = own.is_some() || (is_passed_on && planned.plan.hosts_meeting);
        if !is_needed {
            return Ok(());
        }
        let port = own.or(spec.master_port).unwrap_or(spec.profile.usual_port());
        let Err(clash) = self.reserve(planned, port, 1) else { return Ok(()) };
        if planned.options.is_index_open && clash.is_of(planned.plan.job_id.as_str()) {
            planned.options.has_scheduler = true;
            self.note(format!("{}, so the workers join its scheduler", clash.describe(port)));
            return Ok(());
        }
        let is_named = spec.master_port.is_some()
            || !spec.roles.is_empty()
            || spec.env.iter().any(|(name, _)| is_meeting_port(name));
        if planned.is_whole_job() && !is_named {
            for other in port + 1..port + 1000 {
                if self.reserve(planned, other, 1).is_ok() {
                    planned.options.master_port = Some(other);
                    self.note(format!("{}, so the master port is {other}", clash.describe(port)));
                    return Ok(());
                }
            }
        }
        // Only a rank that must listen is sure to fail. Other ranks may mean to connect to the
        // port, and a job that has only reserved the port may never listen on it.
        if own.is_some()
            && !spec.is_waived(PORT_FREE.name)
            && let Some((port, mut holder)) = taken_ports([port]).pop()
        {
            if let PortClash::Reserved(job) = clash {
                holder += &format!(", and reserved by {job}");
            }
            return Err(meeting_port_in_use(port, &holder));
        }
        self.warn_of_clash(&format!("the master {}", clash.describe(port)), "--master-port");
        Ok(())
    }

    fn settle_host_ports(&mut self, planned: &mut ServerPlan) {
        if planned.options.variable(HOST_RANGE_VARIABLE).is_some() {
            return;
        }
        let named = planned.options.variable(BASE_VARIABLE).map(|text| text.to_str()?.parse().ok());
        let Some(base) = named.unwrap_or(Some(USUAL_BASE)) else { return };
        let Err(clash) = self.reserve(planned, base, PORTS_FROM_BASE) else { return };
        if planned.is_whole_job() && named.is_none() {
            for other in OTHER_BASES.step_by(BASE_STEP) {
                if self.reserve(planned, other, PORTS_FROM_BASE).is_ok() {
                    planned.options.env.push((BASE_VARIABLE.to_owned(), other.to_string().into()));
                    return;
                }
            }
        }
        let is_own = clash.is_of(planned.plan.job_id.as_str());
        let has_hccl = named.is_some() || !planned.host.devices().is_empty();
        if has_hccl && (planned.is_whole_job() || !is_own) {
            self.warn_of_clash(&format!("HCCL's {}", clash.describe(base)), BASE_VARIABLE);
        }
    }

    /// Each device has one port of its own, which two jobs on that device would both want.
    fn settle_device_port(&mut self, planned: &mut ServerPlan) {
        if !self.spec.is_waived(DEVICE_FREE.name)
            || planned.options.variable(DEVICE_RANGE_VARIABLE).is_some()
        {
            return;
        }
        let lock_dir = self.process_env.lock_dir();
        let holder = planned.plan.locks.iter().find_map(|device| holder_of(&lock_dir, *device));
        let Some(holder) = holder else { return };
        if planned.is_whole_job() {
            planned.options.env.push((DEVICE_RANGE_VARIABLE.to_owned(), "auto".into()));
            self.note(format!(
                "devices are shared with {holder}, so the ranks get {DEVICE_RANGE_VARIABLE}=auto. \
                 {AUTO_LIMIT}"
            ));
        } else if !holder.is_job(planned.plan.job_id.as_str()) {
            self.warn(format!(
                "devices are shared with {holder}, so both jobs would use the devices' port 16666; \
                 pass -e {DEVICE_RANGE_VARIABLE}=auto on every server. {AUTO_LIMIT}"
            ));
        }
    }

    fn reserve(&self, planned: &mut ServerPlan, first: u16, length: u16) -> Result<(), PortClash> {
        let job_id = planned.plan.job_id.as_str();
        let locks = Locks::take_port(&self.process_env.lock_dir(), first, job_id)
            .map_err(PortClash::Reserved)?;
        let mut ports = first..=first.saturating_add(length - 1);
        if let Some((port, holder)) = taken_ports(ports.find(|port| !is_bindable(*port))).pop() {
            return Err(PortClash::InUse { port, holder });
        }
        log::debug!("the job takes {length} port(s) from {first}");
        planned.locks.join(locks);
        Ok(())
    }

    fn warn_of_clash(&mut self, clash: &str, setting: &str) {
        if !self.spec.is_waived(PORT_FREE.name) {
            self.warn(format!("{clash} [port-free]; choose another port with {setting}"));
        }
    }
}

fn is_meeting_port(variable: &str) -> bool {
    matches!(variable, "MASTER_PORT" | "MS_SCHED_PORT" | "CM_CHIEF_PORT")
}

pub(super) fn meeting_port_in_use(port: u16, holder: &str) -> PrepareError {
    let problem = format!("the master port {port} is in use by {holder}");
    PrepareError::of_check(PORT_FREE.name, problem, "choose another port with --master-port")
}

impl PortClash {
    /// Whether another launcher of the same job has the port.
    fn is_of(&self, job_id: &str) -> bool {
        matches!(self, Self::Reserved(holder) if holder.is_job(job_id))
    }

    fn describe(&self, first: u16) -> String {
        match self {
            Self::Reserved(holder) => format!("port {first} is reserved by {holder}"),
            Self::InUse { port, holder } => format!("port {port} is in use by {holder}"),
        }
    }
}
