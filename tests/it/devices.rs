//! Binding ranks to devices and CPUs, and the checks before starting.

use crate::profiles::{cluster, processes, values};
use crate::support::{Sandbox, eventually, signal, snapshot, table};

fn upper_half() -> Sandbox {
    Sandbox::with_table(&table(&[("a", &[(4, 0), (5, 1), (6, 2), (7, 3)])]))
}

#[test]
fn physical_ids_become_those_that_the_process_sees() {
    assert_eq!(values(&upper_half().with_npus(0..8), "", "ASCEND_DEVICE_ID"), "4 5 6 7");
    assert_eq!(values(&upper_half().with_npus(4..8), "", "ASCEND_DEVICE_ID"), "0 1 2 3");
    assert_eq!(
        values(&upper_half().with_npus(4..8), "--physical-ids", "ASCEND_DEVICE_ID"),
        "4 5 6 7"
    );
    let sandbox = Sandbox::with_table(&table(&[("a", &[(10, 0), (3, 1)])])).with_npus([2, 3, 10]);
    assert_eq!(values(&sandbox, "", "DEVICE_ID"), "2 1");
    assert_eq!(values(&sandbox, "-e ASCEND_RT_VISIBLE_DEVICES=1,2", "DEVICE_ID"), "1 0");
    let flags = [
        "",
        "-e ASCEND_RT_VISIBLE_DEVICES=0,1",
        "-e 'ASCEND_RT_VISIBLE_DEVICES=1, 2'",
        "-e ASCEND_RT_VISIBLE_DEVICES=2,1",
        "-e ASCEND_RT_VISIBLE_DEVICES=3,10",
    ];
    snapshot!(
        flags
            .map(|flags| sandbox.run(&format!("env rank_table.json {flags}")).transcript())
            .concat()
    );
}

#[test]
fn for_torch_the_local_rank_is_both_index_and_device() {
    let seen = |sandbox: &Sandbox| {
        ["LOCAL_RANK", "ASCEND_RT_VISIBLE_DEVICES"]
            .map(|name| values(sandbox, "--profile torch --skip-rank 0-2", name))
    };
    assert_eq!(seen(&upper_half().with_npus(0..8)), ["3", "4,5,6,7"]);
    assert_eq!(seen(&upper_half().with_npus(2..8)), ["3", "2,3,4,5"]);
    assert_eq!(seen(&upper_half().with_npus(4..8)), ["3", "-"]);
}

#[test]
fn with_several_devices_a_process_ranks_count_processes() {
    let sandbox = Sandbox::with_example().with_npus(0..8);
    let seen = |share: &str| {
        ["RANK_ID", "RANK_SIZE", "ASCEND_RT_VISIBLE_DEVICES"].map(|name| {
            values(&sandbox, &format!("--server-index 1 --devices-per-process {share}"), name)
        })
    };
    assert_eq!(seen("4"), ["2 3", "4 4", "0,1,2,3 4,5,6,7"]);
    assert_eq!(seen("all"), ["1", "2", "0,1,2,3,4,5,6,7"]);
    sandbox
        .run("env --server-index 1 --devices-per-process 3")
        .exits(2)
        .says("is not a multiple of --devices-per-process 3");
}

#[test]
fn without_a_table_the_machines_own_devices_are_used() {
    let sandbox = Sandbox::new().with_npus(4..8);
    assert_eq!(processes(&sandbox, "--devices 2")[1]["physical_device_ids"][0], 5);
    sandbox.run("launch --devices 8 -- true").exits(125).says("only devices 4-7");
}

#[test]
fn a_missing_device_or_an_example_address_is_refused_unless_waived() {
    let launches = [
        (upper_half().with_npus(0..6), "", "device-present"),
        (Sandbox::with_example().with_npus(0..8), "--server-index 0", "example-address"),
    ];
    let refusals = launches.map(|(sandbox, flags, check)| {
        let refusal =
            sandbox.run(&format!("launch rank_table.json {flags} -- touch started")).exits(125);
        assert!(!sandbox.path("started").exists());
        sandbox.run(&format!("launch {flags} --allow {check} -- true")).ok();
        sandbox.run(&format!("launch {flags} --no-check -- true")).ok();
        refusal.err
    });
    snapshot!(refusals.concat());
}

#[test]
fn the_built_in_check_runs_the_example_table_whatever_npus_the_machine_has() {
    let machines = [
        Sandbox::with_example().with_npus(0..1),
        Sandbox::with_example().with_npus(4..8),
        Sandbox::with_example().with_npus(0..16),
        Sandbox::with_example().with_npus(0..8).set("ASCEND_RT_VISIBLE_DEVICES", "2,3"),
        Sandbox::with_example().with_npus(0..8).set("ASCEND_RT_VISIBLE_DEVICES", "none"),
    ];
    for sandbox in machines {
        let ran = sandbox.run("launch --server-index 1").ok().says("ignores this machine's NPUs");
        assert_eq!(ran.out.matches("built-in check ok").count(), 8);
        assert!(!ran.err.contains("warning"), "{}", ran.err);
    }
    let sandbox = Sandbox::with_example().with_npus(0..8);
    let other = sandbox.start("launch --devices 8 -- sh -c 'touch up; exec sleep 600'");
    sandbox.wait_for("up");
    sandbox.run("launch --server-index 1").ok();
    signal(other.id(), libc::SIGTERM);
    sandbox.finish(other);
}

