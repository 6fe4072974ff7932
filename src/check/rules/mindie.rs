//! What the MindIE server demands on top of HCCL. These rules run only with `--for mindie`.

use std::net::IpAddr;

use foldhash::HashMap;

use crate::check::ValidateOptions;
use crate::check::cluster::{Cluster, Reading};
use crate::check::example::{Example, V1_0, Variation};
use crate::check::fields::Field;
use crate::check::findings::{Findings, words};
use crate::check::rule::Rule;
use crate::check::severity::Severity::{Error, Warning};
use crate::format::{Node, Span};
use crate::table::{Dialect, Form};
use crate::text::count;

pub(in crate::check) const RULES: &[&Rule] = &[
    &MINDIE_FILE_MODE,
    &MINDIE_SHAPE,
    &MINDIE_SERVER_ID,
    &MINDIE_CONTAINER_IP,
    &MINDIE_DEVICE_IP,
    &MINDIE_MASTER,
];

const MINDIE_FILE_MODE: Rule = Rule {
    name: "mindie-file-mode",
    severity: Error,
    demand: "For MindIE, the file must have no permissions beyond 0640.",
    why: "MindIE rejects a file with the usual mode 0644. MindIE also rejects a symlink, and a \
          file that belongs to another user.",
    cure: "run `chmod 640` on the file, or set MINDIE_CHECK_INPUTFILES_PERMISSION=0",
    example: Example::new(Variation::Mode([0o644, 0o640])).for_mindie(),
};

const MINDIE_SHAPE: Rule = Rule {
    name: "mindie-shape",
    severity: Error,
    demand: "For MindIE, a table must have 2 to 60 servers of equal size, and at most 512 ranks.",
    why: "MindIE has these limits when it reads the table. MindIE also requires a server_list, a \
          server_count, and 1 to 32 devices on each server. On a single server, MindIE needs no \
          table.",
    cure: "use 2 to 60 servers with the same number of devices",
    example: Example::shape(&[&[0, 1], &[0]], &[&[0, 1], &[0, 1]]).for_mindie(),
};

