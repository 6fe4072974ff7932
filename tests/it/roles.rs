//! Job files with roles: their plans, their mistakes, and how their jobs run and end.

use serde_json::{Value, json};

use crate::profiles::cluster;
use crate::ssh::with_ssh;
use crate::support::{Sandbox, eventually, repository, signal, snapshot};

fn with_job(sandbox: Sandbox, job: &str) -> Sandbox {
    sandbox.write("ranktable.toml", format!("profile = 'none'\n{job}"));
    sandbox
}

/// Each process of an example, as `ROLE.INSTANCE.RANK SERVER [DEVICES] COMMAND`, with its variables.
fn example(name: &str, servers: usize, devices: usize) -> Vec<(String, Value)> {
    let sandbox = Sandbox::new();
    sandbox.run(&format!("gen --servers {servers} --devices {devices} --chip A3")).ok();
    let job = repository("examples/serving").join(name);
    let mut described = Vec::new();
    for server in 0..servers {
        let line = format!("env --job {} --server-index {server} --format json", job.display());
        for process in sandbox.run(&line).ok().json()["processes"].as_array().unwrap() {
            let words = process["argv"].as_array().unwrap().iter();
            let command: Vec<_> = words.map(|word| word.as_str().unwrap()).collect();
            let (role, env) = (process["role"].as_str().unwrap(), &process["env"]);
            let devices = env["ASCEND_RT_VISIBLE_DEVICES"].as_str().unwrap_or("");
            let name = format!("{role}.{}.{}", process["instance"], process["rank"]);
            assert_eq!(env.get("RANK_TABLE_FILE"), None);
            described
                .push((format!("{name} {server} [{devices}] {}", command.join(" ")), env.clone()));
        }
    }
    described
}

#[test]
fn the_examples_start_what_the_engines_guides_do() {
    let examples = [
        ("vllm-data-parallel", 2, 8),
        ("vllm-prefill-decode", 4, 16),
        ("sglang-prefill-decode", 4, 16),
        ("ray", 2, 8),
    ];
    for (name, servers, devices) in examples {
        let processes = example(&format!("{name}.toml"), servers, devices);
        let is_alike =
            |line: &str| (2..31).any(|rank| line.starts_with(&format!("decode.0.{rank} ")));
        let lines = processes.iter().map(|(line, _)| line.as_str()).filter(|line| !is_alike(line));
        snapshot!(name, lines.collect::<Vec<_>>().join("\n"));
        let last = &processes.last().unwrap().1;
        assert_eq!(last["HCCL_SOCKET_IFNAME"], "lo");
        match name {
            "sglang-prefill-decode" => {
                assert_eq!(last["ASCEND_MF_STORE_URL"], "tcp://127.0.0.1:24669")
            }
            _ => assert_eq!(last["HCCL_IF_IP"], format!("127.0.0.{servers}")),
        }
    }
}

#[test]
fn a_mistake_is_shown_at_its_line_and_nothing_starts() {
    let jobs = [
        "[role.a]\non = ['0']\n[role.b]\non = ['0:1']",
        "[role.a]\non = ['0', '2']",
        "[role.a]\non = ['0:4-7']",
        "[role.a]\non = ['node1']",
        "[role.a]\nworker-args = [{ each = 'b', args = ['x'] }]",
        "[role.a]\nvalues = { A = 'B + 1', B = 'A' }",
        "[role.a]\nvalues = { A = '9223372036854775807 + RANK_SIZE' }",
        "[role.a]\nvalues = { A = 'LOCAL_RNAK' }",
        "[role.a]\nwaitfor = ['true']",
        "[role.a]\njob-id = 'x'",
        "[role.a]\nwait-for = ['echo', '@a.PORT@']",
        "[role.a]\ndevices-per-process = 3",
    ];
    let refusals = jobs.map(|job| {
        let sandbox = with_job(with_ssh(cluster()), &format!("command = ['touch', 'ran']\n{job}"));
        let refusal = sandbox.run("launch --ssh").exits(125).err;
        assert!(!sandbox.path("ran").exists());
        refusal.replace("note: using the job file ranktable.toml\n", "")
    });
    snapshot!(refusals.concat());
}

#[test]
fn a_dry_run_shows_each_process_and_role_picks_a_part() {
    let job = "[role.a]\non = ['0:0', '0:1']\ncommand = ['echo', '@INSTANCE@', '@b.HOST_IP@']
        [role.b]\non = ['1']\ndevices-per-process = 2\ncommand = ['echo', '@RANK_SIZE@']";
    let sandbox = with_job(with_ssh(cluster()), job);
    snapshot!(sandbox.transcript(&[
        "launch --ssh --clean-env --dry-run --job-id j",
        "env --role a.1 --server-index 0 --job-id j",
        "env --role c --server-index 0",
        "env --role a.2 --server-index 0",
    ]));
    let ran = sandbox.run("exec --role a.1 --rank 0").ok();
    assert_eq!(ran.out, "1 10.0.0.2\n");
}