#[test]
fn on_a_real_table_the_built_in_check_proves_the_binding() {
    upper_half()
        .with_npus(4..8)
        .run("launch")
        .ok()
        .says("RANK_ID=3 RANK_SIZE=4 ASCEND_DEVICE_ID=3");
    upper_half().with_npus(0..6).run("launch").exits(125).says("[device-present]");
    cluster().with_npus(0..1).run("launch --server-index 0").exits(125).says("[device-present]");
}

#[test]
fn the_fix_for_an_unfit_table_works_when_pasted() {
    for (npus, table) in [(8, "rank_table.json"), (8, "'my table.json'"), (4, "t.json")] {
        let sandbox = Sandbox::new().with_npus(0..npus);
        sandbox.run(&format!("gen --servers 2 --devices 8 -o {table}")).ok();
        let refused = sandbox.run(&format!("launch {table} --server-index 1 -- true")).exits(125);
        let refused = refused.says("launch without --server-index");
        let fix = refused.err.split('`').find(|text| text.starts_with("ranktable gen")).unwrap();
        // The address is given, since the test's machine may have several, or none.
        sandbox.shell(&format!("{fix} --host-ip 127.0.0.1")).ok();
        sandbox.run(&format!("launch {table} -- true")).ok();
    }
}

#[test]
fn a_wrong_address_is_a_warning() {
    let sandbox = cluster().with_npus(0..2);
    sandbox
        .run("launch --server-index 1 -- true")
        .ok()
        .says("expected address 10.1.1.1, found 10.1.0.1");
    for flags in [
        "--server-index 0",
        "--server-index 1 --allow device-address",
        "--server-index 1 --no-check",
    ] {
        assert!(!sandbox.run(&format!("launch {flags} -- true")).ok().err.contains("warning"));
    }
    let sandbox = sandbox.without_tool("hccn_tool");
    sandbox.write("../host/etc/hccn.conf", "address_0=10.1.0.1\naddress_1=10.1.0.2\n");
    sandbox.run("launch --server-index 1 -- true").ok().says("/etc/hccn.conf");
}

#[test]
fn a_device_in_use_is_refused_with_its_holder_until_that_dies() {
    let sandbox = Sandbox::new().with_npus(0..4);
    for holder in ["launch --device-ids 1,2", "exec --device-ids 1"] {
        let first =
            sandbox.start(&format!("{holder} --job-id first -- sh -c 'touch up; exec sleep 600'"));
        sandbox.wait_for("up");
        sandbox
            .run("launch --devices 2 -- true")
            .exits(125)
            .says(&format!("device 1 is in use by job first (pid {}", first.id()));
        sandbox.run("launch --device-ids 0,3 -- true").ok();
        assert_eq!(sandbox.mode("../host/run/lock/ranktable-davinci1.lock"), 0o666);
        signal(first.id(), libc::SIGKILL);
        sandbox.finish(first);
        eventually("the lock's release", || {
            sandbox.run("launch --devices 4 -- rm -f up").status == 0
        });
    }
}

#[test]
fn a_place_for_locks_or_records_that_cannot_be_written_is_a_warning() {
    let sandbox = Sandbox::new().with_npus(0..1);
    sandbox.write("../host/run", "");
    sandbox.write("../state", "");
    sandbox
        .run("launch --devices 1 -- true")
        .ok()
        .says("cannot lock devices")
        .says("cannot record the job");
}

#[test]
fn ranks_are_pinned_near_their_devices_within_the_allowed_cpus() {
    let sandbox = Sandbox::new().with_npus(0..2);
    let pinned = || {
        sandbox
            .run("launch --devices 2 --bind-cpus -- sh -c 'sed -n \"s/Cpus_allowed_list:.//p\" /proc/self/status'")
            .ok()
    };
    let allowed =
        processes(&sandbox, "--devices 1 --bind-cpus")[0]["cpus"].as_array().unwrap().clone();
    let (first, last) = (&allowed[0], &allowed[allowed.len() - 1]);
    pinned().says("equal slices");
    for (bus, cpu) in [("a0", first), ("a1", last)] {
        sandbox.write(
            &format!("../host/sys/bus/pci/devices/0000:{bus}:00.0/local_cpulist"),
            format!("{cpu}\n"),
        );
    }
    assert_eq!(pinned().sorted_lines(), [format!("[rank 0] {first}"), format!("[rank 1] {last}")]);
    sandbox.answer(
        "npu-smi info -t topo",
        &format!("printf '\\tNPU0 NPU1 CPU Affinity\\nNPU0 X HCCS {last},5000-5023\\nNPU1 HCCS X {first}\\n'"),
    );
    assert_eq!(pinned().sorted_lines(), [format!("[rank 0] {last}"), format!("[rank 1] {first}")]);
}
