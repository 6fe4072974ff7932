//! MindSpore's `cluster_list`, which is added to an ordinary 1.0 table.

use foldhash::{HashMap, HashSet};

use crate::check::cluster::{Cluster, SeenNames, Text};
use crate::check::example::{Example, V1_0};
use crate::check::fields::{Field, Shape, required};
use crate::check::findings::{Condition, Findings, words};
use crate::check::rule::Rule;
use crate::check::severity::Severity::{Error, Warning};
use crate::format::Node;
use crate::table::{Chip, Chips};
use crate::text::quoted;

pub(in crate::check) const RULES: &[&Rule] = &[&CLUSTER_MEMBERS, &SPANS_CLUSTERS];

const CLUSTER_MEMBERS: Rule = Rule {
    name: "cluster-members",
    severity: Error,
    demand: "Each server must be in exactly one cluster, and each cluster must have its own id.",
    why: "MindSpore's cross-cluster library uses cluster_list to route traffic. The list refers to \
          servers by server_id.",
    cure: "list each server of the table once, by its server_id",
    example: Example::at(
        V1_0,
        r#""server_count": "2","#,
        r#""cluster_list": [{"cluster_id": "a", "server_list": [{"server_id": "10.0.0.1"}]}],"#,
        r#""cluster_list": [{"cluster_id": "a", "server_list": [{"server_id": "10.0.0.1"}, {"server_id": "10.0.0.2"}]}],"#,
    ),
};

const SPANS_CLUSTERS: Rule = Rule {
    name: "spans-clusters",
    severity: Warning,
    demand: "A table that only HCCL reads should describe one cluster.",
    why: "HCCL reads a cross-cluster table as version 1.0 and ignores cluster_list. But HCCL \
          cannot connect across clusters. ranktable reports this only with --chip.",
    cure: "make a table for each cluster with `ranktable convert FILE --part NAME`",
    example: Example::at(
        V1_0,
        r#""server_count": "2","#,
        r#""cluster_list": [{"cluster_id": "a", "server_list": [{"server_id": "10.0.0.1"}]},
    {"cluster_id": "b", "server_list": [{"server_id": "10.0.0.2"}]}],"#,
        r#""server_count": "2","#,
    )
    .on(Chip::Ascend910B),
};

const CLUSTER: Shape<2> = Shape("cluster", [required("cluster_id"), required("server_list")]);
const MEMBER: Shape<1> = Shape("server of a cluster", [required("server_id")]);
const IGNORED_BY_HCCL: Condition =
    Condition { checked_on: Chips::NONE, remark: "HCCL itself ignores cluster_list" };

pub(super) fn check(table: &Cluster, chip: Option<Chip>, findings: &mut Findings) {
    let field = Field { key: "cluster_list", value: table.root.get("cluster_list") };
    if chip.is_none() {
        check_members(field, table, findings);
    } else if let Some(list) =
        findings.within(IGNORED_BY_HCCL, |findings| check_members(field, table, findings))
        && list.items().count() > 1
    {
        findings
            .at(&SPANS_CLUSTERS, list.key())
            .say(|| "this MindSpore cross-cluster table spans clusters, which HCCL cannot connect");
    }
}

impl<'d> Field<'d> {
    /// Reads the id of a cluster or a server, and reports it if `seen` has it already.
    fn listed_once(
        self,
        noun: &'static str,
        seen: &mut SeenNames<'d>,
        findings: &mut Findings,
    ) -> Option<Text<'d>> {
        let name = self.text(findings)?;
        if let Some(first) = seen.insert((noun, name.value.clone()), name.node) {
            findings.at(&CLUSTER_MEMBERS, name.node).cause(noun).say(|| {
                words(format!("{noun} {} is listed twice", quoted(&name.value)))
                    .see(first, "also here")
            });
        }
        Some(name)
    }
}

fn check_members<'d>(
    field: Field<'d>,
    table: &Cluster,
    findings: &mut Findings,
) -> Option<Node<'d>> {
    let list = field.list(findings)?.node;
    let known: HashSet<_> =
        table.servers.iter().filter_map(|server| Some(&*server.id.as_ref()?.value)).collect();
    let mut seen = HashMap::default();
    for cluster in list.items() {
        let Some([cluster_id, server_list]) = CLUSTER.read(cluster, findings) else { continue };
        cluster_id.listed_once("cluster", &mut seen, findings);
        for member in server_list.list(findings).iter().flat_map(|list| list.node.items()) {
            let Some([id]) = MEMBER.read(member, findings) else { continue };
            let Some(name) = id.listed_once("server", &mut seen, findings) else { continue };
            if !known.contains(&*name.value) {
                findings.at(&CLUSTER_MEMBERS, name.node).cause("unknown").say(|| {
                    format!("server {} is not in the top-level server_list", quoted(&name.value))
                });
            }
        }
    }
    let ids = table.servers.iter().filter_map(|server| server.id.as_ref());
    for id in ids.filter(|id| !seen.contains_key(&("server", id.value.clone()))) {
        let message = || format!("server {} is in no cluster", quoted(&id.value));
        findings.at(&CLUSTER_MEMBERS, id.node).cause("uncovered").say(message);
    }
    Some(list)
}
