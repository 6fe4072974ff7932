//! `gen` on a machine with mocks of the driver's tools.

use crate::doctor::installed;
use crate::generate::listing;
use crate::ssh::with_ssh;
use crate::support::{Sandbox, shared, snapshot};

const GEN: &str = "gen --host-ip 10.0.0.1 -o -";
const NOT_SET: &str = "echo 'Get ipconf failed, because no ip was preset there!'; exit 13";
const REFUSED: &str = "echo 'permission denied: pls check this cmd run permission.' >&2; exit 1";
const SAVED: &str = "address_0=10.7.0.1\naddress_1=10.7.0.2\n";
const FROM_CONF: &str =
    "no permission to use hccn_tool, so the address of devices 0-1 comes from /etc/hccn.conf";

/// A machine with two devices, whose `hccn_tool` refuses every call.
fn with_refusing_tool() -> Sandbox {
    let sandbox = installed(Sandbox::new().with_npus(0..2));
    for (id, query) in itertools::iproduct!(0..2, ["ip", "link", "tls"]) {
        sandbox.answer(&format!("hccn_tool -i {id} -{query} -g"), REFUSED);
    }
    sandbox.write("../host/etc/hccn.conf", SAVED);
    sandbox
}

#[test]
fn a_container_with_some_devices_lists_those() {
    let expected = ["10.0.0.1 2 10.1.0.3 0", "10.0.0.1 3 10.1.0.4 1", "10.0.0.1 10 10.1.0.11 2"];
    let sandbox = Sandbox::new().with_npus([10, 2, 3]).set("MODEL", "310P3");
    assert_eq!(listing(&sandbox.run(GEN).ok().json()), expected);
    let sandbox = sandbox.without_tool("hccn_tool");
    sandbox.write(
        "../host/etc/hccn.conf",
        (0..16).map(|id| format!("address_{id}=10.1.0.{}\r\n", id + 1)).collect::<String>(),
    );
    assert_eq!(listing(&sandbox.run(GEN).ok().says("can be stale").json()), expected);
    assert_eq!(
        listing(&sandbox.run("gen --interface lo --device-ids 3 -o -").ok().json()),
        ["127.0.0.1 3 10.1.0.4 0"]
    );
}

#[test]
fn a_user_whom_hccn_tool_refuses_gets_the_saved_addresses() {
    let expected = ["10.0.0.1 0 10.7.0.1 0", "10.0.0.1 1 10.7.0.2 1"];
    let sandbox = with_ssh(with_refusing_tool());
    for command in [GEN, "gen --ssh --hosts 10.0.0.1 -o -"] {
        assert_eq!(listing(&sandbox.run(command).ok().says(FROM_CONF).json()), expected);
    }
    sandbox.run("launch --hosts 10.0.0.1 -- true").ok().says(FROM_CONF);

    // Not even root may run a file that has no execute bit.
    let sandbox = sandbox.without_tool("hccn_tool");
    sandbox.write("../bin/hccn_tool", "");
    assert_eq!(listing(&sandbox.run(GEN).ok().says(FROM_CONF).json()), expected);
}

#[test]
fn an_address_that_hccn_conf_lacks_is_not_known() {
    let sandbox = with_refusing_tool();
    sandbox.write("../host/etc/hccn.conf", "address_0=10.7.0.1\n");
    let lack = "no permission to use hccn_tool, and /etc/hccn.conf does not list the device";
    let table = sandbox.run(GEN).ok().says(lack).json();
    assert_eq!(listing(&table), ["10.0.0.1 0 10.7.0.1 0", "10.0.0.1 1 - 1"]);
    sandbox.run(&format!("{GEN} --for mindie")).exits(2).says("device 1").says(lack);
    sandbox.run("doctor --allow link-up,tls-switch").exits(2).says(lack);
}

#[test]
fn doctor_says_what_a_refused_user_cannot_check() {
    let sandbox = with_refusing_tool();
    let ran = sandbox.run("doctor --format json").exits(2).says("according to /etc/hccn.conf");
    let report = ran.json();
    let checks = report["checks"].as_array().unwrap().iter();
    let mut unknown: Vec<_> =
        checks.filter(|check| check["status"] == "unknown").map(|check| &check["check"]).collect();
    unknown.dedup();
    assert_eq!(unknown, ["link-up", "tls-switch"]);
}

