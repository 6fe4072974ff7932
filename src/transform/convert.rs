//! From one form to another.

use std::collections::BTreeSet;

use super::TransformError;
use crate::check::{ValidateOptions, load};
use crate::format::{Document, Node};
use crate::generate::{GenerateError, NewTable, Target};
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

/// Converts a table for a target. If the target has no form, the table keeps its version. A table
/// in a form that ranktable cannot write becomes version 1.0. [`cut`](crate::cut) has an example.
pub fn convert(table: RankTable, target: Target) -> Result<NewTable, TransformError> {
    let asked = target.form.map(|_| target.resolved_form()).transpose()?;
    Ok(target.finish(in_form(table, asked)?)?)
}

/// The table in another form. The result is written and read again, since 1.2 gives a meaning to
/// keys that 1.0 only carries.
pub(crate) fn in_form(
    mut table: RankTable,
    asked: Option<Form>,
) -> Result<RankTable, GenerateError> {
    let own = Some(table.form).filter(|form| matches!(form, Form::V1_2 | Form::V2_0));
    let form = asked.or(own).unwrap_or(Form::V1_0);
    if table.form == form {
        return Ok(table);
    } else if [form, table.form].contains(&Form::V2_0) {
        return Err(GenerateError::no_topology("a table cannot be converted to or from 2.0"));
    }
    change_form(&mut table, form);
    Ok(load(&Document::of_text(table.to_json()), &ValidateOptions::default())
        .table
        .unwrap_or(table))
}

/// Makes a table of any 1.x form one of version 1.0 or 1.2.
fn change_form(table: &mut RankTable, form: Form) {
    // What 1.1 reads, such as a rank's port, means nothing in the others.
    let forget = |fields: &mut Fields| fields.retain(|field| !field.is_read);
    let is_from_1_1 = table.form == Form::V1_1;
    let has_pods = form == Form::V1_2 && !is_from_1_1;
    if is_from_1_1 {
        forget(&mut table.fields);
    }
    for server in &mut table.servers {
        if !has_pods {
            server.super_pod_id = None;
        }
        for device in &mut server.devices {
            if !has_pods {
                device.super_device_id = None;
            }
            if is_from_1_1 {
                forget(&mut device.fields);
            }
        }
    }
    table.form = form;
}

/// The MPI that reads a hostfile. Each MPI rejects the format of the other.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mpi {
    /// `HOST slots=N`, which DeepSpeed reads too.
    OpenMpi,
    /// `HOST:N`
    Mpich,
}

/// A hostfile for `mpirun`, in the order of the ranks.
pub fn hostfile(table: &RankTable, mpi: Mpi) -> Result<String, TransformError> {
    let mut servers: Vec<_> = table.servers.iter().collect();
    servers.sort_by_key(|server| server.ranks().min());
    let separator = match mpi {
        Mpi::OpenMpi => " slots=",
        Mpi::Mpich => ":",
    };
    let mut text = String::new();
    for server in servers {
        let no_host = |reason| TransformError::NoHost { server_id: server.id.clone(), reason };
        let host = server.destination().map_err(no_host)?;
        text += &format!("{host}{separator}{}\n", server.devices.len());
    }
    Ok(text)
}

/// The keys that a document has, at any depth.
fn keys_of(document: &Document) -> BTreeSet<String> {
    let mut keys = BTreeSet::new();
    for (key, _) in document.nodes().flat_map(Node::members) {
        if !keys.contains(&*key.text()) {
            keys.insert(key.text().into_owned());
        }
    }
    keys
}

/// For each source file, the keys that appear somewhere in that file but nowhere in the new table.
pub fn lost_keys(sources: &[&Document], product: &Document) -> Vec<BTreeSet<String>> {
    let kept = keys_of(product);
    let is_lost = |key: &String| !kept.contains(key) && !STRUCTURAL.contains(&key.as_str());
    sources.iter().map(|source| keys_of(source).into_iter().filter(is_lost).collect()).collect()
}
