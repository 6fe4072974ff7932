//! What each framework is given, and how a job is described without a table.

use serde_json::{Value, json};

use crate::launch::two_ranks;
use crate::support::{Sandbox, eventually, snapshot, table};

pub fn cluster() -> Sandbox {
    Sandbox::with_table(&table(&[("10.0.0.1", &[(0, 0), (1, 1)]), ("10.0.0.2", &[(0, 2), (1, 3)])]))
}

pub fn processes(sandbox: &Sandbox, flags: &str) -> Vec<Value> {
    sandbox.run(&format!("env --format json {flags}")).ok().json()["processes"]
        .as_array()
        .unwrap()
        .clone()
}

/// One variable of each process, joined by spaces.
pub fn values(sandbox: &Sandbox, flags: &str, name: &str) -> String {
    processes(sandbox, flags)
        .iter()
        .map(|process| process["env"][name].as_str().unwrap_or("-"))
        .collect::<Vec<_>>()
        .join(" ")
}

#[test]
fn each_profile_sets_its_variables_and_removes_those_that_would_mislead() {
    let inherited = "RANK_ID RANK_SIZE MS_ROLE CM_WORKER_SIZE POD_NAME LOCAL_RANK OMPI_COMMAND PMIX_RANK TORCHELASTIC_USE_AGENT_STORE";
    let sandbox = inherited
        .split(' ')
        .fold(cluster(), |sandbox, name| sandbox.set(name, "1"))
        .set("RANK_TABLE_FILE", "rank_table.json");
    for profile in ["ascend", "tf-cm", "mindspore-dynamic", "torch", "mindie", "wrapper"] {
        let server = |index| {
            sandbox
                .run(&format!("env --profile {profile} --server-index {index} --job-id demo"))
                .ok()
                .out
        };
        snapshot!(profile, [0, 1].map(server).join("\n"));
    }
}

#[test]
fn batch_sizes_follow_from_the_ranks() {
    let sandbox = Sandbox::new();
    let first = &processes(
        &sandbox,
        "--devices 8 --batch-per-device 2 --samples-per-epoch 64 -- x @GLOBAL_BATCH_SIZE@ @NPU_LOOP_SIZE@",
    )[0];
    assert_eq!(
        (&first["argv"], &first["env"]["NPU_LOOP_SIZE"]),
        (&json!(["x", "16", "4"]), &json!("4"))
    );
    sandbox
        .run("env --devices 8 --batch-per-device 2 --samples-per-epoch 70")
        .exits(2)
        .says("use 64 or 80 samples");
    assert_eq!(values(&sandbox, "--devices 1 --batch-per-device 2", "NPU_LOOP_SIZE"), "-");
}

#[test]
fn servers_that_share_a_disk_get_folders_of_their_own() {
    let sandbox = cluster();
    let script =
        "sh -c 'ls -d $ASCEND_WORK_PATH $ASCEND_CACHE_PATH $DUMP_GRAPH_PATH; echo $DUMP_GE_GRAPH'";
    let ran = sandbox
        .run(&format!(
            "launch --server-index 1 --job-id j --show 3 --work-path w --cache-path c --dump-graph d -- {script}"
        ))
        .ok();
    assert_eq!(
        ran.out.replace("[rank 3] ", ""),
        "/sandbox/c/server_1\n/sandbox/d/j/rank_3\n/sandbox/w/j/server_1\n2\n"
    );
    sandbox.run("env --server-index 1 --work-path 'a b'").exits(2).says("only letters");
}

#[test]
fn torch_gets_a_table_only_if_it_is_named() {
    assert_eq!(values(&two_ranks(), "--profile torch", "RANK_TABLE_FILE"), "- -");
    assert_eq!(
        values(&two_ranks(), "--profile torch --table rank_table.json --rank 0", "RANK_TABLE_FILE"),
        "/sandbox/rank_table.json"
    );
}

