//! Version 2.0: the table and its ranks.

use super::endpoints::Endpoints;
use super::header;
use super::levels::Network;
use crate::check::cluster::{Carried, Cluster, DeviceEntry, DeviceIp, Keys, Located, ServerEntry};
use crate::check::example::{Example, V2_0};
use crate::check::fields::{Field, Shape, WRONG_TYPE, always, optional, report_missing, required};
use crate::check::findings::{Condition, Findings, words};
use crate::check::numbers::{Overflow, at_most, check_count};
use crate::check::rule::Rule;
use crate::check::rules::devices::DEVICE_ID_RANGE;
use crate::check::rules::{ranks, settings};
use crate::check::severity::Severity::{Error, Warning};
use crate::format::{Kind, Node};
use crate::table::{Chips, Form};

pub(in crate::check) const RULES: &[&Rule] = &[
    &RANK_COUNT,
    &RANK_LIST_ORDER,
    &DETOUR_VALUE,
    &LOCAL_ID_RANGE,
    &SPARE_SINGLE,
    &SPARE_CONFLICT,
];

const RANK_COUNT: Rule = Rule {
    name: "rank-count",
    severity: Error,
    demand: "rank_count must equal the number of ranks, and must be from 1 to 65536.",
    why: "HCCL compares the count with the list, and rejects a larger job.",
    cure: "list 1 to 65536 ranks",
    example: Example::swap(V2_0, r#""rank_count": 3"#, r#""rank_count": 2"#),
};

const RANK_LIST_ORDER: Rule = Rule {
    name: "rank-list-order",
    severity: Warning,
    demand: "rank_list should be sorted by rank_id.",
    why: "HCCL accepts any order, but uses the rank as an index into the list. So ranks get each \
          other's addresses.",
    cure: "sort the list by rank_id",
    example: Example::at(
        r#"{"version": "2.0", "rank_count": 2, "rank_list": [
  {"local_id": 0, "device_id": 0, RANKS, "level_list": [
    {"net_layer": 0, "net_instance_id": "rack-0", "net_type": "TOPO_FILE_DESC", "rank_addr_list": []}]}]}"#,
        "RANKS",
        r#""rank_id": 1, "level_list": [
    {"net_layer": 0, "net_instance_id": "rack-0", "net_type": "TOPO_FILE_DESC", "rank_addr_list": []}]},
  {"local_id": 1, "device_id": 1, "rank_id": 0"#,
        r#""rank_id": 0, "level_list": [
    {"net_layer": 0, "net_instance_id": "rack-0", "net_type": "TOPO_FILE_DESC", "rank_addr_list": []}]},
  {"local_id": 1, "device_id": 1, "rank_id": 1"#,
    ),
};

const DETOUR_VALUE: Rule = Rule {
    name: "detour-value",
    severity: Error,
    demand: "detour must be \"true\", \"false\" or empty.",
    why: "The value is a string, and HCCL compares it as text.",
    cure: "write \"true\" or \"false\"",
    example: Example::swap(V2_0, r#""detour": "no""#, r#""detour": "false""#),
};

const LOCAL_ID_RANGE: Rule = Rule {
    name: "local-id-range",
    severity: Error,
    demand: "local_id must be from 0 to 64, and replaced_local_id from 0 to 63.",
    why: "A rack has 64 positions. local_id 64 marks the spare device. The spare's \
          replaced_local_id is the position that the spare takes over.",
    cure: "write the device's position in its rack, from the machine's topology file",
    example: Example::swap(V2_0, r#""local_id": 65"#, r#""local_id": 1"#),
};

const SPARE_SINGLE: Rule = Rule {
    name: "spare-single",
    severity: Error,
    demand: "At most one rank can be on a spare device.",
    why: "HCCL allows only one local_id 64 in the whole table, even if the table has several \
          racks.",
    cure: "use only one spare device",
    example: Example::swap(
        V2_0,
        r#""local_id": 64, "replaced_local_id": 0, "device_id": 0, "level_list": [
      {"net_layer": 0, "net_instance_id": "rack-1", "net_type": "TOPO_FILE_DESC", "rank_addr_list": [
        {"addr_type": "IPV4", "addr": "10.1.0.1", "ports": ["0/0"]}]}]},
    {"rank_id": 1, "local_id": 64, "replaced_local_id": 1"#,
        r#""local_id": 0, "device_id": 0, "level_list": [
      {"net_layer": 0, "net_instance_id": "rack-0", "net_type": "TOPO_FILE_DESC", "rank_addr_list": [
        {"addr_type": "IPV4", "addr": "10.1.0.1", "ports": ["0/0"]}]}]},
    {"rank_id": 1, "local_id": 1"#,
    ),
};