const MINDIE_SERVER_ID: Rule = Rule {
    name: "mindie-server-id",
    severity: Error,
    demand: "For MindIE, every server_id must be an IP address.",
    why: "HCCL accepts a name or a pod's UID, but MindIE's model runners raise \"Invalid \
          server_id\".",
    cure: "write the server's address, as `ranktable convert --to mindie` does",
    example: Example::swap(V1_0, r#""server_id": "node-b""#, r#""server_id": "10.0.0.2""#)
        .for_mindie(),
};

const MINDIE_CONTAINER_IP: Rule = Rule {
    name: "mindie-container-ip",
    severity: Error,
    demand: "For MindIE, every server must have its own container_ip.",
    why: "On each server, MindIE looks for the entry whose container_ip equals MIES_CONTAINER_IP.",
    cure: "add \"container_ip\" with the container's address; with host networking, use the \
           server's address",
    example: Example::swap(V1_0, r#""device""#, r#""container_ip": "10.0.0.2", "device""#)
        .for_mindie(),
};

const MINDIE_DEVICE_IP: Rule = Rule {
    name: "mindie-device-ip",
    severity: Error,
    demand: "For MindIE, every device must have exactly one address.",
    why: "MindIE requires the address even where HCCL does not.",
    cure: "write the address that `hccn_tool -i N -ip -g` prints for device N",
    example: Example::swap(V1_0, r#""device_ip": """#, r#""device_ip": "10.1.0.4""#).for_mindie(),
};

const MINDIE_MASTER: Rule = Rule {
    name: "mindie-master",
    severity: Warning,
    demand: "For MindIE, rank 0 should be on the first server.",
    why: "MindIE uses the server of rank 0 as the master. But MindIE's manual and scripts assume \
          that the first server is the master.",
    cure: "move the server of rank 0 to the top of the list",
    example: Example::at(
        r#"{"version": "1.0", "status": "completed", "server_count": "2", "server_list": [
  {"server_id": "10.0.0.1", "container_ip": "10.0.0.1", "device": [{"device_id": "0", "device_ip": "10.1.0.1", RANKS}]}]}"#,
        "RANKS",
        r#""rank_id": "1"}]},
  {"server_id": "10.0.0.2", "container_ip": "10.0.0.2", "device": [{"device_id": "0", "device_ip": "10.1.0.2", "rank_id": "0""#,
        r#""rank_id": "0"}]},
  {"server_id": "10.0.0.2", "container_ip": "10.0.0.2", "device": [{"device_id": "0", "device_ip": "10.1.0.2", "rank_id": "1""#,
    )
    .for_mindie(),
};

pub(in crate::check) fn check(
    root: Node<'_>,
    reading: &Reading,
    options: &ValidateOptions,
    findings: &mut Findings,
) {
    let start = Span { end: root.span().start, ..root.span() };
    if let Some(mode) = options.mode.map(|mode| mode & 0o777).filter(|mode| mode & !0o640 != 0) {
        findings
            .at(&MINDIE_FILE_MODE, start)
            .say(|| format!("the file's mode is {mode:04o}, but MindIE accepts at most 0640"));
    }
    let Some(dialect) = reading.dialect.filter(|dialect| *dialect != Dialect::Unfinished) else {
        return;
    };
    let is_server_list =
        dialect.is_read_by_hccl() && matches!(reading.form, Some(Form::V1_0 | Form::V1_2));
    match &reading.cluster {
        Some(cluster) if is_server_list => {
            check_shape(cluster, findings);
            check_addresses(cluster, findings);
        }
        _ => findings.at(&MINDIE_SHAPE, start).say(|| {
            words(format!("MindIE cannot read a {dialect}"))
                .help("make a table for MindIE with `ranktable convert FILE --to mindie`")
        }),
    }
}

fn check_shape(cluster: &Cluster, findings: &mut Findings) {
    if !cluster.is_whole {
        return;
    }
    let Some(first) = cluster.servers.first() else { return };
    let servers = cluster.servers.len();
    let ranks = cluster.devices.len();
    let stated = cluster.root.get("server_count");
    if stated.is_none() {
        findings.at(&MINDIE_SHAPE, cluster.root).missing("server_count").say(|| {
            words("MindIE needs server_count").help(format!("add \"server_count\": \"{servers}\""))
        });
    }
    let place = stated.unwrap_or(first.node);
    if !(2..=60).contains(&servers) {
        findings.at(&MINDIE_SHAPE, place).say(|| {
            let size = count(servers, "server");
            let message = words(format!("the table has {size}, but MindIE needs 2 to 60"));
            if servers == 1 {
                return message.help("on one server, run MindIE without a table");
            }
            message
        });
    } else if ranks > 512 {
        findings.at(&MINDIE_SHAPE, place).say(|| {
            words(format!("the table has {ranks} ranks, but MindIE accepts at most 512"))
                .help("use fewer devices")
        });
    }
    let expected = first.devices.len();
    for server in cluster.servers.iter().filter(|server| server.devices.len() != expected) {
        findings.at(&MINDIE_SHAPE, server.list).cause(()).say(|| {
            let own = server.size_text();
            format!("{own} and the first server has {expected}, but MindIE needs the same number")
        });
    }
    let later = &cluster.devices[first.devices.end..];
    if let Some(zero) = later.iter().find_map(|device| device.rank.filter(|rank| rank.value == 0)) {
        findings.at(&MINDIE_MASTER, zero.node).say(|| "rank 0 is not on the first server");
    }
}

fn check_addresses(cluster: &Cluster, findings: &mut Findings) {
    let mut seen = HashMap::default();
    for server in &cluster.servers {
        if let Some(id) = server.id.as_ref().filter(|id| id.value.parse::<IpAddr>().is_err()) {
            let draft = findings.at(&MINDIE_SERVER_ID, id.node).cause(());
            draft.say(|| format!("the server_id {} is not an IP address", server.name()));
        }
        let field = Field { key: "container_ip", value: server.node.get("container_ip") };
        let Some(container) = field.host_address(findings) else {
            let draft =
                findings.at(&MINDIE_CONTAINER_IP, server.node).missing("container_ip").cause(());
            draft.say(|| format!("server {} has no container_ip", server.name()));
            continue;
        };
        if let Some(address) = container.value
            && let Some(first) = seen.insert(address, container.node)
        {
            findings.at(&MINDIE_CONTAINER_IP, container.node).cause(address).say(|| {
                words(format!("two servers have the container_ip {address}"))
                    .see(first, "also used here")
                    .help("write each container's own address")
            });
        }
    }
    for device in &cluster.devices {
        let ip = device.node.get("device_ip");
        let text = ip.map(Node::text).unwrap_or_default();
        if !device.ip.is_seen_by_hccl() || text.contains([',', '%']) {
            let draft = findings.at(&MINDIE_DEVICE_IP, ip.unwrap_or(device.node)).cause(());
            draft
                .missing_if(ip.is_none(), "device_ip")
                .say(|| "MindIE needs one plain address for each device");
        }
    }
}
