//! `--container` with no hosts: a job whose one server is this machine.

use super::{ClusterPlan, PrepareError, Preparer};
use crate::generate::HostEntry;
use crate::spec::JobSpec;

impl Preparer<'_> {
    pub(super) fn plan_in_own_container(&mut self) -> Result<ClusterPlan, PrepareError> {
        // The job has the table that it would have without the container.
        let outside = JobSpec { container: None, ..self.spec.clone() };
        let reads_table = !outside.pick_free && !self.with_spec(&outside).flags_describe_job();
        let source = self.table_source();
        let mut spec = self.spec.clone();
        if reads_table && !source.is_absent_default() {
            if let Some(reason) = source.reason() {
                self.note(reason);
            }
            spec.table = Some(source.path);
        }
        spec.hosts = vec![HostEntry::this_machine()];
        spec.ssh_command = JobSpec::default().ssh_command;
        spec.named_commands.ssh = false;
        self.note("without --hosts or --ssh, the job runs only in this machine's container");
        self.with_spec(&spec).plan_cluster()
    }
}