#[test]
fn a_saved_address_does_not_disprove_an_address_inside_a_super_pod() {
    let sandbox = installed(Sandbox::new().with_npus(0..2).set("MODEL", "Ascend910"));
    sandbox.run("gen --host-ip 10.0.0.1").ok();
    sandbox.answer("hccn_tool -i 0 -ip -g", REFUSED);
    sandbox.write("../host/etc/hccn.conf", SAVED);
    sandbox.run("doctor --server-index 0").exits(2).says("no addresses inside a super pod");
}

#[test]
fn an_a3_gets_its_super_pod_and_a_busy_tool_another_try() {
    let sandbox = Sandbox::new().with_npus(4..6).set("MODEL", "Ascend910").set("SERVER", "3");
    sandbox
        .answer("hccn_tool -i 5 -ip -g", "rm \"$0\"; echo 'hccn_tool is busy, please try again.'");
    snapshot!(sandbox.run(GEN).ok().transcript());
}

#[test]
fn a_missing_address_that_is_not_needed_is_left_out_with_a_note() {
    let sandbox = Sandbox::new().with_npus(0..2);
    sandbox.answer("hccn_tool -i 0 -ip -g", NOT_SET);
    let table = sandbox.run(GEN).ok().says("no address on device 0").json();
    assert_eq!(listing(&table), ["10.0.0.1 0 - 0", "10.0.0.1 1 10.1.0.2 1"]);
    assert_eq!(table["server_list"][0].get("host_ip"), None);
}

#[test]
fn no_fault_yields_a_made_up_value() {
    let faults = [
        ("hccn_tool -i 1 -ip -g", "sleep 600", "--tool-timeout 2"),
        ("hccn_tool -i 1 -ip -g", "echo 'a.log: Permission denied, dsmi failed' >&2; exit 1", ""),
        ("hccn_tool -i 1 -ip -g", "echo ipaddr:10.1.x.2", ""),
        ("hccn_tool -i 1 -ip -g", NOT_SET, "--for mindie"),
        ("npu-smi info -m", "echo 'dcmi module initialize failed'; exit 187", ""),
        (
            "npu-smi info -m",
            r"printf 'NPU ID  Slot ID  Chip ID  Chip Phy-ID  Chip Name\n0  0  0  0  Ascend950\n'",
            "",
        ),
        ("", "", "--chip 310P"),
        ("", "", "--device-ids 1-2"),
    ];
    let messages = faults.map(|(call, script, flags)| {
        let sandbox = Sandbox::new().with_npus(0..2);
        sandbox.write("../host/etc/hccn.conf", SAVED);
        sandbox.answer(if call.is_empty() { "none" } else { call }, script);
        let ran = sandbox.run(&format!("gen --host-ip 10.0.0.1 {flags}")).exits(2);
        assert_eq!((sandbox.list(""), sandbox.survivors()), (vec![], vec![]));
        ran.err
    });
    snapshot!(messages.concat() + &Sandbox::new().run("gen").exits(2).err);
}

#[test]
#[ignore = "needs ../shared/tool-output"]
fn recorded_output_of_an_a3_gives_its_table() {
    let sandbox = Sandbox::new();
    let replay = |call: &str, sample: &str| {
        sandbox.answer(call, &format!("cat '{}'", shared("tool-output").join(sample).display()))
    };
    replay("npu-smi info -m", "npu-smi/map-a3.txt");
    replay("npu-smi info -t spod-info -i 5 -c 0", "npu-smi/spod-info-a3-dev10.txt");
    replay("hccn_tool -i 10 -ip -g", "hccn-tool/ip-a3.txt");
    let nodes = std::fs::read_to_string(shared("tool-output/npu-smi/ls-dev-a3.txt")).unwrap();
    nodes.lines().for_each(|node| sandbox.write(&format!("../host/dev/{node}"), ""));
    let table = sandbox.with_npus([]).run(&format!("{GEN} --device-ids 10")).ok().json();
    assert_eq!(listing(&table), ["10.0.0.1 10 10.0.245.11 0"]);
    assert_eq!(
        [&table["server_list"][0]["device"][0]["super_device_id"], &table["version"]],
        ["169082890", "1.2"]
    );
}
