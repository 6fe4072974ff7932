//! `devices`, and the same view of the devices in `doctor`, `--pick-free` and `status`.

use serde_json::{Value, json};

use crate::doctor::installed;
use crate::profiles::{cluster, values};
use crate::ssh::with_ssh;
use crate::support::{Sandbox, shared, snapshot, table};

const THEIRS: &str = "XDG_STATE_HOME=$PWD/theirs ranktable";
const PICK: &str = "launch --pick-free --profile none --devices 1 -- echo @PHYSICAL_DEVICE_ID@";

/// One key of each device of the first server.
fn column(sandbox: &Sandbox, key: &str) -> Value {
    let listed = sandbox.run("devices --format json").ok().json();
    let devices = listed["servers"][0]["devices"].as_array().unwrap();
    devices.iter().map(|device| device[key].clone()).collect()
}

/// Makes `npu-smi info` print its usual output after these commands of sed.
fn edit_overview(sandbox: &Sandbox, commands: &str) {
    let overview = sandbox.shell(&format!("npu-smi info | sed '{commands}'")).ok().out;
    sandbox.answer("npu-smi info", &format!("echo '{overview}'"));
}

#[test]
fn each_device_has_its_ids_its_state_and_its_holder() {
    let sandbox = Sandbox::new().with_npus(4..8).set("HEALTH", "Critical");
    let sandbox = sandbox.set("PROCESSES", "| 5 0 | 4999999 | train |");
    sandbox.shell(&format!("{THEIRS} launch --detach --job-id j --device-ids 6 -- sleep 600")).ok();
    let [jobs, states] = ["job_id", "state"].map(|key| column(&sandbox, key));
    sandbox.shell(&format!("{THEIRS} stop j")).ok();
    assert_eq!(jobs, json!([null, null, "j", null]));
    assert_eq!(states, json!(["broken", "busy", "busy", "free"]));
    let sandbox = with_ssh(sandbox).set("ASCEND_RT_VISIBLE_DEVICES", "1,3");
    assert_eq!(column(&sandbox, "device_id"), json!([4, 5, 6, 7]));
    assert_eq!(column(&sandbox, "logical_id"), json!([0, 1, 2, 3]));
    assert_eq!(column(&sandbox, "user_device_id"), json!([null, 0, null, 1]));
    snapshot!(sandbox.run("devices --hosts 10.0.0.1").ok().out);
}

#[test]
fn a_server_that_does_not_answer_is_shown_and_a_large_cluster_shares_rows() {
    let sandbox = with_ssh(cluster().with_npus(0..16));
    sandbox.write("../10.0.0.2.sh", "echo 'Permission denied (publickey).' >&2; exit 255");
    sandbox.write("../10.0.0.3.sh", "export MEMORY=40000");
    snapshot!(sandbox.run("devices --hosts 10.0.0.[1-4]").exits(2).says("Permission denied").out);
    let listed = sandbox.run("devices --ssh --format json").exits(2).json();
    assert_eq!(listed["servers"][0]["devices"][15]["state"], "free");
    assert_eq!(listed["servers"][1]["answered"], false);
    sandbox.run("devices rank_table.json").exits(2).says("pass --ssh too");
}

#[test]
fn no_device_is_called_free_without_an_answer_from_npu_smi() {
    Sandbox::new().run("devices").ok().says("no NPU");
    let sandbox = Sandbox::new().with_npus(0..2);
    sandbox.answer("npu-smi info", "echo 'dcmi module initialize failed'; exit 1");
    sandbox.run("devices").exits(2).says("2 unknown").says("initialize failed");
    sandbox.run(PICK).exits(125).says("not known which devices are free");
    let sandbox = sandbox.without_tool("npu-smi");
    assert_eq!(column(&sandbox, "state"), json!(["unknown", "unknown"]));
    assert_eq!(sandbox.run(PICK).ok().out, "[rank 0] 0\n");
}

#[test]
fn pick_free_asks_again_and_passes_over_broken_and_lost_devices() {
    let sandbox = Sandbox::new().with_npus(0..2).set("MEMORY", "50000");
    sandbox.answer("npu-smi info", "rm \"$0\"; exit 1");
    assert_eq!(sandbox.run(PICK).ok().out, "[rank 0] 1\n");
    for (health, status_for_two) in [("Critical", 125), ("UNKNOWN", 125), ("Alarm", 0)] {
        let sandbox = Sandbox::new().with_npus(0..2).set("HEALTH", health);
        assert_eq!(sandbox.run(PICK).ok().out, "[rank 0] 1\n");
        sandbox.run("launch --pick-free --devices 2 -- true").exits(status_for_two);
    }
    let sandbox = Sandbox::new().with_npus(0..3);
    edit_overview(&sandbox, "3,4d");
    assert_eq!(column(&sandbox, "state"), json!(["unknown", "free", "free"]));
    assert_eq!(sandbox.run(PICK).ok().out, "[rank 0] 1\n");
}

