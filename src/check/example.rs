//! Each rule's bad and good example. Most examples are one edit to a small valid table.

use serde_json::json;

use super::Reader;
use crate::table::Chip;

pub(super) const V1_0: &str = r#"{
  "version": "1.0",
  "status": "completed",
  "server_count": "2",
  "server_list": [
    {"server_id": "10.0.0.1", "container_ip": "10.0.0.1", "device": [
      {"device_id": "0", "device_ip": "10.1.0.1", "rank_id": "0"},
      {"device_id": "1", "device_ip": "10.1.0.2", "rank_id": "1"}]},
    {"server_id": "10.0.0.2", "container_ip": "10.0.0.2", "device": [
      {"device_id": "0", "device_ip": "10.1.0.3", "rank_id": "2"},
      {"device_id": "1", "device_ip": "10.1.0.4", "rank_id": "3"}]}]
}"#;

pub(super) const ONE_SERVER: &str = r#"{
  "version": "1.2",
  "status": "completed",
  "server_list": [
    {"server_id": "node-0", "device": [
      {"device_id": "0", "device_ip": "10.1.0.1", "rank_id": "0", "device_port": "16666", "host_port": "60000"},
      {"device_id": "1", "device_ip": "10.1.0.2", "rank_id": "1", "device_port": "16666", "host_port": "60001"}]}]
}"#;

pub(super) const V1_2: &str = r#"{
  "version": "1.2",
  "status": "completed",
  "server_list": [
    {"server_id": "a", "host_ip": "10.0.0.1", "device": [
      {"device_id": "0", "device_ip": "10.1.0.1", "super_device_id": "0", "rank_id": "0"}]},
    {"server_id": "b", "host_ip": "10.0.0.2", "device": [
      {"device_id": "0", "device_ip": "10.1.0.2", "super_device_id": "4194304", "rank_id": "1"}]},
    {"server_id": "c", "host_ip": "10.0.0.3", "device": [
      {"device_id": "0", "device_ip": "10.1.0.3", "super_device_id": "8388608", "rank_id": "2"}]},
    {"server_id": "d", "host_ip": "10.0.0.4", "device": [
      {"device_id": "0", "device_ip": "10.1.0.4", "super_device_id": "12582912", "rank_id": "3"}]}],
  "super_pod_list": [
    {"super_pod_id": "0", "server_list": [{"server_id": "a"}, {"server_id": "b"}]},
    {"super_pod_id": "1", "server_list": [{"server_id": "c"}, {"server_id": "d"}]}]
}"#;

pub(super) const V1_1: &str = r#"{
  "version": "1.1",
  "status": "completed",
  "collective_id": "job-7",
  "mode": "rdma",
  "heterog_sub_version": "1.2",
  "node_list": [
    {"node_addr": "10.0.0.1", "ranks": [
      {"rank_id": "0", "device_id": "0", "rank_ip": "10.1.0.1", "port": "16666", "sdid": "0"}]}]
}"#;

pub(super) const POD_GROUPS: &str = r#"{
  "status": "completed",
  "group_count": "2",
  "group_list": [
    {"group_name": "chief", "instance_count": "1", "device_count": "1", "instance_list": [
      {"pod_name": "chief-0", "server_id": "10.0.0.1", "devices": [{"device_id": "0", "device_ip": "10.1.0.1"}]}]},
    {"group_name": "worker", "instance_count": "1", "device_count": "1", "instance_list": [
      {"pod_name": "worker-0", "server_id": "10.0.0.1", "devices": [{"device_id": "1", "device_ip": "10.1.0.2"}]}]}]
}"#;

pub(super) const LAB: &str = r#"{
  "status": "completed",
  "deploy_mode": "lab",
  "para_plane_nic_location": "device",
  "group_count": "1",
  "group_list": [
    {"group_name": "", "instance_count": "3", "device_num": "3", "server_num": "3", "instance_list": [
      {"rank_id": "0", "server_id": "a", "devices": [{"device_id": "0", "device_ip": "10.1.0.1"}]},
      {"rank_id": "1", "server_id": "b", "devices": [{"device_id": "1", "device_ip": "10.1.0.2"}]},
      {"rank_id": "2", "server_id": "c", "devices": [{"device_id": "2", "device_ip": "10.1.0.3"}]}]}]
}"#;

