//! `launch --hosts`, and the address by which a server is reached.

use ranktable::{ClusterSpec, Host, PlanOptions, Profile, TableFile};
use serde_json::json;

use crate::profiles::{cluster, values};
use crate::ssh::with_ssh;
use crate::support::Sandbox;

#[test]
fn each_server_is_asked_for_its_devices_and_they_may_differ() {
    let sandbox = with_ssh(Sandbox::new().with_npus(0..4));
    sandbox.write("../10.0.0.2.sh", "export ASCEND_RT_VISIBLE_DEVICES=2,3");
    sandbox.write("rank_table.json", "not read");
    let script = "sh -c 'echo $RANK_SIZE @PHYSICAL_DEVICE_ID@; cp $RANK_TABLE_FILE t$RANK_ID'";
    // The stand-in servers are one machine, and so share their locks.
    let launch = "launch --allow device-free";
    let ran = sandbox.run(&format!("{launch} --hosts '10.0.0.[1-2]' -- {script}")).ok();
    assert_eq!(
        ran.says("rank_table.json is not used").sorted_lines()[3..],
        ["[rank 3] 6 3", "[rank 4] 6 2", "[rank 5] 6 3"]
    );
    assert!(sandbox.read("t0").contains("10.1.1.4"));

    sandbox.write("hosts", "10.0.0.1 slots=1\n10.0.0.2\n");
    sandbox.answer("hccn_tool -i 0 -ip -g", "exit 1");
    let ran =
        sandbox.run(&format!("{launch} --hostfile hosts --profile torch -- printenv GROUP_RANK"));
    assert_eq!(ran.ok().sorted_lines(), ["[rank 0] 0", "[rank 1] 1", "[rank 2] 1"]);
    sandbox
        .run(&format!("{launch} --hostfile hosts --devices 3 -- true"))
        .exits(125)
        .says("10.0.0.2: the job needs 3 devices");
}

#[test]
fn gen_keeps_to_the_hostfiles_slots() {
    let sandbox = with_ssh(Sandbox::new().with_npus(0..4));
    sandbox.write("hosts", "10.0.0.1 slots=2");
    sandbox.run("gen --ssh --hostfile hosts").ok().says("2 ranks");
    sandbox.write("hosts", "10.0.0.1 slots=5");
    sandbox.run("gen --ssh --hostfile hosts").exits(2).says("but that host has 4 devices");
}

#[test]
fn beside_a_named_table_the_hosts_are_its_logins() {
    let sandbox = with_ssh(cluster());
    let launch = "launch rank_table.json --job-id j --hosts";
    sandbox.run(&format!("{launch} me@npu.1,npu.2 -- true")).ok();
    sandbox.run("logs j").ok();
    assert!(sandbox.read("../calls").lines().all(|call| call.contains("npu.")));
    sandbox.run(&format!("{launch} npu.1 -- true")).exits(125).says("the table has 2 servers");
    let ran = sandbox.run("launch --ssh --nproc_per_node 2 -- printenv WORLD_SIZE").ok();
    assert_eq!(ran.out.matches("] 4\n").count(), 4);
}

#[test]
fn forwarded_variables_travel_as_they_are_and_the_rest_are_named() {
    let sandbox = with_ssh(Sandbox::new()).set("HCCL_A", "@X@ $B").set("HCCL_IF_IP", "10.9.9.9");
    let sandbox = sandbox.set("ASCEND_B", "b");
    sandbox.write("../10.0.0.1.sh", "unset HCCL_A HCCL_IF_IP ASCEND_B");
    let script = "sh -c 'echo $HCCL_A $HCCL_IF_IP $ASCEND_B'";
    let launch = "launch --hosts 10.0.0.1 --devices 1 --forward-env 'HCCL_*,NONE'";
    let ran = sandbox.run(&format!("{launch} -- {script}")).ok();
    let ran = ran.says("not forwarded: HCCL_IF_IP;").says("\"NONE\" matches no");
    assert_eq!(ran.out, "[rank 0] @X@ $B b\n");
}

