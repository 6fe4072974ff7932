//! Finds out what kind of table a document is, and reads it by that kind's layout.

pub(super) mod cross_cluster;
pub(super) mod endpoints;
pub(super) mod global;
pub(super) mod group_list;
pub(super) mod header;
pub(super) mod levels;
pub(super) mod node_list;
pub(super) mod rank_list;
mod server_list;
pub(super) mod vllm_pd;

use super::cluster::Reading;
use super::fields::wrong_type;
use super::findings::Findings;
use super::{Purpose, ValidateOptions};
use crate::format::{Kind, Node};
use crate::table::{Dialect, Form};

pub(super) fn read<'d>(
    root: Node<'d>,
    options: &ValidateOptions,
    purpose: Purpose,
    findings: &mut Findings,
) -> Reading<'d> {
    if root.kind() != Kind::Object {
        wrong_type(root, "the top level", "an object", None, findings);
        return Reading::default();
    }
    let Some(dialect) = recognise(root) else {
        header::report_unrecognised(root, findings);
        return Reading::default();
    };
    // Until its writer is done, a table's lists are expected to be short.
    findings.is_partial |= dialect != Dialect::Hccl(Form::V2_0) && header::is_unfinished(root);
    let reading = match dialect {
        Dialect::Hccl(Form::V1_1) => Reading::of(dialect, node_list::read(root, findings)),
        Dialect::Hccl(Form::V2_0) => Reading::of(dialect, rank_list::read(root, findings)),
        Dialect::Hccl(form @ (Form::PodGroups | Form::Lab)) => {
            group_list::read(root, form, purpose, findings)
        }
        Dialect::VllmPd => Reading::of(dialect, vllm_pd::read(root, findings)),
        Dialect::Global => global::read(root, findings),
        Dialect::GeWrapper => {
            let inner = root
                .get("RankTable")
                .map(|table| read(table, &ValidateOptions::default(), purpose, findings));
            Reading { dialect: Some(dialect), ..inner.unwrap_or_default() }
        }
        Dialect::Draft2_0 => {
            rank_list::report_draft(root, findings);
            Reading { dialect: Some(dialect), form: Some(Form::V2_0), ..Reading::default() }
        }
        Dialect::Unfinished => {
            header::check_status(root.get("status"), findings);
            Reading { dialect: Some(dialect), ..Reading::default() }
        }
        Dialect::Hccl(_)
        | Dialect::MindIe
        | Dialect::MindCluster
        | Dialect::CrossCluster
        | Dialect::Hixl => {
            let cluster = server_list::read(root, server_list_form(root), dialect, findings);
            if dialect == Dialect::CrossCluster {
                cross_cluster::check(&cluster, options.chip, findings);
            }
            Reading::of(dialect, cluster)
        }
    };
    if let Some(chip) = options.chip {
        header::check_reader(root, dialect, reading.form, chip, findings);
    }
    reading
}

/// The kind of table. `version` decides first, as it does for HCCL. Where the version does not fit
/// the body, the body shows what was meant.
fn recognise(root: Node<'_>) -> Option<Dialect> {
    let has = |key: &str| root.get(key).is_some();
    let groups = if has("deploy_mode") { Form::Lab } else { Form::PodGroups };
    let declared = match root.get("version").map(Node::text).as_deref() {
        Some("1.0" | "1.2") => Some(Form::V1_0),
        Some("1.1") => Some(Form::V1_1),
        Some("2.0") => Some(Form::V2_0),
        Some("Standard") | None => Some(groups),
        Some(_) => None,
    };
    let lists = [
        (Form::V1_0, "server_list"),
        (Form::V2_0, "rank_list"),
        (Form::V1_1, "node_list"),
        (groups, "group_list"),
    ];
    let written: Vec<Form> =
        lists.into_iter().filter(|(_, list)| has(list)).map(|(form, _)| form).collect();
    let is_filled = lists.iter().any(|(_, list)| root.first_of(list).is_some());
    if header::is_unfinished(root) && !is_filled && root.first_of("server_group_list").is_none() {
        return Some(Dialect::Unfinished);
    }
    let form = if let Some(form) = declared.filter(|form| written.contains(form)) {
        form
    } else if has("server_group_list") {
        return Some(Dialect::Global);
    } else if has("prefill_device_list") || has("decode_device_list") {
        return Some(Dialect::VllmPd);
    } else if root.get("RankTable").is_some_and(|table| table.kind() == Kind::Object) {
        return Some(Dialect::GeWrapper);
    } else if let Some(form) = written.first() {
        *form
    } else if has("server_count") {
        Form::V1_0
    } else if has("version") || has("group_count") {
        declared?
    } else {
        return None;
    };
    Some(match form {
        Form::V1_0 => server_list_dialect(root),
        Form::V2_0 if rank_list::is_draft(root) => Dialect::Draft2_0,
        _ => Dialect::Hccl(form),
    })
}

fn server_list_dialect(root: Node<'_>) -> Dialect {
    let plain = Dialect::Hccl(server_list_form(root));
    let Some(server) = root.first_of("server_list") else { return plain };
    let has_one = |list: Option<Node>| list.is_some_and(|list| list.items().take(2).count() == 1);
    let is_uuid = |id: Node| id.text().split('-').map(str::len).eq([8, 4, 4, 4, 12]);
    if root.get("cluster_list").is_some() {
        Dialect::CrossCluster
    } else if root.get("server_count").is_none()
        && has_one(root.get("server_list"))
        && has_one(server.get("device"))
        && server.first_of("device").is_some_and(has_no_rank)
    {
        Dialect::Hixl
    } else if server.get("container_ip").is_none() {
        plain
    } else if server.get("hardware_type").is_some() || server.get("server_id").is_some_and(is_uuid)
    {
        Dialect::MindCluster
    } else {
        Dialect::MindIe
    }
}

fn has_no_rank(device: Node<'_>) -> bool {
    !device.members().any(|(key, _)| key.text().to_lowercase().starts_with("r"))
}

fn server_list_form(root: Node<'_>) -> Form {
    let unstated = if root.get("super_pod_list").is_some() { Form::V1_2 } else { Form::V1_0 };
    match root.get("version").map(Node::text).as_deref() {
        Some("1.0") => Form::V1_0,
        Some("1.2") => Form::V1_2,
        _ => unstated,
    }
}