const SERVICE_AND_DRIVER: &str = "
[role.service]
on = ['0-1']
devices-per-process = 'all'
command = ['sh', '-c', 'echo serving; touch up@RANK_ID@; until [ -e quit@RANK_ID@ ]; do sleep 0.05; done']
[role.driver]
on = ['0']
devices-per-process = 0
ends-job = true
wait-for = ['test', '-e', 'go']
command = ['sh', '-c', 'echo driving; exit $(cat go)']
";

fn started(sandbox: &Sandbox, flags: &str) -> std::process::Child {
    let launcher = sandbox.start(&format!("launch --ssh --job-id j --events events {flags}"));
    ["up0", "up1"].into_iter().for_each(|name| sandbox.wait_for(name));
    sandbox.wait_for_event("events", "awaiting");
    launcher
}

#[test]
fn the_job_ends_with_the_role_that_ends_it() {
    for status in [0, 3] {
        let sandbox = with_job(with_ssh(cluster()), SERVICE_AND_DRIVER);
        let launcher = started(&sandbox, "");
        eventually("the wait in status", || sandbox.run("status j").out.contains("test -e go"));
        let stacks = sandbox.run("stacks --format json").json();
        assert_eq!(stacks["groups"][0]["role"], "service", "{stacks}");
        sandbox.shell(&format!("echo {status} >new; mv new go")).ok();
        sandbox.finish(launcher).exits(status);
        sandbox.wait_for_no_survivors();
        assert_eq!(sandbox.read("logs/j/driver.0.0.log"), "driving\n");
        let logs = sandbox.run("logs --role driver").ok().says("driving");
        assert!(!logs.out.contains("serving"));
    }
}

#[test]
fn a_service_that_exits_with_0_has_failed() {
    let sandbox = with_job(with_ssh(cluster()), SERVICE_AND_DRIVER);
    let launcher = started(&sandbox, "");
    sandbox.write("quit1", "");
    sandbox.finish(launcher).exits(1).says("service.0.1");
    sandbox.wait_for_no_survivors();
}

#[test]
fn diagnose_names_the_process_within_its_instance() {
    let job = "[role.model]\non = ['0', '1']\ncommand = ['sh', 'model.sh', '@INSTANCE@.@RANK_ID@']";
    let sandbox = with_job(with_ssh(cluster()), job);
    let script = "[ $1 = 1.1 ] || exec sleep 100; echo 'RuntimeError: NPU out of memory.'; exit 1";
    sandbox.write("model.sh", script);
    sandbox.run("launch --ssh").exits(1).says("out-of-memory");
    let found = sandbox.run("diagnose --format json").exits(1).json();
    assert_eq!([&found["processes"], &found["ranks"]], [&json!(["model.1.1"]), &json!([1])]);
    let cause = &found["findings"][0];
    assert_eq!([&cause["role"], &cause["instance"]], [&json!("model"), &json!(1)]);
}

#[test]
fn a_service_is_not_watched_and_its_output_is_no_progress() {
    let job = "[role.service]\non = ['0:0']\ncommand = ['sh', '-c', 'while sleep 0.1; do echo alive; done']
        [role.driver]\non = ['0:1']\nends-job = true\ncommand = ['sh', '-c', 'echo step; sleep 100']";
    let sandbox = with_job(Sandbox::new(), job);
    sandbox.run("launch --devices 2 --hang-timeout 1").exits(124).says("hung");
}

#[test]
fn an_instance_restarts_alone_and_the_job_fails_with_the_last_of_its_role() {
    let job = "[role.model]\non = ['0-1:0', '0-1:1']\nmax-restarts = 1
        command = ['sh', '-c', 'setsid sleep 100 & echo $$ $! >>pids.@INSTANCE@.@RANK_ID@; wait']";
    let sandbox = with_job(with_ssh(cluster()), job);
    let pids = |name: &str| -> Vec<i32> {
        let text = std::fs::read_to_string(sandbox.path(&format!("pids.{name}")));
        text.unwrap_or_default().split_whitespace().map(|pid| pid.parse().unwrap()).collect()
    };
    let counts = || ["0.0", "0.1", "1.0", "1.1"].map(|name| pids(name).len() / 2);
    let launcher = sandbox.start("launch --ssh --events events");
    eventually("the start", || counts() == [1; 4]);
    signal(pids("1.1")[0], libc::SIGKILL);
    eventually("the restart", || counts() == [1, 1, 2, 2]);

    let is_alive = |pid: i32| sandbox.processes().iter().any(|(own, _)| *own == pid);
    assert!([pids("0.0"), pids("0.1")].concat().into_iter().all(is_alive));
    assert!(![&pids("1.0")[..2], &pids("1.1")[..2]].concat().into_iter().any(is_alive));
    let events = sandbox.events("events");
    let restart = events.iter().find(|event| event["kind"] == "instance_restarting").unwrap();
    assert_eq!([&restart["role"], &restart["instance"]], [&json!("model"), &json!(1)]);

    signal(pids("1.0")[2], libc::SIGKILL);
    let is_down = "model.1 is down, with no restart left: model.1.0 was killed by SIGKILL";
    eventually("the news in status", || sandbox.run("status").out.contains(is_down));
    assert!([pids("0.0"), pids("0.1")].concat().into_iter().all(is_alive));

    signal(pids("0.0")[0], libc::SIGKILL);
    eventually("the other's restart", || counts() == [2; 4]);
    signal(pids("0.1")[2], libc::SIGKILL);
    sandbox.finish(launcher).exits(137).says("model.0.1");
    sandbox.wait_for_no_survivors();
}

