//! What is wrong with one machine, as `doctor` and `launch` both find it.

use crate::doctor::installed;
use crate::profiles::cluster;
use crate::support::{Sandbox, snapshot, table};

fn lone() -> Sandbox {
    installed(Sandbox::new().with_npus(0..2))
}

#[test]
fn doctor_and_launch_name_the_same_faults() {
    let faults = [
        ("HEALTH", "Critical", "health as Critical"),
        ("MEMORY", "61234", "61234 MB of device memory"),
        ("PROCESSES", "| 1 0 | 1 | python3 |", "in use by python3 (pid 1)"),
        ("HCCL_RDMA_SL", "40", "HCCL_RDMA_SL=40 is not a whole number from 0 to 7"),
        ("HCCL_RDMA_TC", "130", "not a multiple of 4"),
        ("HCCL_SOCKET_IFNAME", "=l", "matches no interface"),
        ("HCCL_IF_IP", "203.0.113.9", "is not an address of this machine"),
    ];
    for (name, value, words) in faults {
        let sandbox = lone().set(name, value);
        sandbox.run("doctor").exits(1).says(words);
        sandbox.run("launch --devices 2 -- true").ok().says("warning: ").says(words);
    }
    let sound = lone().set("HCCL_SOCKET_IFNAME", "x,l").set("HCCL_RDMA_TC", "132");
    sound.run("doctor").ok();
    assert!(!sound.run("launch --devices 2 -- true").ok().err.contains("warning"));
    sound.set("HEALTH", "Alarm").run("doctor").ok().says("1 with a warning");
}

#[test]
fn a_table_is_held_to_the_machines_own_chip() {
    let sandbox = installed(Sandbox::new().with_npus(0..8));
    sandbox.run("gen --host-ip 10.0.0.1 --device-ids 0-5").ok();
    let first_generation = sandbox.set("MODEL", "910B");
    first_generation.run("gen --host-ip 10.0.0.1 --device-ids 0-5 -o -").exits(2);
    first_generation.run("doctor").exits(1).says("[device-count-910]");
    first_generation.run("launch -- true").ok().says("[device-count-910]");
    first_generation.run("validate --chip 910B").ok();
    first_generation.run("doctor --no-table").ok();
}

#[test]
fn links_that_hccl_never_starts_fail_nothing() {
    let uncabled = lone().set("LINK", "DOWN");
    uncabled.run("doctor").ok().says("the link is DOWN");
    uncabled.run("gen --host-ip 10.0.0.1").ok();
    uncabled.run("doctor --ping").ok().says("not needed");
    uncabled.set("HCCL_INTRA_ROCE_ENABLE", "1").run("doctor").exits(1).says("DOWN, and must be UP");
    let one_down = lone();
    one_down.answer("hccn_tool -i 1 -link -g", "echo 'link status: DOWN'");
    one_down.run("doctor").exits(1).says("device 1: the link is DOWN, and must be UP");
    one_down.run("doctor missing.json").exits(2).says("cannot read missing.json");
}

#[test]
fn what_the_tools_find_does_not_delay_the_start_and_is_part_of_the_report() {
    let sandbox = cluster().with_npus(0..2);
    let overview = sandbox.shell("PROCESSES='| 1 0 | 1 | old |' npu-smi info").ok().out;
    sandbox.answer(
        "npu-smi info",
        &format!("until [ -e started ]; do sleep 0.02; done; echo '{overview}'"),
    );
    let launch = "launch rank_table.json --server-index 0 --skip-rank 0 --job-id j";
    let ran = sandbox.run(&format!("{launch} -- sh -c 'touch started; exit 7'")).exits(7);
    snapshot!(ran.err.split_once("\nerror").unwrap().1);

    sandbox.answer("npu-smi info", "setsid sleep 600 & sleep 600");
    sandbox.run(&format!("{launch} -- true")).ok();
    sandbox.wait_for_no_survivors();
}

#[test]
fn the_jobs_own_processes_and_their_memory_are_no_finding() {
    let sandbox = lone();
    let overview =
        sandbox.shell("MEMORY=60000 PROCESSES='| 0 0 | PID | own |' npu-smi info").ok().out;
    let tool = format!(
        "until [ -s pid ]; do sleep 0.02; done; echo '{overview}' | sed s/PID/$(cat pid)/; touch asked"
    );
    sandbox.answer("npu-smi info", &tool);
    for script in [
        "echo $$ > pid",
        "sleep 600 & echo $! > pid; until [ -e asked ]; do sleep 0.1; done; sleep 0.3; kill $!",
    ] {
        let ran = sandbox
            .shell(&format!("rm -f pid asked; ranktable launch --devices 1 -- sh -c '{script}'"));
        assert!(!ran.ok().err.contains("warning"));
    }
}

