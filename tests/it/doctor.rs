//! `doctor` on a machine with stand-ins for the driver's tools.

use crate::profiles::cluster;
use crate::support::{Sandbox, snapshot};

/// HCCL's usual ports lie where any other test's listener may land, so these are moved below that.
pub fn installed(sandbox: Sandbox) -> Sandbox {
    sandbox.write("../host/usr/local/Ascend/driver/version.info", "Version=24.1.0\n");
    sandbox.write(
        "../host/usr/local/Ascend/ascend-toolkit/latest/version.cfg",
        "toolkit_running_version=[7.6.0.1.220:8.0.0]\n",
    );
    sandbox.set("HCCL_IF_BASE_PORT", "21000")
}

const DOCTOR: &str = "doctor rank_table.json --server-index 0";

#[test]
fn a_healthy_machine_gets_a_line_for_each_check_and_is_not_changed() {
    let sandbox = installed(cluster().with_npus(0..2));
    let files = || sandbox.shell("find .. -not -name pings | sort").out;
    let before = files();
    snapshot!(sandbox.run(&format!("{DOCTOR} --ping")).ok().out);
    assert_eq!(files(), before);
    assert_eq!(
        sandbox.shell("sort ../host/pings").out,
        "-i 0 -ping -g address 10.1.1.1\n-i 1 -ping -g address 10.1.1.2\n"
    );
}

#[test]
fn each_fault_is_named_with_what_was_expected_and_its_cure() {
    let sandbox = cluster()
        .with_npus(0..2)
        .set("PROCESSES", "| 1 0 | 6277 | python |")
        .set("HCCL_IF_BASE_PORT", "21000");
    let sandbox = sandbox.set("MS_ROLE", "MS_WORKER").set("ASCEND_RT_VISIBLE_DEVICES", "0");
    sandbox.answer("hccn_tool -i 0 -ip -g", "echo ipaddr:10.9.9.9");
    sandbox.answer("hccn_tool -i 1 -link -g", "echo 'link status: DOWN'");
    sandbox.answer("hccn_tool -i 1 -tls -g", "echo 'dev_id:1, tls switch[1](0:disable, 1:enable)'");
    sandbox.answer(
        "hccn_tool -i 1 -ping -g address 10.1.1.2",
        "echo '3 packets transmitted, 2 received, 33.33% packet loss'; exit 1",
    );
    sandbox.answer("hccn_tool -i 1 -net_health -g", "echo 'net health status: Receive timeout'");
    snapshot!(sandbox.run(&format!("{DOCTOR} --ping")).exits(1).out);
    installed(cluster().with_npus(0..1))
        .run(DOCTOR)
        .exits(1)
        .says("device 1: in the table, but missing");
}

#[test]
fn a_port_in_use_and_a_locked_device_are_found_with_their_holders() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let sandbox = installed(cluster().with_npus(0..2))
        .set("HCCL_IF_BASE_PORT", &listener.local_addr().unwrap().port().to_string());
    sandbox.run("launch --devices 1 --job-id busy --detach -- sleep 600").ok();
    let ran = sandbox.run(DOCTOR);
    sandbox.run("stop").ok();
    ran.exits(1)
        .says("device 0: in use by job busy")
        .says(&format!("(pid {})", std::process::id()));
}

#[test]
fn a_check_that_could_not_run_is_no_pass() {
    let sandbox = installed(cluster().with_npus(0..2)).without_tool("hccn_tool");
    sandbox.write("../host/etc/hccn.conf", "address_0=10.1.0.1\naddress_1=10.1.0.2\n");
    let report = sandbox.run(&format!("{DOCTOR} --format json")).exits(2).json();
    let checks =
        report["checks"].as_array().unwrap().iter().filter(|check| check["status"] != "passed");
    assert_eq!(
        checks.map(|check| format!("{} {}", check["check"], check["status"])).collect::<Vec<_>>(),
        [r#""link-up" "unknown""#, r#""tls-switch" "unknown""#]
    );
    sandbox
        .run(&format!("{DOCTOR} --allow link-up,tls-switch"))
        .ok()
        .says("according to /etc/hccn.conf")
        .says("2 skipped");
}

#[test]
fn on_an_a3_the_sdid_is_held_to_the_driver_and_a_vnic_address_is_known() {
    let sandbox = installed(Sandbox::new().with_npus(0..2).set("MODEL", "Ascend910"));
    sandbox
        .shell(
            "ranktable gen --host-ip 10.0.0.1 -o - | sed s/10.1.0.1/192.0.3.199/ > rank_table.json",
        )
        .ok();
    sandbox.answer("hccn_tool -i 0 -vnic -g", "echo 'vnic ipaddr: 192.0.3.199'");
    sandbox.run("doctor").ok().says("inside the super pod");
    sandbox.set("SERVER", "1").run("doctor").exits(1).says("expected SDID 0, found 4194304");
}

#[test]
fn a_driver_whose_overview_lists_no_processes_is_asked_card_by_card() {
    let sandbox = installed(cluster().with_npus(0..2));
    let overview = sandbox.shell("npu-smi info | grep -v 'Process id'").ok().out;
    sandbox.answer("npu-smi info", &format!("echo '{overview}'"));
    sandbox.run(DOCTOR).exits(2).says("lists no processes");
    sandbox.answer("npu-smi info -t proc-mem -i 0", "echo 'No process in device.'");
    sandbox.answer(
        "npu-smi info -t proc-mem -i 1",
        "echo 'Process id:77  Process name:train  Process memory(MB):9'",
    );
    sandbox.run(DOCTOR).exits(1).says("device 0: free").says("device 1: in use by train (pid 77)");
}
