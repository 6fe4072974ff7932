//! The checks that run the driver's tools. They are slow, so the front makes them while the job
//! runs, and what they find is a warning.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use crate::doctor::{CheckOptions, CheckTarget};
use crate::event::EventKind;
use crate::host::{Host, Machine, cancel_tools};
use crate::launch::Front;
use crate::plan::Environment;
use crate::table::{PhysicalDeviceId, RankTable};

pub(crate) struct ToolChecks {
    pub table: RankTable,
    pub index: usize,
    pub machine: Machine,
    pub host: Host,
    /// The devices that the launch uses. Something else may have started the server's other ranks.
    pub devices: Vec<PhysicalDeviceId>,
    /// The ranks' environment.
    pub environment: Environment,
    pub check_options: CheckOptions,
}

/// Checks that have been started.
pub(crate) struct RunningChecks {
    is_done: Arc<AtomicBool>,
}

impl ToolChecks {
    pub fn run(&self) -> Vec<EventKind> {
        let Self { table, index, machine, host, devices, environment, check_options } = self;
        let check_target =
            CheckTarget { table, index: *index, machine, host, environment, check_options };
        let mut findings = check_target.check_beside_job();
        findings.retain(|finding| !check_options.allow.contains(&finding.check));
        let mut warnings = Vec::new();
        for mut finding in findings {
            let is_general = finding.device_ids.is_empty();
            finding.device_ids.retain(|id| devices.contains(id));
            if is_general || !finding.device_ids.is_empty() {
                let message = finding.one_line();
                warnings.push(EventKind::Warning { message, check: Some(finding.check) });
            }
        }
        warnings
    }

    /// The supervisor gets the warnings, and makes events of them.
    pub(crate) fn start(self, front: &Front) -> RunningChecks {
        let is_done = Arc::new(AtomicBool::new(false));
        let flag = Arc::clone(&is_done);
        if let Ok(findings_sender) = front.findings_sender() {
            // Without a thread, the supervisor waits in vain for a moment.
            let _ = std::thread::Builder::new().spawn(move || {
                let warnings = self.run();
                flag.store(true, Ordering::Relaxed);
                findings_sender.deliver(warnings);
            });
        }
        RunningChecks { is_done }
    }
}

impl RunningChecks {
    /// Once the job is over, no tool may outlast it.
    pub fn end(self, front: &Front) {
        if !self.is_done.load(Ordering::Relaxed) {
            cancel_tools();
            front.clean_up();
        }
    }
}