pub(super) const V2_0: &str = r#"{
  "version": "2.0",
  "detour": "false",
  "rank_count": 2,
  "rank_list": [
    {"rank_id": 0, "local_id": 0, "device_id": 0, "level_list": [
      {"net_layer": 0, "net_instance_id": "rack-0", "net_type": "TOPO_FILE_DESC", "rank_addr_list": [
        {"addr_type": "IPV4", "addr": "10.1.0.1", "ports": ["0/0"]}]}]},
    {"rank_id": 1, "local_id": 1, "device_id": 1, "level_list": [
      {"net_layer": 0, "net_instance_id": "rack-0", "net_type": "TOPO_FILE_DESC", "rank_addr_list": [
        {"addr_type": "IPV4", "addr": "10.1.0.2", "ports": ["0/0"]}]},
      {"net_layer": 1, "net_instance_id": "cluster", "net_type": "CLOS", "rank_addr_list": [
        {"addr_type": "IPV4", "addr": "10.2.0.2", "ports": ["0/4", "0/5"]}]}]}]
}"#;

pub(super) const VLLM_PD: &str = r#"{
  "version": "1.2",
  "status": "completed",
  "prefill_device_list": [{"server_id": "10.0.0.1", "device_id": "0", "device_ip": "10.1.0.1", "cluster_id": "1"}],
  "decode_device_list": [{"server_id": "10.0.0.1", "device_id": "1", "device_ip": "10.1.0.2", "cluster_id": "2"}]
}"#;

pub(super) const GLOBAL: &str = r#"{
  "version": "1.0",
  "status": "completed",
  "server_group_list": [
    {"group_id": "0", "server_count": "1", "server_list": [{"server_id": "coordinator", "server_ip": "10.0.0.9"}]},
    {"group_id": "2", "server_count": "1", "server_list": [
      {"server_id": "10.0.0.1", "server_ip": "10.0.1.1", "device": [
        {"device_id": "0", "device_ip": "10.1.0.1", "rank_id": "0"}]}]}]
}"#;

pub(crate) struct Example {
    change: Variation,
    chip: Option<Chip>,
    reader: Option<Reader>,
    site_schema: Option<&'static str>,
}

/// How the two examples differ. Each pair has the bad value first.
pub(super) enum Variation {
    /// What takes the place of the last `anchor` in `base`.
    Text {
        base: &'static str,
        anchor: &'static str,
        pair: [&'static str; 2],
    },
    /// The device ids of each server, and whether the devices have addresses.
    Shape([&'static [&'static [u32]]; 2], [bool; 2]),
    Path([&'static str; 2]),
    Mode([u32; 2]),
    /// Mebibytes of text in an extra key.
    Padding([usize; 2]),
}

#[cfg(all(test, feature = "cli"))]
pub(crate) struct ExampleTable {
    pub table: String,
    pub options: super::ValidateOptions,
}

impl Example {
    pub(super) const fn new(change: Variation) -> Self {
        Self { change, chip: None, reader: None, site_schema: None }
    }

    /// An example whose `good` text is in `base` already.
    pub(super) const fn swap(base: &'static str, bad: &'static str, good: &'static str) -> Self {
        Self::at(base, good, bad, good)
    }

    pub(super) const fn at(
        base: &'static str,
        anchor: &'static str,
        bad: &'static str,
        good: &'static str,
    ) -> Self {
        Self::new(Variation::Text { base, anchor, pair: [bad, good] })
    }

    pub(super) const fn shape(
        bad: &'static [&'static [u32]],
        good: &'static [&'static [u32]],
    ) -> Self {
        Self::new(Variation::Shape([bad, good], [true, true]))
    }

