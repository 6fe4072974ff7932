//! What sets a job of `doctor --all-reduce` apart from a user's job, on each of its servers.

use std::hash::{BuildHasher, RandomState};

use super::{PrepareError, Preparer, ServerPlan};
use crate::doctor::checks::DEVICE_FREE;
use crate::doctor::{CheckStatus, Finding};
use crate::host::Host;
use crate::plan::PlanOptions;
use crate::spec::Probe;

/// Gives the ranks a temporary folder for all that they write, and the backend for this machine.
pub(super) fn add_options(probe: Probe, host: &Host, options: &mut PlanOptions) {
    // Other users can write to the temporary folder, so they must not be able to guess the name.
    let name = format!("ranktable-probe-{:016x}", RandomState::new().hash_one(0));
    let folder = options.cwd.join(std::env::temp_dir()).join(name);
    let backend = if host.devices().is_empty() { "gloo" } else { "hccl" };
    options.env.push(("RANKTABLE_PROBE_BACKEND".to_owned(), backend.into()));
    options.env.push(("TMPDIR".to_owned(), folder.clone().into()));
    // A server that lacks the user's folder can still be tested.
    if !options.cwd.is_dir() {
        options.chdir = Some(folder.clone());
    }
    options.log_dir = Some(folder);
    options.table_is_named &= probe.is_table_named;
}

impl Preparer<'_> {
    /// Refuses devices that any process uses, since the probe would disturb that process. The locks
    /// show only ranktable's jobs, so this waits for `npu-smi`. Each server runs alone first, and
    /// is asked only then.
    pub(super) fn refuse_busy_devices(&self, planned: &ServerPlan) -> Result<(), PrepareError> {
        let ServerPlan { plan, table, host, check_options, .. } = planned;
        if table.servers().len() > 1 || self.spec.is_waived(DEVICE_FREE.name) {
            return Ok(());
        }
        let target = self.process_env.check_target(table, plan.server_index, host, check_options);
        let is_busy = |finding: &Finding| {
            finding.check == DEVICE_FREE.name && finding.status == CheckStatus::Failed
        };
        let Some(busy) = target.check_beside_job().into_iter().find(is_busy) else { return Ok(()) };
        let cure = "wait for the other job, or choose other devices with --device-ids";
        Err(PrepareError::of_check(DEVICE_FREE.name, busy.subject_and_message(), cure))
    }
}