#[test]
fn an_idle_950_may_show_more_memory_than_other_chips() {
    for (model, memory, state) in [
        ("910B3", "6500", "busy"),
        ("Ascend950PR", "6500", "free"),
        ("Ascend950PR", "9000", "busy"),
    ] {
        let sandbox = Sandbox::new().with_npus(0..1).set("MODEL", model).set("MEMORY", memory);
        assert_eq!(column(&sandbox, "state"), json!([state]), "{model} {memory}");
    }
}

#[test]
fn a_holder_is_named_by_its_pid_in_the_container_too() {
    let sandbox = installed(Sandbox::new().with_npus(0..1));
    let sandbox = sandbox.set("PROCESSES", "| 0 0 | 4999999 | | 4888888 |");
    edit_overview(&sandbox, "s/Process name |/& Process id in container |/");
    sandbox.run("doctor").exits(1).says("a process (pid 4888888 in its container, 4999999 on");
}

#[test]
fn status_of_other_hosts_names_the_jobs_of_other_users() {
    let sandbox = with_ssh(Sandbox::new().with_npus(0..2));
    sandbox.shell(&format!("{THEIRS} launch --detach --job-id j --device-ids 1 -- sleep 600")).ok();
    let text = sandbox.run("status --hosts 10.0.0.1");
    let listed = sandbox.run("status j --hosts 10.0.0.1 --format json");
    sandbox.shell(&format!("{THEIRS} stop j")).ok();
    text.ok().says("uses device 1 on 10.0.0.1");
    assert_eq!(listed.ok().json()["other_jobs"][0]["host"], "10.0.0.1");
}

#[test]
fn a_privileged_pod_keeps_to_its_own_devices() {
    for given in ["4,5", "Ascend910-5,Ascend910-4", "Ascend310P-4,Ascend310P-5"] {
        let sandbox =
            installed(Sandbox::new().with_npus(0..8)).set("ASCEND_VISIBLE_DEVICES", given);
        for flags in ["--devices 2", "--no-table", "--devices 2 --pick-free"] {
            sandbox.run(&format!("launch {flags} -- true")).ok().says("on devices 4-5");
        }
        for flags in ["--devices 4", "--device-ids 3,4"] {
            let launch = format!("launch --profile none {flags}");
            let refused = sandbox.run(&format!("{launch} -- true")).exits(125);
            refused.says("gives this container devices 4-5");
            sandbox.run(&format!("{launch} --allow device-free -- true")).ok();
        }
        sandbox.run("devices").ok().says("2 free, 6 unavailable");
        sandbox.run("doctor").ok().says("devices 4-5: free");
    }
    for ignored in ["", "void", "8,9"] {
        let sandbox = Sandbox::new().with_npus(0..2).set("ASCEND_VISIBLE_DEVICES", ignored);
        sandbox.run("launch --devices 2 -- true").ok();
    }
}

#[test]
fn a_virtual_npu_runs_one_rank() {
    let sandbox = with_ssh(installed(Sandbox::new().with_npus([100])));
    let overview =
        "| NPU Name | Health |\n| Chip | Bus-Id |\n| 3 910B3 | OK |\n| 0 | 0:0:0 |\n| Process id |";
    sandbox.answer("npu-smi info", &format!("echo '{overview}'"));
    for flags in ["", "--pick-free", "--hosts 10.0.0.1"] {
        let ran = sandbox.run(&format!("launch --devices 1 {flags} -- printenv DEVICE_ID")).ok();
        assert!(ran.out.ends_with("] 0\n") && !ran.err.contains("warning"), "{}", ran.transcript());
    }
    sandbox.run("doctor").ok().says("virtual NPU");
}

#[test]
fn doctor_counts_each_servers_devices_and_compares_their_chips() {
    let sandbox = with_ssh(installed(Sandbox::new().with_npus([0, 1, 3])));
    sandbox.run("doctor").says("the ids have a gap: this machine lacks device 2");
    sandbox.write("hosts", "10.0.0.1 slots=3\n10.0.0.2 slots=4\n");
    let ran = sandbox.run("doctor --hostfile hosts").exits(1);
    assert_eq!(ran.out.matches("the hostfile asks for").count(), 1);
    ran.says("4 devices, but only devices 0-1, 3 can be used");

    let sandbox = with_ssh(installed(Sandbox::new().with_npus(0..2)));
    sandbox.run("doctor --hosts 10.0.0.[1-2]").ok();
    sandbox.write("../10.0.0.2.sh", "export MODEL=310P3");
    sandbox.run("doctor --hosts 10.0.0.[1-2]").exits(1).says("310P (10.0.0.2)");
    edit_overview(&sandbox, "3s/910B3/310P3/");
    sandbox.run("doctor").exits(1).says("mixed chips: 310P, 910B");
}