#[test]
fn torchruns_own_command_line_works_without_a_table() {
    let sandbox = cluster();
    let flags = |node| {
        format!(
            "--nnodes 3 --node_rank {node} --nproc_per_node 2 --master_addr head --master_port 1234"
        )
    };
    let expected = [
        ("RANK", "4 5"),
        ("WORLD_SIZE", "6 6"),
        ("MASTER_ADDR", "head head"),
        ("MASTER_PORT", "1234 1234"),
    ];
    assert_eq!(
        expected.map(|(name, _)| values(&sandbox, &flags(2), name)),
        expected.map(|(_, value)| value)
    );
    assert_eq!(values(&sandbox, &flags(0), "JOB_ID"), values(&sandbox, &flags(2), "JOB_ID"));
    sandbox
        .run("env --servers 2 --devices 2 --master-addr head --server-index 1")
        .exits(2)
        .says("needs a table");
    sandbox.run("env --servers 2 --devices 2 --profile torch").exits(2).says("--master-addr");
    sandbox
        .run(&format!("env {} --profile mindspore-dynamic", flags(0)))
        .exits(2)
        .says("must be an IP address");
}

#[test]
fn one_server_needs_no_table_and_its_ranks_still_get_one() {
    let sandbox = cluster();
    let ran = sandbox.run("launch --device-ids 4,6 -- sh -c 'ranktable validate --strict > /dev/null 2>&1 && echo $DEVICE_ID/$RANK_SIZE'").ok();
    assert_eq!(ran.sorted_lines(), ["[rank 0] 4/2", "[rank 1] 6/2"]);
}

#[test]
fn mindie_gets_a_file_that_it_accepts() {
    let ran = cluster()
        .run("launch --profile mindie --server-index 1 -- ranktable validate --for mindie --strict")
        .ok();
    ran.says("started rank 1 on devices 0-1").says("MindIE-style table");
    let uneven =
        Sandbox::with_table(&table(&[("10.0.0.1", &[(0, 0), (1, 1)]), ("10.0.0.2", &[(0, 2)])]));
    uneven.run("launch --profile mindie --server-index 0 -- true").exits(125).says("mindie-shape");
}

fn free_port() -> u16 {
    std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port()
}

#[test]
fn the_scheduler_gets_time_after_a_success_and_none_after_a_failure() {
    let launch = |grace: &str, scheduler: &str, worker: &str| {
        let sandbox = two_ranks();
        sandbox.write(
            "job.sh",
            format!("if [ $MS_ROLE = MS_SCHED ]; then {scheduler}; else {worker}; fi"),
        );
        let ran = sandbox.run(&format!(
            "launch --profile mindspore-dynamic --master-port {} --grace {grace} -- sh job.sh",
            free_port()
        ));
        assert_eq!((sandbox.survivors(), sandbox.list("logs/demo").len()), (vec![], 3));
        ran
    };
    launch("60", "sleep 3; echo done", "true")
        .ok()
        .says("for the scheduler (pid")
        .says("[scheduler] done");
    launch("0.2", "exec sleep 600", "true").ok().says("stopped the scheduler");
    launch("600", "exec sleep 600", "exit 3").exits(3).says("the scheduler");
    launch("600", "exit 4", "exec sleep 600").exits(4).says("scheduler exited with code 4");
}

#[test]
fn the_scheduler_outlives_its_grace_while_another_server_uses_it() {
    let (sandbox, port) = (two_ranks(), free_port());
    sandbox.write(
        "job.sh",
        "if [ $MS_ROLE = MS_SCHED ]; then touch up; exec sleep 600; fi; until [ -e go ]; do sleep 0.05; done",
    );
    let mut front = sandbox.start(&format!(
        "launch --profile mindspore-dynamic --master-port {port} --grace 0.1 -- sh job.sh"
    ));
    sandbox.wait_for("up");
    let listener = std::net::TcpListener::bind(("127.0.0.1", port)).unwrap();
    let connection =
        (std::net::TcpStream::connect(("127.0.0.1", port)).unwrap(), listener.accept().unwrap());
    sandbox.write("go", "");
    std::thread::sleep(std::time::Duration::from_millis(1500));
    assert!(front.try_wait().unwrap().is_none());
    drop(connection);
    eventually("the end of the job", || {
        front.try_wait().unwrap().is_some_and(|status| status.success())
    });
}