const SPARE_CONFLICT: Rule = Rule {
    name: "spare-conflict",
    severity: Error,
    demand: "No rank can have the local_id that the spare device replaces.",
    why: "HCCL checks the whole table, not only the rack of the spare device.",
    cure: "write the local_id of the device that is out of use",
    example: Example::at(
        V2_0,
        r#""local_id": 1"#,
        r#""local_id": 64, "replaced_local_id": 0"#,
        r#""local_id": 64, "replaced_local_id": 1"#,
    ),
};

const TABLE: Shape<5> = Shape(
    "table of ranks",
    [
        always("version", "2.0"),
        required("rank_count"),
        required("rank_list"),
        optional("status"),
        optional("detour"),
    ],
);
const RANK: Shape<8> = Shape(
    "rank",
    [
        required("rank_id"),
        required("local_id"),
        required("device_id"),
        required("level_list"),
        optional("replaced_local_id"),
        optional("device_port"),
        optional("host_port"),
        optional("control_plane"),
    ],
);
const CARRIED: Carried = Carried {
    table: Some(Keys {
        modelled: &["version", "status", "rank_count", "rank_list"],
        read: &TABLE.1,
    }),
    server: None,
    device: Some(Keys { modelled: &["rank_id", "device_id"], read: &RANK.1 }),
};
const STATUS_UNREAD: Condition =
    Condition { checked_on: Chips::NONE, remark: "HCCL does not read the status of a 2.0 table" };
const MAX_RANKS: usize = 65536;
const SPARE: u32 = 64;

/// Whether this is the early draft of 2.0, which has a count in quotes and other keys in a level.
pub(super) fn is_draft(root: Node<'_>) -> bool {
    let level = root.first_of("rank_list").and_then(|rank| rank.first_of("level_list"));
    root.get("rank_count").is_some_and(|count| count.kind() == Kind::String)
        && level.is_some_and(|level| level.get("net_layer").is_none())
}

pub(super) fn report_draft(root: Node<'_>, findings: &mut Findings) {
    findings.at(&WRONG_TYPE, root.get("rank_count").unwrap_or(root)).say(|| {
        words("this is an early draft of version 2.0, with rank_count as a string, which no release of HCCL reads")
            .help("write the table again; `ranktable schema 2.0` describes the layout")
    });
}

#[derive(Default)]
struct RankReader<'d> {
    network: Network<'d>,
    endpoints: Endpoints<'d>,
    /// The first use of each ordinary local id.
    first_uses: Vec<Option<Node<'d>>>,
    spare: Option<(Node<'d>, Option<Located<'d, u32>>)>,
}

pub(super) fn read<'d>(root: Node<'d>, findings: &mut Findings) -> Cluster<'d> {
    let mut cluster = Cluster { carried: CARRIED, ..Cluster::new(Form::V2_0, root) };
    let Some([version, rank_count, rank_list, status, detour]) = TABLE.read(root, findings) else {
        return cluster;
    };
    header::check_version(version, Form::V2_0, findings);
    findings.within(STATUS_UNREAD, |findings| header::check_status(status.value, findings));
    detour.check_one_of(&["true", "false", ""], &DETOUR_VALUE, findings);
    let stated = rank_count.number(findings);
    if let Some(zero) =
        stated.filter(|count| count.value == 0 && root.first_of("rank_list").is_none())
    {
        findings.at(&RANK_COUNT, zero.node).say(|| "the table has no ranks");
        return cluster;
    }
    let Some(list) = rank_list.list(findings) else { return cluster };
    check_count(&RANK_COUNT, stated, list.value, "rank", findings);
    if list.value > MAX_RANKS {
        let message =
            || format!("the table has {} ranks, but HCCL accepts at most {MAX_RANKS}", list.value);
        findings.at(&RANK_COUNT, stated.map_or(list.node, |count| count.node)).say(message);
    }
    let mut reader = RankReader { first_uses: vec![None; SPARE as usize], ..RankReader::default() };
    let mut entries: Vec<_> =
        list.node.items().filter_map(|rank| reader.read(rank, findings)).collect();
    cluster.is_whole = entries.len() == list.value;
    reader.check_spare(findings);
    sort_by_rank(&mut entries, findings);
    divide_into_servers(entries, &mut cluster);
    ranks::check(&cluster, findings);
    cluster
}