#[test]
fn loopback_fails_only_between_servers_that_are_not_all_on_it() {
    let local = table(&[("127.0.0.1", &[(0, 0)]), ("127.0.0.2", &[(0, 1)])]);
    for setting in ["GLOO_SOCKET_IFNAME=lo", "HCCL_SOCKET_IFNAME==lo", "HCCL_IF_IP=127.0.0.1"] {
        let doctor = format!("{setting} ranktable doctor --server-index 0");
        let fault = format!("{setting} is the loopback interface");
        installed(cluster().with_npus(0..2)).shell(&doctor).exits(1).says(&fault);
        let ran = installed(Sandbox::with_table(&local).with_npus(0..1)).shell(&doctor);
        ran.says("no variable conflicts with the job");
    }
}

#[test]
fn mindie_gets_an_interface_and_no_stale_address() {
    let local = table(&[("127.0.0.1", &[(0, 0)]), ("127.0.0.2", &[(0, 1)])]);
    let flags = "--profile mindie --server-index 0";
    assert_eq!(values(&Sandbox::with_table(&local), flags, "GLOO_SOCKET_IFNAME"), "lo");
    for (inherited, seen) in [("192.0.2.77", "unset"), ("127.0.0.1", "127.0.0.1")] {
        let sandbox = Sandbox::new().set("MIES_CONTAINER_IP", inherited);
        let launch =
            "launch --profile mindie --devices 1 -- sh -c 'echo ${MIES_CONTAINER_IP-unset}'";
        assert_eq!(sandbox.run(launch).ok().out, format!("[rank 0] {seen}\n"));
    }
}

#[test]
fn a_choice_of_devices_that_nothing_reads_gets_a_warning() {
    let sandbox = Sandbox::new().with_npus(0..2).set("NVIDIA_VISIBLE_DEVICES", "all");
    let sandbox = sandbox.set("RAY_EXPERIMENTAL_NOSET_ASCEND_RT_VISIBLE_DEVICES", "1");
    assert!(!sandbox.run("launch --devices 1 -- true").ok().err.contains("warning"));
    for name in ["NPU_VISIBLE_DEVICES", "ASCEND_RT_VISIBLE_DEVICE"] {
        let ran = sandbox.shell(&format!("{name}=1 ranktable launch --devices 1 -- true"));
        ran.ok().says(&format!("{name}=1 does not select NPUs"));
    }
}

#[test]
#[ignore = "needs ../shared/tool-output"]
fn recorded_overviews_give_the_right_states() {
    for (file, ids, states) in [
        ("info-a3-4-busy.txt", 0..4, json!(["free", "free", "free", "busy"])),
        ("info-910b3-container.txt", 5..6, json!(["busy"])),
        ("info-950.txt", 0..1, json!(["free"])),
    ] {
        let sandbox = Sandbox::new().with_npus(ids);
        let path = shared("tool-output/npu-smi").join(file);
        sandbox.answer("npu-smi info", &format!("cat '{}'", path.display()));
        assert_eq!(column(&sandbox, "state"), states, "{file}");
    }
}

#[test]
fn the_library_lists_the_devices_and_counts_them() {
    let sandbox = Sandbox::new().with_npus(4..6);
    let mut options = ranktable::DevicesOptions::default();
    options.machine.root = sandbox.path("../host");
    options.machine.tool_path = sandbox.path("no tools").into();
    let servers = ranktable::devices(&options);
    let ids = servers[0].devices.iter().map(|device| (device.device_id.0, device.logical_id));
    assert_eq!(ids.collect::<Vec<_>>(), [(4, Some(0)), (5, Some(1))]);

    let mut of_doctor = ranktable::DoctorOptions::default();
    of_doctor.machine = options.machine;
    of_doctor.devices = Some(8);
    let finding = ranktable::doctor(&of_doctor).unwrap().findings.remove(0).finding;
    assert_eq!(finding.status, ranktable::CheckStatus::Failed);
    assert!(finding.message.starts_with("--devices asks for 8 devices"), "{}", finding.message);
}