#[test]
fn a_tools_error_is_quoted_by_the_line_that_says_why() {
    let sandbox = lone();
    let why =
        "dcmi model initialized failed, because the device is used by someone else. ret is -8020";
    sandbox.answer(
        "npu-smi info -m",
        &format!("echo 'DrvMngGetConsoleLogLevel failed.'; echo '{why}'; exit 1"),
    );
    sandbox.run("gen --host-ip 10.0.0.1").exits(2).says(why).says("another container");
}

#[test]
fn a_source_that_cannot_be_read_is_not_an_address_that_is_not_set() {
    let sandbox = lone().without_tool("hccn_tool");
    sandbox.write("../host/etc/hccn.conf/a-folder", "");
    sandbox.run("gen --host-ip 10.0.0.1").ok().says("hccn.conf cannot be read");
    let ran = sandbox
        .run("gen --host-ip 10.0.0.1 --for mindie -o -")
        .exits(2)
        .says("hccn.conf cannot be read");
    assert!(!ran.err.contains("has no address"));
}

#[test]
fn a_stale_hccn_conf_and_ports_that_hccl_will_not_use_fail_nothing() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let port = listener.local_addr().unwrap().port().to_string();
    let sandbox = lone().set("HCCL_IF_BASE_PORT", &port);
    sandbox.run("doctor").exits(1).says(&format!("port {port} is in use"));
    let sandbox = sandbox.set("HCCL_HOST_SOCKET_PORT_RANGE", &format!("{port},21000"));
    sandbox.write("../host/etc/hccn.conf", "address_1=10.1.0.77\n");
    sandbox.run("doctor").ok().says("hccn.conf has 10.1.0.77");
}

#[test]
fn mindie_gets_addresses_as_ids_and_devices_that_it_can_use() {
    let mut named = table(&[("a", &[(1, 0)]), ("b", &[(1, 1)])]);
    for (server, address) in ["10.0.0.1", "10.0.0.2"].into_iter().enumerate() {
        named["server_list"][server]["container_ip"] = address.into();
    }
    let sandbox = Sandbox::with_table(&named);
    sandbox.run("validate --for mindie").exits(1).says("mindie-server-id");
    sandbox.run("convert --to mindie").ok().says(r#""server_id": "10.0.0.2""#);
    let launch =
        "launch --profile mindie --server-index 0 -- sh -c 'grep -c 10.0.0.1 $RANK_TABLE_FILE'";
    assert_eq!(
        sandbox.run(launch).ok().says("container_ip 10.0.0.1 is not an address").out,
        "[rank 0] 2\n"
    );
    sandbox.with_npus(1..2).run(launch).exits(125).says("device 1 would have another visible id");
}

#[test]
#[ignore = "needs root, to act as another user"]
fn only_the_nodes_that_a_user_may_open_are_numbered() {
    let sandbox = installed(Sandbox::new().with_npus(0..4));
    sandbox.shell("cp \"$(command -v ranktable)\" rt; chmod -R a+rwX ..; chmod 600 ../host/dev/davinci[01]").ok();
    let as_user = |line: &str| {
        sandbox
            .shell(&format!("setpriv --reuid 61003 --regid 61003 --clear-groups bash -c '{line}'"))
    };
    let ran = as_user("./rt launch --devices 2 -- echo @PHYSICAL_DEVICE_ID@ @ASCEND_DEVICE_ID@");
    assert_eq!(ran.ok().sorted_lines(), ["[rank 0] 2 0", "[rank 1] 3 1"]);
    as_user("./rt launch --device-ids 0 -- true").exits(125).says("no permission to open");
    as_user("ulimit -u 1; exec ./rt gen --host-ip 10.0.0.1").exits(2).says("ulimit -u");
    as_user("./rt devices").ok().says("2 free, 2 unavailable");
    sandbox.shell("chmod 600 ../host/dev/davinci_manager").ok();
    as_user("./rt doctor").exits(1).says("no permission to open /dev/davinci_manager");
    sandbox.shell("chmod 600 ../host/dev/davinci[23]").ok();
    as_user("./rt doctor").exits(1).says("devices 0-3: present, but this user has no permission");
}
