//! Super pods, in version 1.2.

use std::borrow::Cow;
use std::collections::BTreeMap;

use foldhash::HashMap;

use super::ranks::is_one_run;
use super::settings::{PARTIAL_FIELD, check_all_or_none};
use crate::check::cluster::{Cluster, Text};
use crate::check::example::{Example, V1_2};
use crate::check::fields::{Field, Shape, required, required_if};
use crate::check::findings::{Condition, Findings, words};
use crate::check::rule::Rule;
use crate::check::severity::Severity::{Error, Warning};
use crate::format::Node;
use crate::table::{Chip, Chips};
use crate::text::{numbered, quoted};

pub(in crate::check) const RULES: &[&Rule] = &[
    &SUPER_POD_ID_UNIQUE,
    &SUPER_POD_SERVER_KNOWN,
    &SUPER_POD_COVER,
    &SUPER_DEVICE_ID_REQUIRED,
    &SUPER_DEVICE_ID_UNIQUE,
    &SERVER_IN_TWO_PODS,
    &EMPTY_POD_ID,
    &POD_INTERLEAVED,
];

const A3: Chip = Chip::Ascend910_93;

const SUPER_POD_ID_UNIQUE: Rule = Rule {
    name: "super-pod-id-unique",
    severity: Error,
    demand: "Two super pods must not have the same id.",
    why: "HCCL uses the id to find out which servers reach each other over HCCS.",
    cure: "use a different id for each super pod, or join the two entries",
    example: Example::swap(V1_2, r#""super_pod_id": "0""#, r#""super_pod_id": "1""#).on(A3),
};

const SUPER_POD_SERVER_KNOWN: Rule = Rule {
    name: "super-pod-server-known",
    severity: Error,
    demand: "A super pod must list only servers that are in the table.",
    why: "The server_list of a super pod refers to the top-level server_list by server_id. HCCL \
          compares the ids as text.",
    cure: "write the server_id exactly as in the top-level server_list, or remove the entry",
    example: Example::swap(
        V1_2,
        r#"{"server_id": "d"}, {"server_id": "e"}"#,
        r#"{"server_id": "d"}"#,
    )
    .on(A3),
};

const SUPER_POD_COVER: Rule = Rule {
    name: "super-pod-cover",
    severity: Error,
    demand: "With a super_pod_list, every server must be in a super pod.",
    why: "HCCL needs to know the super pod of each rank. Super pods may differ in size.",
    cure: "add the server to its super pod; `npu-smi info -t spod-info -i 0 -c 0` prints the id",
    example: Example::swap(
        V1_2,
        r#"{"server_id": "a"}"#,
        r#"{"server_id": "a"}, {"server_id": "b"}"#,
    )
    .on(A3),
};

const SUPER_DEVICE_ID_REQUIRED: Rule = Rule {
    name: "super-device-id-required",
    severity: Error,
    demand: "With a super_pod_list, every device must have a super_device_id.",
    why: "At start-up, HCCL checks super_device_id against the driver's SDID. The value 4294967295 \
          means that there is no SDID.",
    cure: "add the SDID that `npu-smi info -t spod-info -i CARD -c CHIP` prints",
    example: Example::swap(
        V1_2,
        r#""rank_id": "2""#,
        r#""super_device_id": "8388608", "rank_id": "2""#,
    )
    .on(A3),
};

const SUPER_DEVICE_ID_UNIQUE: Rule = Rule {
    name: "super-device-id-unique",
    severity: Error,
    demand: "Two devices of a super pod must not have the same super_device_id.",
    why: "The SDID identifies a device within its super pod.",
    cure: "write each device's own SDID, from `npu-smi info -t spod-info -i CARD -c CHIP`",
    example: Example::swap(V1_2, r#""super_device_id": "0""#, r#""super_device_id": "4194304""#)
        .on(A3),
};

const SERVER_IN_TWO_PODS: Rule = Rule {
    name: "server-in-two-pods",
    severity: Warning,
    demand: "A server should be listed only once in the super pods.",
    why: "HCCL uses the last entry and prints no warning.",
    cure: "remove the wrong entry",
    example: Example::swap(
        V1_2,
        r#"[{"server_id": "b"}, {"server_id": "c"}"#,
        r#"[{"server_id": "c"}"#,
    ),
};

const EMPTY_POD_ID: Rule = Rule {
    name: "empty-pod-id",
    severity: Warning,
    demand: "A super_pod_id should not be empty.",
    why: "HCCL skips a super pod with an empty id, together with its list of servers.",
    cure: "write the id that `npu-smi info -t spod-info -i 0 -c 0` prints, or remove the entry",
    example: Example::swap(
        V1_2,
        r#"{"super_pod_id": ""}, {"super_pod_id": "1""#,
        r#"{"super_pod_id": "1""#,
    ),
};

const POD_INTERLEAVED: Rule = Rule {
    name: "pod-interleaved",
    severity: Warning,
    demand: "The ranks of a super pod should be consecutive.",
    why: "Frameworks put neighbouring ranks in the groups that communicate most. Those groups \
          would then span several super pods.",
    cure: "number all ranks of one super pod before the ranks of the next",
    example: Example::swap(
        V1_2,
        r#"{"server_id": "c"}]},
    {"super_pod_id": "1", "server_list": [{"server_id": "b"}"#,
        r#"{"server_id": "b"}]},
    {"super_pod_id": "1", "server_list": [{"server_id": "c"}"#,
    ),
};

const ON_A3: Condition = Condition {
    checked_on: Chips::A3,
    remark: "HCCL reads super pods only on 910_93, and only on a server whose super pod server id is set",
};
const MEMBER: Shape<1> = Shape("server of a super pod", [required("server_id")]);
const NO_SDID: u32 = u32::MAX;

/// Reads `super_pod_list` into the cluster's servers, and checks it.
pub(in crate::check) fn read<'d>(
    list: Field<'d>,
    cluster: &mut Cluster<'d>,
    findings: &mut Findings,
) {
    let sdids = cluster.devices.iter().map(|device| {
        (device.node, device.setting(|settings| Some(settings.super_device_id?.node)))
    });
    if list.value.is_none() {
        if let Some(first) = sdids.clone().find_map(|(_, sdid)| sdid) {
            findings.at(&PARTIAL_FIELD, first).say(|| {
                words("devices have a super_device_id, but there is no super_pod_list")
                    .help("add the super_pod_list, or remove the super_device_id keys")
            });
        }
        return check_all_or_none("super_device_id", sdids, findings);
    }
    findings.within(ON_A3, |findings| {
        let Some(pods) = list.list(findings) else { return };
        cluster.super_pods = Some(pods.value);
        let skipped = assign(pods.node, cluster, findings);
        check_cover(cluster, skipped, findings);
        check_device_ids(cluster, findings);
    });
    check_runs(cluster, findings);
}

/// What kept some servers from being assigned.
#[derive(Clone, Copy)]
enum Skipped<'d> {
    Nothing,
    EmptyId(Node<'d>),
    /// A fault that is reported already.
    Unreadable,
}

fn assign<'d>(pods: Node<'d>, cluster: &mut Cluster<'d>, findings: &mut Findings) -> Skipped<'d> {
    let servers = cluster.servers.iter().enumerate();
    let ids = servers.filter_map(|(index, server)| Some((server.id.clone()?.value, index)));
    let positions: HashMap<Cow<str>, usize> = ids.collect();
    let mut pod_ids = HashMap::default();
    let mut members = HashMap::default();
    let mut skipped = Skipped::Nothing;
    for pod in pods.items() {
        let has_empty_id = pod.get("super_pod_id").and_then(Node::as_str).as_deref() == Some("");
        let shape = Shape(
            "super pod",
            [required("super_pod_id"), required_if(!has_empty_id, "server_list")],
        );
        let fields = shape.read(pod, findings);
        let id = fields.and_then(|[id, _]| id.name(0..=127, findings));
        if has_empty_id && let Some(id) = &id {
            skipped = Skipped::EmptyId(id.node);
            continue;
        }
        if let Some(id) = &id
            && let Some(first) = pod_ids.insert(id.value.clone(), id.node)
        {
            findings.at(&SUPER_POD_ID_UNIQUE, id.node).cause(&id.value).say(|| {
                words(format!("two super pods have the id {}", quoted(&id.value)))
                    .see(first, "also used here")
            });
            // Joining the two super pods would make their devices' ids look like repeats.
            skipped = Skipped::Unreadable;
            continue;
        }
        let list = fields.and_then(|[_, list]| list.list(findings));
        let Some((id, list)) = id.zip(list) else {
            skipped = Skipped::Unreadable;
            continue;
        };
        for member in list.node.items() {
            let Some(name) = MEMBER.read(member, findings).and_then(|[name]| name.text(findings))
            else {
                skipped = Skipped::Unreadable;
                continue;
            };
            let Some(&index) = positions.get(&name.value) else {
                report_unknown(&name, cluster, findings);
                continue;
            };
            if let Some(first) = members.insert(index, name.node) {
                findings.at(&SERVER_IN_TWO_PODS, name.node).cause(()).say(|| {
                    let name = quoted(&name.value);
                    words(format!("server {name} is listed twice, and only the last entry is used"))
                        .see(first, "this entry is ignored")
                });
            }
            cluster.servers[index].super_pod = Some(id.value.clone());
        }
    }
    skipped
}

fn report_unknown(name: &Text, cluster: &Cluster, findings: &mut Findings) {
    if cluster.is_whole && !findings.is_partial {
        let draft = findings.at(&SUPER_POD_SERVER_KNOWN, name.node);
        draft.say(|| format!("server {} is not in the top-level server_list", quoted(&name.value)));
    }
}

fn check_cover(cluster: &Cluster, skipped: Skipped, findings: &mut Findings) {
    if let Skipped::EmptyId(id) = skipped
        && cluster.servers.iter().all(|server| server.super_pod.is_some())
    {
        findings.at(&EMPTY_POD_ID, id).say(|| "this super pod has an empty id, so HCCL skips it");
    }
    if findings.is_partial {
        return;
    }
    for server in cluster.servers.iter().filter(|server| server.super_pod.is_none()) {
        let (place, reason) = match (skipped, &server.id) {
            (Skipped::Unreadable, _) | (_, None) => continue,
            (Skipped::EmptyId(id), _) => {
                (id, ": HCCL skips this super pod, because its id is empty")
            }
            (Skipped::Nothing, Some(id)) => (id.node, ""),
        };
        let message = || format!("server {} is in no super pod{reason}", server.name());
        findings.at(&SUPER_POD_COVER, place).cause(()).say(message);
    }
}

fn check_device_ids(cluster: &Cluster, findings: &mut Findings) {
    let mut seen = HashMap::default();
    for (server, devices) in cluster.iter() {
        for device in devices {
            let Some(sdid) = device.setting(|settings| settings.super_device_id) else {
                let draft =
                    findings.at(&SUPER_DEVICE_ID_REQUIRED, device.node).missing("super_device_id");
                draft.cause(()).say(|| "this device has no super_device_id");
                continue;
            };
            if sdid.value == Some(NO_SDID) {
                let message =
                    || format!("super_device_id {NO_SDID} means that the device has no SDID");
                findings.at(&SUPER_DEVICE_ID_REQUIRED, sdid.node).cause(NO_SDID).say(message);
            } else if let Some((value, pod)) = sdid.value.zip(server.super_pod.as_ref())
                && let Some(first) = seen.insert((pod, value), sdid.node)
            {
                findings.at(&SUPER_DEVICE_ID_UNIQUE, sdid.node).cause(pod).say(|| {
                    let pod = quoted(pod);
                    words(format!("two devices of super pod {pod} have super_device_id {value}"))
                        .see(first, "also used here")
                });
            }
        }
    }
}

fn check_runs(cluster: &Cluster, findings: &mut Findings) {
    let mut pods: BTreeMap<&str, (Node, Vec<u32>)> = BTreeMap::new();
    for (server, devices) in cluster.iter() {
        let ranks = devices.iter().filter_map(|device| Some(device.rank?.value));
        // A server in no super pod, or a rank that is unreadable or out of range, would look like a
        // gap.
        let Some(pod) = server.super_pod.as_deref() else { return };
        let in_range = ranks.clone().filter(|rank| (*rank as usize) < cluster.devices.len());
        if in_range.count() < devices.len() {
            return;
        }
        pods.entry(pod).or_insert((server.node, Vec::new())).1.extend(ranks);
    }
    for (pod, (first_server, ranks)) in pods {
        if !is_one_run(ranks.iter().copied()) {
            findings.at(&POD_INTERLEAVED, first_server).cause(()).say(|| {
                let ranks = numbered("rank", ranks);
                format!("super pod {} has {ranks}, which are not consecutive", quoted(pod))
            });
        }
    }
}