/// A rank, and its instance on layer 0.
type RankEntry<'d> = (DeviceEntry<'d>, Option<usize>);

impl<'d> RankReader<'d> {
    fn read(&mut self, node: Node<'d>, findings: &mut Findings) -> Option<RankEntry<'d>> {
        let [rank_id, local_id, device_id, levels, replaced, device_port, host_port, control] =
            RANK.read(node, findings)?;
        let id = at_most(64, &DEVICE_ID_RANGE, device_id, findings);
        let local = at_most(SPARE, &LOCAL_ID_RANGE, local_id, findings)
            .filter(|local| local.value <= SPARE);
        match local {
            Some(Located { value: SPARE, node: id }) => {
                self.read_spare(node, id, replaced, findings)
            }
            Some(Located { value, node }) => {
                self.first_uses[value as usize].get_or_insert(node);
            }
            None => {}
        }
        for field in [device_port, host_port] {
            if let Some(port) = field.json_number(Overflow::Wraps, findings) {
                settings::check_port(field.key, port, findings);
            }
        }
        if let Some(control) = control.value {
            super::endpoints::check_control_plane(control, findings);
        }
        self.endpoints.begin_rank(node);
        let instance = self.network.read(levels, local, &mut self.endpoints, findings);
        let rank = rank_id.number(findings);
        Some((DeviceEntry { node, rank, id, ip: DeviceIp::Absent, settings: None }, instance))
    }

    fn read_spare(
        &mut self,
        rank: Node<'d>,
        local_id: Node<'d>,
        replaced: Field<'d>,
        findings: &mut Findings,
    ) {
        if replaced.value.is_none() {
            report_missing(rank, "spare", required(replaced.key), findings);
        }
        let replaced = at_most(SPARE - 1, &LOCAL_ID_RANGE, replaced, findings);
        match self.spare {
            Some((first, _)) => findings.at(&SPARE_SINGLE, local_id).cause(()).say(|| {
                words("this is a second spare device").see(first, "the first spare is here")
            }),
            None => self.spare = Some((local_id, replaced)),
        }
    }

    fn check_spare(&self, findings: &mut Findings) {
        if let Some((_, Some(replaced))) = self.spare
            && let Some(Some(user)) = self.first_uses.get(replaced.value as usize)
        {
            findings.at(&SPARE_CONFLICT, replaced.node).say(|| {
                words(format!("the spare replaces local_id {}, which is in use", replaced.value))
                    .see(*user, "by this rank")
            });
        }
    }
}

fn sort_by_rank(entries: &mut [RankEntry], findings: &mut Findings) {
    let rank_of = |(device, _): &RankEntry| device.rank.map(|rank| rank.value);
    let descent = entries.windows(2).find(|pair| rank_of(&pair[0]) > rank_of(&pair[1]));
    let Some([(early, _), _]) = descent else { return };
    let early = early.rank;
    entries.sort_by_key(rank_of);
    // If the numbering is faulty too, only the numbering is reported.
    let is_numbered =
        (0..).zip(&*entries).all(|(expected, entry)| rank_of(entry) == Some(expected));
    if is_numbered && let Some(early) = early {
        findings
            .at(&RANK_LIST_ORDER, early.node)
            .say(|| format!("rank {} is listed before a lower rank", early.value));
    }
}

/// Groups the ranks into servers, which a 2.0 table does not name. A server is a run of ranks in
/// one layer 0 instance, and ends where a device id repeats.
fn divide_into_servers<'d>(entries: Vec<RankEntry<'d>>, cluster: &mut Cluster<'d>) {
    let mut open: Option<(Node, Option<usize>)> = None;
    let mut used = 0u128;
    for (device, instance) in entries {
        let bit = device.id.map_or(0, |id| 1 << id.value.min(127));
        if let Some((first, _)) =
            open.take_if(|(_, current)| *current != instance || used & bit != 0)
        {
            cluster.close_server(ServerEntry::new(first, None, first));
            used = 0;
        }
        open.get_or_insert((device.node, instance));
        used |= bit;
        cluster.devices.push(device);
    }
    if let Some((first, _)) = open {
        cluster.close_server(ServerEntry::new(first, None, first));
    }
}
