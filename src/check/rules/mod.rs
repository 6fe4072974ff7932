//! The families of rules that hold whatever the table's layout.

pub(super) mod addresses;
pub(super) mod backup;
pub(super) mod devices;
pub(super) mod file;
pub(super) mod mindie;
pub(super) mod ranks;
pub(super) mod reachability;
pub(super) mod releases;
pub(super) mod servers;
pub(super) mod settings;
pub(super) mod site_schema;
pub(super) mod super_pods;
pub(super) mod syntax;

use super::cluster::Cluster;
use super::findings::Findings;

/// The checks that HCCL makes once it has read a table of any 1.x form.
pub(super) fn check_cluster(cluster: &Cluster, findings: &mut Findings) {
    servers::check(cluster, findings);
    ranks::check(cluster, findings);
    devices::check(cluster, findings);
    addresses::check(cluster, findings);
    reachability::check(cluster, findings);
}