#[test]
fn a_port_in_use_is_refused_only_where_the_ranks_meet() {
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let (sandbox, port) = (Sandbox::with_example(), listener.local_addr().unwrap().port());
    for profile in ["torch", "tf-cm", "mindspore-dynamic"] {
        let launch = |index| {
            sandbox.run(&format!(
                "launch --profile {profile} --master-port {port} --server-index {index} -- touch ran{index}"
            ))
        };
        launch(0).exits(125).says(&format!("(pid {})", std::process::id())).says("--master-port");
        launch(1).ok();
    }
    assert!(!sandbox.path("ran0").exists());
}

#[test]
fn a_server_finds_itself_by_address_before_any_engines_index() {
    let rank_of = |variables: &[(&str, &str)], flags: &str| {
        values(
            &variables.iter().fold(cluster(), |sandbox, (name, value)| sandbox.set(name, value)),
            flags,
            "RANK_ID",
        )
    };
    for name in ["SLURM_NODEID", "OMPI_COMM_WORLD_RANK", "JOB_COMPLETION_INDEX", "VC_TASK_INDEX"] {
        assert_eq!(rank_of(&[(name, "1")], ""), "2 3");
        assert_eq!(rank_of(&[(name, "1"), ("XDL_IP", "10.0.0.1")], ""), "0 1");
    }
    assert_eq!(rank_of(&[("SLURM_NODEID", "0")], "--host-ip 10.0.0.2"), "2 3");
    cluster()
        .set("OMPI_COMM_WORLD_RANK", "1")
        .set("OMPI_COMM_WORLD_SIZE", "4")
        .run("env")
        .exits(2)
        .says("one `exec` for each rank");
    assert_eq!(values(&cluster().set("SLURM_JOB_ID", "77"), "--rank 0", "JOB_ID"), "77");
}

#[test]
fn exec_becomes_the_rank_and_keeps_mpi_only_if_mpi_started_it() {
    let script = "-- sh -c 'echo $RANK_ID $DEVICE_ID ${OMPI_COMM_WORLD_RANK-none}; exit 5'";
    let under_mpi =
        |local| cluster().set("OMPI_COMM_WORLD_RANK", "3").set("OMPI_COMM_WORLD_LOCAL_RANK", local);
    let ran = under_mpi("1").run(&format!("exec {script}")).exits(5);
    assert!(ran.out == "3 1 3\n" && !ran.err.contains("warning"), "{ran:?}");
    under_mpi("3")
        .run(&format!("exec {script}"))
        .exits(5)
        .says("MindSpore would overwrite DEVICE_ID");
    assert_eq!(under_mpi("1").run(&format!("exec --rank 2 {script}")).out, "2 0 none\n");
    assert_eq!(
        under_mpi("1").set("XDL_IP", "10.0.0.1").run(&format!("exec {script}")).out,
        "1 1 3\n"
    );
    cluster().run("exec -- true").exits(125).says("--rank");
    assert_eq!(
        cluster().run("launch --server-index 1 --skip-rank 2 -- echo up").ok().out,
        "[rank 3] up\n"
    );
}

#[test]
fn run_configurations_and_dotenv_keep_awkward_values_as_text() {
    let sandbox = two_ranks().set("MS_ROLE", "x");
    let job = r#"-e 'NOTE=a <"b"> & c' -- python3 -u main.py --name 'x y' @RANK_ID@"#;
    for (format, target) in
        [("vscode", ".vscode/launch.json"), ("pycharm", ".run"), ("dotenv", "envs")]
    {
        sandbox.run(&format!("env --format {format} -o {target} {job}")).ok();
    }
    assert_eq!(sandbox.list(".run"), ["all_ranks.run.xml", "rank_0.run.xml", "rank_1.run.xml"]);
    let files =
        [".vscode/launch.json", ".run/rank_1.run.xml", ".run/all_ranks.run.xml", "envs/rank_1.env"]
            .map(|name| sandbox.read(name));
    snapshot!(
        files
            .join("\n")
            .replace(sandbox.path("").to_str().unwrap().trim_end_matches('/'), "/sandbox")
    );
    sandbox
        .run("env --format vscode -o .vscode/launch.json -- python3 other.py")
        .exits(2)
        .says("--force");
    sandbox.run("env --format vscode -- bash train.sh").exits(2).says("needs a Python command");
}