    pub(super) const fn without_addresses(servers: &'static [&'static [u32]]) -> Self {
        Self::new(Variation::Shape([servers, servers], [false, true]))
    }

    pub(super) const fn on(self, chip: Chip) -> Self {
        Self { chip: Some(chip), ..self }
    }

    pub(super) const fn for_mindie(self) -> Self {
        Self { reader: Some(Reader::MindIe), ..self }
    }

    pub(super) const fn with_schema(self, schema: &'static str) -> Self {
        Self { site_schema: Some(schema), ..self }
    }

    /// The flags with which `validate` sees the fault.
    pub fn flags(&self) -> String {
        let flags = [
            self.chip.map(|chip| format!("--chip {chip}")),
            self.reader.map(|_| "--for mindie".to_owned()),
            self.site_schema.map(|schema| format!("--schema <(echo '{schema}')")),
        ];
        flags.into_iter().flatten().collect::<Vec<_>>().join(" ")
    }

    /// The parts of the bad table and of the good table that matter to a reader.
    pub fn excerpts(&self) -> [String; 2] {
        [0, 1].map(|side| match &self.change {
            Variation::Text { base, anchor, pair } => replace_last(base, anchor, pair[side]).1,
            Variation::Shape(servers, has_addresses) => {
                table_of_servers(servers[side], has_addresses[side]).1
            }
            Variation::Path(paths) => paths[side].to_owned(),
            Variation::Mode(modes) => format!("chmod {:o} rank_table.json", modes[side]),
            Variation::Padding(sizes) => {
                format!("\"notes\": \"... {} MiB of text ...\"", sizes[side])
            }
        })
    }

    /// The bad table and the good one, ready to validate.
    #[cfg(all(test, feature = "cli"))]
    pub fn samples(&self) -> [ExampleTable; 2] {
        [0, 1].map(|side| {
            let mut options = super::ValidateOptions {
                chip: self.chip,
                reader: self.reader,
                ..Default::default()
            };
            options.site_schema = self.site_schema.map(|schema| {
                super::SiteSchema::new(&serde_json::from_str(schema).unwrap()).unwrap()
            });
            let mut table = V1_0.to_owned();
            match &self.change {
                Variation::Text { base, anchor, pair } => {
                    table = replace_last(base, anchor, pair[side]).0
                }
                Variation::Shape(servers, has_addresses) => {
                    table = table_of_servers(servers[side], has_addresses[side]).0
                }
                Variation::Path(paths) => options.path = Some(paths[side].into()),
                Variation::Mode(modes) => options.mode = Some(modes[side]),
                Variation::Padding(sizes) => table
                    .insert_str(1, &format!("\"notes\": \"{}\",", "n".repeat(sizes[side] << 20))),
            }
            ExampleTable { table, options }
        })
    }
}

/// The new table, and its lines around the replacement.
fn replace_last(base: &str, anchor: &str, replacement: &str) -> (String, String) {
    let (before, after) = base.rsplit_once(anchor).unwrap_or((base, ""));
    let line_start = before.rsplit('\n').next().unwrap_or_default();
    let line_end = after.split('\n').next().unwrap_or_default();
    let lines = format!("{line_start}{replacement}{line_end}");
    let indent = |line: &str| line.len() - line.trim_start().len();
    let margin = lines.lines().map(indent).min().unwrap_or(0);
    let excerpt: Vec<&str> = lines.lines().map(|line| &line[margin..]).collect();
    (format!("{before}{replacement}{after}"), excerpt.join("\n"))
}

/// A table with these device ids on each server, and a summary of that table.
fn table_of_servers(servers: &[&[u32]], has_addresses: bool) -> (String, String) {
    let mut ranks = 0..;
    let mut excerpt = Vec::new();
    let mut server_list = Vec::new();
    for (index, ids) in servers.iter().enumerate() {
        let mut devices = Vec::new();
        for (id, rank) in ids.iter().zip(&mut ranks) {
            let ip = if has_addresses { format!("10.1.{index}.{}", id + 1) } else { String::new() };
            let [id, rank] = [*id, rank].map(|number| number.to_string());
            devices.push(json!({"device_id": id, "device_ip": ip, "rank_id": rank}));
        }
        let host = format!("10.0.0.{}", index + 1);
        let remark = if has_addresses { "" } else { ", each with \"device_ip\": \"\"" };
        let listed = crate::text::numbered("device", ids.iter().copied());
        excerpt.push(format!("server {host}: {listed}{remark}"));
        server_list.push(json!({"server_id": host, "container_ip": host, "device": devices}));
    }
    let server_count = servers.len().to_string();
    let table = json!({
        "version": "1.0", "status": "completed", "server_count": server_count, "server_list": server_list,
    });
    (format!("{table:#}"), excerpt.join("\n"))
}
