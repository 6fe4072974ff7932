//! `gen` on a machine with stand-ins for the driver's tools.

use crate::generate::listing;
use crate::support::{Sandbox, shared, snapshot};

const GEN: &str = "gen --host-ip 10.0.0.1 -o -";
const NOT_SET: &str = "echo 'Get ipconf failed, because no ip was preset there!'; exit 13";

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
        ("hccn_tool -i 1 -ip -g", "echo 'Permission denied' >&2; exit 1", ""),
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
