//! `doctor` across servers: the paths that HCCL will use, and who is at fault.

use crate::doctor::installed;
use crate::ssh::with_ssh;
use crate::support::{Sandbox, snapshot};

fn servers() -> Sandbox {
    with_ssh(installed(Sandbox::new().with_npus(0..4)))
}

/// From the first line that is not well.
fn faults(out: &str) -> String {
    let lines =
        out.lines().filter(|line| !line.starts_with("  ok") && !line.contains("hosts-connect"));
    lines.map(|line| format!("{line}\n")).collect()
}

#[test]
fn from_many_lost_pings_one_device_or_server_is_named() {
    let cases =
        [(4, "10.1.2.2"), (4, "10.1.1.*"), (2, "10.1.1.3"), (2, ".*")].map(|(hosts, dead)| {
            let doctor = format!("doctor --hosts '10.0.0.[1-{hosts}]' --ping");
            format!(
                "{dead} is dead:\n{}",
                faults(&servers().set("DEAD", dead).run(&doctor).exits(1).out)
            )
        });
    snapshot!(cases.join("\n"));
}

#[test]
fn a_ping_that_sent_no_packet_proves_nothing() {
    let sandbox = servers().set("DEAD", "10.1.1.3");
    let doctor = "doctor --hosts '10.0.0.[1-2]' --ping";
    sandbox.run(doctor).exits(1).says("faulty: every ping");
    // Only its ping to a neighbour shows that device 2 of the first server is healthy.
    let nothing_sent = "echo '0 packets transmitted, 0 received, 0.00% packet loss'";
    sandbox.answer("hccn_tool -i 2 -ping -g address 10.1.0.1", nothing_sent);
    let out = sandbox.run(doctor).exits(1).says("pings are lost").out;
    assert!(!out.contains("faulty: every ping"), "{out}");
}

#[test]
fn a_host_makes_as_many_calls_in_a_large_cluster_as_in_a_small_one() {
    let calls = [3, 9].map(|hosts| {
        let sandbox = servers();
        let path = sandbox.path("tool-calls");
        let sandbox = sandbox.set("CALLS", path.to_str().unwrap());
        sandbox.run(&format!("doctor --hosts '10.0.0.[1-{hosts}]' --ping")).ok();
        sandbox.read("tool-calls").lines().filter(|call| call.starts_with("0 ")).count()
    });
    assert!(calls[0] > 0 && calls[0] == calls[1], "{calls:?}");
}

#[test]
fn inside_a_super_pod_hccs_is_tested_and_roce_only_between_pods() {
    let sandbox = servers().set("MODEL", "Ascend910").set("LINK", "DOWN");
    sandbox.run("gen --ssh --hosts '10.0.0.[1-2]'").ok();
    sandbox.run("doctor --ssh --ping").ok().says("over HCCS");
    assert!(sandbox.read("../host/pings").lines().all(|call| call.contains("-hccs_ping -g sdid")));
    sandbox.write("../10.0.0.2.sh", "export POD=8");
    sandbox.run("doctor --ssh").exits(1).says("real super pods 7 (10.0.0.1), 8 (10.0.0.2)");
    sandbox.run("doctor --hosts '10.0.0.[1-2]'").exits(1).says("DOWN, and must be UP");
}

#[test]
fn hosts_connect_to_each_other() {
    let sandbox = servers().set("HCCL_HOST_SOCKET_PORT_RANGE", "auto");
    sandbox
        .run("doctor --hosts 127.0.0.1,127.0.0.2,127.0.0.3 --ping --master-port 0")
        .ok()
        .says("TCP connections made");
    sandbox.wait_for_no_survivors();
}

#[test]
fn with_no_table_every_host_is_examined_whatever_the_others_lack() {
    let sandbox = servers();
    sandbox.write("../10.0.0.1.sh", "export RANKTABLE_HOST_ROOT=$PWD");
    sandbox.write("../10.0.0.2.sh", "exit 255");
    sandbox.answer("hccn_tool -i 1 -ip -g", "echo 'no ip was preset there!'");
    sandbox.answer("hccn_tool -i 2 -ip -g", "echo ipaddr:10.9.9.9");
    let report = sandbox.run("doctor --hosts '10.0.0.[1-4]' --format json").exits(1).json();
    let faults =
        report["checks"].as_array().unwrap().iter().filter(|check| check["status"] != "passed");
    let faults: Vec<_> = faults
        .map(|check| format!("{} {}", check["server_index"], check["check"].as_str().unwrap()))
        .collect();
    assert_eq!(
        faults,
        [
            "0 device-present",
            "1 reachable",
            "2 device-address",
            "3 device-address",
            "null device-address"
        ]
    );
}

