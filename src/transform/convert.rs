//! From one form to another.

use std::collections::BTreeSet;

use crate::format::{Document, Node};
use crate::table::{Fields, Form, RankTable};

/// Keys that only give a form its shape, or whose values live on under another name.
const STRUCTURAL: &[&str] = &[
    "group_count",
    "group_list",
    "instance_count",
    "instance_list",
    "device_count",
    "device_num",
    "server_num",
    "devices",
    "node_list",
    "node_addr",
    "ranks",
    "rank_ip",
    "prefill_device_list",
    "decode_device_list",
    "RankTable",
    "server_group_list",
    "server_ip",
    "version",
];

/// Makes a table of any 1.x form one of version 1.0 or 1.2.
pub(crate) fn change_form(table: &mut RankTable, form: Form) {
    // What 1.1 reads, such as a rank's port, means nothing in the others.
    let forget = |fields: &mut Fields| fields.retain(|field| !field.is_read);
    let (is_from_1_1, has_pods) =
        (table.form == Form::V1_1, form == Form::V1_2 && table.form != Form::V1_1);
    if is_from_1_1 {
        forget(&mut table.fields);
    }
    for server in &mut table.servers {
        server.super_pod_id = server.super_pod_id.take().filter(|_| has_pods);
        for device in &mut server.devices {
            device.super_device_id = device.super_device_id.filter(|_| has_pods);
            if is_from_1_1 {
                forget(&mut device.fields);
            }
        }
    }
    table.form = form;
}

/// Each refuses the other's hostfile.
#[derive(Clone, Copy)]
pub(crate) enum Mpi {
    OpenMpi,
    Mpich,
}

/// For `mpirun`, in the order of the ranks.
pub(crate) fn hostfile(table: &RankTable, mpi: Mpi) -> Result<String, String> {
    let mut servers: Vec<_> = table.servers.iter().collect();
    servers.sort_by_key(|server| server.ranks().min());
    let joint = match mpi {
        Mpi::OpenMpi => " slots=",
        Mpi::Mpich => ":",
    };
    servers
        .iter()
        .map(|server| Ok(format!("{}{joint}{}\n", server.destination()?, server.devices.len())))
        .collect()
}

/// The keys that it has anywhere.
pub(crate) fn keys_of(document: &Document) -> BTreeSet<String> {
    fn gather(node: Node<'_>, keys: &mut BTreeSet<String>) {
        for (key, value) in node.members() {
            if !keys.contains(&*key.text()) {
                keys.insert(key.text().into_owned());
            }
            gather(value, keys);
        }
        node.items().for_each(|item| gather(item, keys));
    }
    let mut keys = BTreeSet::new();
    document.root().inspect(|root| gather(*root, &mut keys));
    keys
}

pub(crate) fn lost_keys(before: &Document, kept: &BTreeSet<String>) -> BTreeSet<String> {
    let mut keys = keys_of(before);
    keys.retain(|key| !kept.contains(key) && !STRUCTURAL.contains(&key.as_str()));
    keys
}