#[test]
fn the_top_level_max_restarts_restarts_the_whole_job() {
    let job = "max-restarts = 1
        [role.a]\non = ['0:0']\ncommand = ['sh', '-c', 'echo >>a; sleep 100']
        [role.b]\non = ['0:1']\nwait-for = ['sh', '-c', '[ $(wc -l <a) -gt $(wc -l <b) ]']
        command = ['sh', '-c', 'echo >>b; exit 4']";
    let sandbox = with_job(Sandbox::new(), job);
    sandbox.write("b", "");
    sandbox.run("launch --devices 2").exits(4).says("restart 1 of 1");
    assert_eq!([sandbox.read("a"), sandbox.read("b")], ["\n\n"; 2]);
}

#[test]
fn without_the_link_a_launcher_runs_its_own_part_or_says_what_needs_it() {
    let job = "[role.a]\non = ['0']\ncommand = ['echo', 'a']\nends-job = true
        [role.b]\non = ['1']\ncommand = ['echo', '@a.HOST_IP@']\nends-job = true";
    let ran = with_job(cluster(), job).run("launch --server-index 1").ok();
    assert_eq!(ran.sorted_lines(), ["[b.0.0] 10.0.0.1", "[b.0.1] 10.0.0.1"]);
    let launch = |job| with_job(cluster(), job).run("launch --server-index 0").exits(125);
    launch(SERVICE_AND_DRIVER).says("ends-job").says("--ssh");
    launch("[role.a]\nmax-restarts = 1\ncommand = ['true']").says("max-restarts").says("--ssh");
}

#[test]
fn a_file_with_no_role_has_values_and_no_services() {
    let job = "values = { PORT = '7100 + LOCAL_RANK' }\nworker-args = ['worker']
        command = ['sh', '-c', 'echo @PORT@ $ASCEND_RT_VISIBLE_DEVICES $0']";
    let ran = with_job(Sandbox::new(), job).run("launch --devices 2").ok();
    assert_eq!(ran.sorted_lines(), ["[rank 0] 7100 0 sh", "[rank 1] 7101 1 worker"]);
}

#[test]
fn what_would_silently_do_something_else_gets_a_warning() {
    let sandbox = Sandbox::new().with_npus(0..4);
    sandbox.run("env --devices 2 -- echo @LOCAL_RANK+7100@").ok().says("warning").says("values");
    sandbox
        .run("env --devices 4 --devices-per-process 2 -e ASCEND_RT_VISIBLE_DEVICES=0,1,2,3")
        .ok()
        .says("warning: your ASCEND_RT_VISIBLE_DEVICES");
    let own =
        "-e ASCEND_RT_VISIBLE_DEVICES=@ASCEND_DEVICE_ID@ -- printenv ASCEND_RT_VISIBLE_DEVICES";
    let ran = sandbox.run(&format!("launch --devices 2 {own}")).ok();
    assert_eq!(ran.sorted_lines(), ["[rank 0] 0", "[rank 1] 1"]);
}

#[test]
fn what_the_role_that_ends_the_job_leaves_at_work_is_waited_for_and_a_services_daemon_is_not() {
    let job = "grace = 1
        [role.service]\non = ['0:0']\ncommand = ['sh', 'service.sh']
        [role.driver]\non = ['0:1']\nends-job = true\ncommand = ['sh', 'driver.sh']";
    let sandbox = with_job(with_ssh(cluster()), job);
    let daemon = "(setsid sh -c 'while :; do echo >>beat; sleep 0.1; done' &); exec sleep 600";
    sandbox.write("service.sh", daemon);
    let copy = "(for n in $(seq $STEPS); do echo $n >>copy; sleep 0.1; done; touch copied) &";
    sandbox.write("driver.sh", copy);
    sandbox.run("launch --ssh -e STEPS=30").ok().says("waiting for");
    assert!(sandbox.path("copied").exists());

    let launcher = sandbox.start("launch --ssh -e STEPS=9999 --events events");
    sandbox.wait_for_event("events", "waiting");
    sandbox.run("stop").ok();
    sandbox.finish(launcher).exits(143);
    sandbox.wait_for_no_survivors();
}