#[test]
fn an_a3_outside_a_super_pod_or_without_addresses_gets_a_table_for_every_release() {
    let outside = servers().set("MODEL", "Ascend910").set("POD_INDEX", "1023");
    outside.run("gen --ssh --hosts '10.0.0.[1-2]'").ok().says("version 1.0");
    outside.run("validate --chip A3 --strict").ok();

    let sandbox = servers().set("MODEL", "Ascend910");
    sandbox.answer("hccn_tool -i 0 -ip -g", "echo 'no ip was preset there!'");
    sandbox.run("gen --ssh --hosts '10.0.0.[1-2]' --device-ids 0").ok();
    sandbox.run("validate --chip A3 --strict").ok();
    sandbox.shell("grep -v device_ip rank_table.json | ranktable validate -").ok().says("CANN 8.5");
}

const ROOT_INFO: &str =
    r#"{"version": "2.0", "topo_file_path": "/t.json", "rank_count": 2, "rank_list": [ENTRIES]}"#;

fn a_950(sandbox: &Sandbox, server: u32) {
    let entry = |id: u32| {
        let level = |layer, instance, net_type| {
            let address = format!("{server:016x}{layer:08x}{id:08x}");
            serde_json::json!({"net_layer": layer, "net_instance_id": instance, "net_type": net_type,
                "rank_addr_list": [{"addr_type": "EID", "addr": address, "ports": [format!("{layer}/0")]}]})
        };
        let levels = [
            level(0, "sp-1_srv65535", "MESH"),
            level(1, "superpod_-1", "CLOS"),
            level(2, "all", "CLOS"),
        ];
        serde_json::json!({"device_id": id, "local_id": id + 16, "level_list": levels}).to_string()
    };
    let root = format!("../host{server}");
    sandbox.shell(&format!("cp -r ../host {root}")).ok();
    sandbox.write(
        &format!("{root}/etc/hccl_rootinfo.json"),
        ROOT_INFO.replace("ENTRIES", &[entry(9), entry(8)].join(",")),
    );
    sandbox.write(
        &format!("../10.0.0.{server}.sh"),
        format!("export RANKTABLE_HOST_ROOT=$PWD/{root}"),
    );
}

#[test]
fn real_950_servers_get_a_2_0_table_that_launches_and_passes() {
    let sandbox = with_ssh(installed(Sandbox::new().with_npus(0..2))).set("MODEL", "Ascend950DT");
    sandbox
        .run("gen --host-ip 10.0.0.1")
        .exits(2)
        .says("no /etc/hccl_rootinfo.json")
        .says("mindcluster-tools");
    a_950(&sandbox, 1);
    a_950(&sandbox, 2);
    let hosts = "--hosts 10.0.0.1,10.0.0.2";
    sandbox.run(&format!("gen --ssh {hosts}")).ok().says("version 2.0, 2 servers, 4 ranks");
    sandbox.run("validate --chip 950 --strict").ok();
    let table: serde_json::Value = serde_json::from_str(&sandbox.read("rank_table.json")).unwrap();
    let last = &table["rank_list"][3];
    assert_eq!(
        [&last["device_id"], &last["local_id"], &last["level_list"][1]["net_layer"]],
        [9, 25, 2]
    );
    assert_eq!(last["level_list"][0]["net_instance_id"], "10.0.0.2");
    sandbox.run(&format!("doctor rank_table.json {hosts} --ping")).ok();
    for table in ["rank_table.json", ""] {
        let ran = sandbox.run(&format!(
            "launch {table} {hosts} -- echo @PHYSICAL_DEVICE_ID@ @ASCEND_DEVICE_ID@"
        ));
        assert_eq!(ran.ok().sorted_lines()[3], "[rank 3] 9 1");
    }
    sandbox.write("../host/etc/hccl_rootinfo.json", r#"{"version": "1.0"}"#);
    sandbox.run("doctor --no-table").exits(1).says("not of version 2.0");
    let unmarked: Vec<u8> = ROOT_INFO.encode_utf16().flat_map(u16::to_le_bytes).collect();
    sandbox.write("../host/etc/hccl_rootinfo.json", unmarked);
    sandbox.run("doctor --no-table").exits(1).says("UTF-16").says("save the file as UTF-8");
}

#[test]
#[ignore = "needs ../shared/tool-output"]
fn the_published_root_info_gives_a_table() {
    let sandbox = Sandbox::new().with_npus(3..4).without_tool("npu-smi");
    let sample =
        std::fs::read(crate::support::shared("tool-output/fabric/rootinfo/950-one-device.json"));
    sandbox.write("../host/etc/hccl_rootinfo.json", sample.unwrap());
    sandbox.run("gen --host-ip 10.0.0.1 --chip 950").ok();
    sandbox.run("validate --chip 950 --strict").ok();
}