/// `HCCL_IF_IP` and gloo's interface for one of two servers, on a machine with these interfaces.
fn interface(cards: &[(&str, &str)], index: usize, master: &str, chosen: &[&str]) -> String {
    let cards =
        cards.iter().map(|(name, address)| json!({"name": name, "address": address, "prefix": 24}));
    let cards: Vec<_> =
        cards.chain([json!({"name": "lo", "address": "127.0.0.1", "prefix": 8})]).collect();
    let route =
        json!({"interface": "eth1", "destination": "10.9.0.0", "mask": "255.255.0.0", "metric": 0});
    let host = json!({"name": "h", "devices": [], "interfaces": cards, "routes": [route], "cpus": [], "near_cpus": {}});
    let host: Host = serde_json::from_value(host).unwrap();
    let mut options = PlanOptions::default();
    options.profile = Profile::Torch;
    options.table_file = TableFile::Absent;
    options.master_addr = Some(master.to_owned());
    options.inherited = chosen.iter().map(|name| (name.to_string(), "x".into())).collect();
    let table = ranktable::generate(&ClusterSpec::example(2, 1)).unwrap();
    let plan = ranktable::plan(&table, index, &host, &options).unwrap();
    let value = |name| plan.processes[0].env.get(name).map_or("-", |value| value.to_str().unwrap());
    format!("{} {}", value("HCCL_IF_IP"), value("GLOO_SOCKET_IFNAME"))
}

#[test]
fn hccl_and_gloo_get_the_interface_that_reaches_the_meeting_point() {
    let two = [("bond0", "192.168.7.2"), ("eth1", "10.2.0.2")];
    assert_eq!(interface(&two, 1, "192.168.7.1", &[]), "192.168.7.2 bond0");
    assert_eq!(interface(&two, 1, "10.9.3.1", &[]), "10.2.0.2 eth1");
    assert_eq!(interface(&two, 0, "10.2.0.2", &["HCCL_SOCKET_IFNAME"]), "- eth1");
    assert_eq!(interface(&two, 0, "10.2.0.2", &["GLOO_SOCKET_IFNAME"]), "10.2.0.2 -");
    assert_eq!(interface(&two, 0, "localhost", &[]), "- -");
    assert_eq!(interface(&two[1..], 0, "localhost", &[]), "10.2.0.2 eth1");
    let example = Sandbox::with_example();
    assert!(
        values(&example, "--profile torch --server-index 1", "GLOO_SOCKET_IFNAME")
            .starts_with("lo ")
    );
}

#[test]
fn a_meeting_address_that_cannot_be_right_is_told() {
    let env = |flags: &str| {
        Sandbox::new().run(&format!("env --nnodes 2 --nproc_per_node 1 {flags}")).ok()
    };
    env("--node_rank 0 --master_addr 203.0.113.7")
        .says("203.0.113.7; this machine is server 0, which");
    env("--node_rank 1 --master_addr localhost").says("only if server 0 runs here too");
    assert_eq!(env("--node_rank 0 --master_addr localhost").err, "");
}

#[test]
fn mpich_and_volcano_give_each_launcher_its_own_server() {
    let first_rank = |variables: &str| {
        let sandbox = Sandbox::new();
        sandbox.run("gen --servers 2 --devices 1 --chip 950").ok();
        sandbox.shell(&format!("{variables} ranktable launch -- printenv RANK_ID"))
    };
    first_rank("SLURM_NODEID=0 SLURM_NNODES=2 PMI_RANK=1 PMI_SIZE=2").ok().says("[rank 1] 1");
    let volcano = "VC_TASK_INDEX=0 VC_MASTER_HOSTS=j-master-0.j VC_WORKER_HOSTS=j-worker-0.j";
    first_rank(&format!("{volcano} HOSTNAME=j-master-0")).ok().says("[rank 0] 0");
    first_rank(&format!("{volcano} HOSTNAME=j-worker-0")).ok().says("[rank 1] 1");
    first_rank(&format!("{volcano} HOSTNAME=other")).exits(125).says("--server-index");
    assert_eq!(cluster().run("convert --to mpich").ok().out, "10.0.0.1:2\n10.0.0.2:2\n");
}
