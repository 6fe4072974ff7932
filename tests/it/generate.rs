//! `gen` from an address plan.

use serde_json::Value;

use crate::support::{Sandbox, snapshot};

/// `server device address rank` for each device.
pub fn listing(table: &Value) -> Vec<String> {
    let text = |value: &Value| value.as_str().unwrap_or("-").to_owned();
    let servers = table["server_list"].as_array().unwrap().iter();
    let devices = servers.flat_map(|server| {
        server["device"].as_array().unwrap().iter().map(move |device| (server, device))
    });
    devices
        .map(|(server, device)| {
            [&server["server_id"], &device["device_id"], &device["device_ip"], &device["rank_id"]]
                .map(text)
                .join(" ")
        })
        .collect()
}

fn generated(sandbox: &Sandbox, flags: &str) -> Vec<String> {
    listing(&sandbox.run(&format!("gen -o - {flags}")).ok().json())
}

#[test]
fn the_bytes_of_a_table_are_fixed() {
    snapshot!(Sandbox::new().run("gen --servers 2 --devices 1 -o -").ok().out);
}

#[test]
fn subnets_are_dealt_to_devices_in_turn() {
    let flags = "--hosts node[09-10] --device-ids 0,4-5 --device-subnet 10.1.0.0/24 --device-subnet 10.2.0.100/24";
    let expected = [
        "node09 0 10.1.0.1 0",
        "node09 4 10.2.0.100 1",
        "node09 5 10.1.0.2 2",
        "node10 0 10.1.0.3 3",
        "node10 4 10.2.0.101 4",
        "node10 5 10.1.0.4 5",
    ];
    assert_eq!(generated(&Sandbox::new(), flags), expected);
    assert_eq!(generated(&Sandbox::new(), &flags.replace("0,4-5", "０、４－５")), expected);
}

#[test]
fn ipv6_subnets_work_and_a_hosts_own_address_is_skipped() {
    let flags = "--hosts fd00::2 --devices 2 --device-subnet fd00::/64";
    assert_eq!(generated(&Sandbox::new(), flags), ["fd00::2 0 fd00::1 0", "fd00::2 1 fd00::3 1"]);
}

#[test]
fn a_hostfile_gives_the_same_table_however_it_was_saved() {
    let sandbox = Sandbox::new();
    let plain = "# 机架 1\n10.0.0.1 slots=2\n\nroot@node-b:1  # spare\n";
    let utf16: Vec<u8> =
        format!("\u{feff}{plain}").encode_utf16().flat_map(u16::to_le_bytes).collect();
    let gbk = encoding_rs::GBK.encode(plain).0.into_owned();
    let texts = [
        plain.to_owned(),
        format!("\u{feff}{}", plain.replace('\n', "\r\n")),
        plain.replace('\n', "\r"),
        plain.replace(' ', "\u{a0}"),
    ];
    for content in texts.map(String::into_bytes).into_iter().chain([utf16, gbk]) {
        sandbox.write("hosts", content);
        let expected = ["10.0.0.1 0 10.1.0.1 0", "10.0.0.1 1 10.1.0.2 1", "node-b 0 10.1.0.3 2"];
        assert_eq!(generated(&sandbox, "--hostfile hosts --device-subnet 10.1.0.0/24"), expected);
    }
}

#[test]
fn a_host_in_another_encoding_is_refused_with_its_line_and_cause() {
    let sandbox = Sandbox::new();
    sandbox.write("hosts", encoding_rs::GBK.encode("n1\n节点\n").0);
    sandbox.run("gen --hostfile hosts").exits(2).says("line 2").says("save the file as UTF-8");
    sandbox.write("hosts", b"n\x001\x00\n\x00");
    sandbox.run("gen --hostfile hosts").exits(2).says("line 1").says("UTF-16");
}

#[test]
fn root_info_in_another_encoding_is_refused_only_if_an_entry_is_garbled() {
    let sandbox = Sandbox::new().with_npus(0..1).set("MODEL", "Ascend950DT");
    let file = r#"{"version": "2.0", "remark": "机架", "rank_count": 1, "rank_list": [
        {"device_id": 8, "local_id": 0, "level_list": [
            {"net_layer": 0, "net_instance_id": "RACK", "net_type": "MESH", "rank_addr_list": []}]}]}"#;
    let generate = |text: &str| {
        sandbox.write("../host/etc/hccl_rootinfo.json", encoding_rs::GBK.encode(text).0);
        sandbox.run("gen --host-ip 10.0.0.1 -o -")
    };
    assert_eq!(
        generate(file).ok().json()["rank_list"][0]["level_list"][0]["net_instance_id"],
        "RACK"
    );
    generate(&file.replace("RACK", "机架"))
        .exits(2)
        .says("device 8")
        .says("save the file as UTF-8");
}

#[test]
fn a_bad_request_gets_a_clear_error_and_no_file() {
    let sandbox = Sandbox::new();
    sandbox.write("hosts", "10.0.0.1\n10.0.0.2 gpus=8\n");
    snapshot!(sandbox.transcript(&[
        "gen --servers 0",
        "gen --servers 1000000000",
        "gen --servers 18446744073709551615 --devices 18446744073709551615",
        "gen --servers 2 --devices 0",
        "gen --servers 1 --devices 33",
        "gen --servers 1 --devices 16 --chip 910",
        "gen --hosts a,b,A",
        "gen --hosts a,b --servers 3",
        "gen --hosts 10.0.0.256",
        "gen --hosts n[1-999999999]",
        "gen --hosts n[3-1]",
        "gen --hostfile hosts",
        "gen --hosts a,b --device-subnet 10.1.0.0/28",
        "gen --hosts a --device-subnet 10.1.0.1",
        "gen --hosts a --device-subnet 10.1.0.0/24,10.1.0.0/16",
        "gen --hosts a --device-subnet 10.1.0.0/24,fd00::/64",
        "gen --hosts a --device-ids 0,1,1",
        "gen --servers 2 -o no/such/folder.json",
    ]));
    assert_eq!(sandbox.list(""), ["hosts"]);
}

#[test]
fn other_content_is_replaced_only_by_force_and_keeps_its_mode_and_links() {
    let sandbox = Sandbox::with_example();
    sandbox.run("gen --servers 2 --devices 8").ok();
    sandbox.chmod("rank_table.json", 0o600);
    std::os::unix::fs::symlink("rank_table.json", sandbox.path("link.json")).unwrap();
    sandbox.run("gen --servers 3 -o link.json").exits(2).says("--force");
    sandbox.run("gen --servers 3 -o link.json --force").ok();
    assert!(
        sandbox.read("rank_table.json").contains("127.0.0.3")
            && sandbox.path("link.json").is_symlink()
    );
    assert_eq!(sandbox.mode("rank_table.json"), 0o600);
}
