//! `ranktable.toml`.

use serde_json::json;

use crate::ssh::with_ssh;
use crate::support::{Sandbox, snapshot};

const JOB: &str = r#"
# 训练任务
table = "tables/t.json"
server-index = 1
job_id = 10087
source = ["env.sh"]
log-dir = "out"
show = [8, 9]
grace = 2.5
wait-children = true
command = ["echo", "@RANK_ID@"]

[env]
MODEL = "7b"
STEPS = 100
"#;

fn project(job: impl AsRef<[u8]>) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("project/ranktable.toml", job);
    sandbox.write("project/env.sh", "export SOURCED=yes");
    sandbox.write("project/tables/t.json", sandbox.run("gen --servers 2 -o -").out);
    sandbox
}

#[test]
fn its_keys_are_flags_and_its_paths_count_from_the_file() {
    let sandbox = project(JOB);
    let ran = sandbox.run("launch --job project/ranktable.toml").ok();
    assert_eq!(ran.sorted_lines(), ["[rank 8] 8", "[rank 9] 9"]);
    assert_eq!(sandbox.read("project/out/train_15.log"), "15\n");
    let plan = sandbox
        .shell("cd project && ranktable env --format json")
        .ok()
        .says("using the job file ranktable.toml")
        .json();
    let env = &plan["processes"][0]["env"];
    assert_eq!([&env["JOB_ID"], &env["STEPS"], &env["SOURCED"]], ["10087", "100", "yes"]);
    assert_eq!(env["RANK_TABLE_FILE"], "/sandbox/project/tables/t.json");
}

/// The folder of each process in the plan of `sub/job.toml`.
fn folders(sandbox: &Sandbox, job: &str, flags: &str) -> Vec<String> {
    sandbox.write("sub/job.toml", format!("devices = 1\n{job}"));
    let plan = sandbox.run(&format!("env --job sub/job.toml --format json {flags}")).ok().json();
    let processes = plan["processes"].as_array().unwrap();
    processes.iter().map(|process| process["cwd"].as_str().unwrap().to_owned()).collect()
}

#[test]
fn the_first_file_that_the_command_names_decides_its_folder() {
    let sandbox = Sandbox::new();
    for file in
        ["sub/main.py", "sub/pkg/__main__.py", "sub/env", "sub/both.py", "both.py", "top.py"]
    {
        sandbox.write(file, "");
    }
    for (command, folder) in [
        ("'python3', '-u', 'main.py', 'top.py'", "/sandbox/sub"),
        ("'./main.py'", "/sandbox/sub"),
        ("'python3', '-m', 'main'", "/sandbox/sub"),
        ("'python3', '-m', 'pkg'", "/sandbox/sub"),
        ("'/bin/sh', '--rcfile=main.py'", "/sandbox/sub"),
        ("'python3', 'top.py', 'main.py'", "/sandbox"),
        ("'python3', '-m', 'top', 'main.py'", "/sandbox"),
        ("'python3', 'both.py'", "/sandbox"),
        ("'python3', 'sub/main.py'", "/sandbox"),
        ("'sh', '-c', 'cd sub && python3 main.py'", "/sandbox"),
        ("'env'", "/sandbox"),
    ] {
        for role in ["", "ends-job = true\n", "[role.a]\n"] {
            let job = format!("{role}command = [{command}]");
            assert_eq!(folders(&sandbox, &job, ""), [folder], "{job}");
        }
    }
    for role in ["", "ends-job = true\n", "[role.a]\n"] {
        let job = format!("{role}command = ['python3', 'main.py']");
        assert_eq!(folders(&sandbox, &job, "--chdir out"), ["/sandbox/out"]);
        assert_eq!(folders(&sandbox, &format!("chdir = 'in'\n{job}"), ""), ["/sandbox/sub/in"]);
        assert_eq!(folders(&sandbox, &format!("{job}\nchdir = 'in'"), ""), ["/sandbox/sub/in"]);
    }
    assert_eq!(folders(&sandbox, "command = ['./main.py']", "-- python3 main.py"), ["/sandbox"]);
    let roles = "devices-per-process = 0\n[role.a]\ncommand = ['./top.py']\n\
                 [role.b]\ncommand = ['sleep', '9']\nhealth = ['./main.py']";
    assert_eq!(folders(&sandbox, roles, ""), ["/sandbox", "/sandbox/sub"]);
}

/// A child writes the script, since a file that this process has open for writing cannot be run.
fn write_script(sandbox: &Sandbox, name: &str, body: &str) {
    sandbox.write("script.txt", format!("#!/bin/sh\n{body}\n"));
    sandbox.shell(&format!("install -m 755 script.txt '{name}'")).ok();
}

#[test]
fn a_job_finds_all_of_its_files_from_another_folder() {
    let sandbox = Sandbox::new();
    let job = "devices = 1\njob-id = 'j'\ncommand = ['./run.sh']\nsource = 'env.sh 7b'\n\
               notify = './notify.sh team'\nevents = 'events.jsonl'";
    sandbox.write("my job/job.toml", job);
    sandbox.write("my job/env.sh", "export MODEL=$1");
    write_script(&sandbox, "my job/run.sh", "echo $MODEL in $PWD");
    write_script(&sandbox, "my job/notify.sh", "echo $1 >notified");
    let printed = "7b in /sandbox/my job\n";
    assert_eq!(sandbox.shell("ranktable exec --rank 0 --job my*/job.toml").ok().out, printed);
    let plan = sandbox.shell("ranktable launch --dry-run --job my*/job.toml").ok().out;
    assert!(plan.contains("  in /sandbox/my job\n"), "{plan}");
    let ran = sandbox.shell("ranktable launch --job my*/job.toml").ok();
    assert_eq!(ran.out, format!("[rank 0] {printed}"));
    assert_eq!(sandbox.list("logs"), ["j"]);
    assert_eq!(sandbox.read("notified"), "team\n");
    assert!(!sandbox.events("my job/events.jsonl").is_empty());

    write_script(&sandbox, "notify.sh", "echo from the current folder >notified");
    sandbox.shell("ranktable launch --job my*/job.toml").ok();
    assert_eq!(sandbox.read("notified"), "from the current folder\n");
}

#[test]
fn other_servers_run_in_the_files_folder_and_their_scripts_are_compared() {
    let sandbox = with_ssh(Sandbox::new());
    let job = "devices = 1\nprofile = 'torch'\nhostfile = 'hosts'\nssh-command = './my-ssh'\n\
               command = ['sh', 'train.sh']";
    sandbox.write("sub/job.toml", job);
    sandbox.write("sub/hosts", "10.0.0.1\n10.0.0.2\n");
    write_script(&sandbox, "sub/my-ssh", r#"exec ssh "$@""#);
    // The link leads through a descriptor, so each host has its own copy.
    sandbox.shell("ln -s /proc/self/fd/7/train.sh sub/train.sh").ok();
    for host in 0..=2 {
        sandbox.write(&format!("../disk.{host}/train.sh"), "pwd");
        sandbox.write(&format!("../10.0.0.{host}.sh"), format!("exec 7<../disk.{host}"));
    }
    let launch = || sandbox.shell("ranktable launch --job sub/job.toml 7<../disk.0");
    assert_eq!(launch().ok().sorted_lines(), ["[rank 0] /sandbox/sub", "[rank 1] /sandbox/sub"]);
    sandbox.write("../disk.2/train.sh", "true");
    launch().exits(125).says("/sandbox/sub/train.sh").says("[same-files]");
    sandbox.shell("mkdir ../work2; cp -a sub ../work2").ok();
    let outside = sandbox.shell("ranktable launch --job ../work2/sub/job.toml 7<../disk.0");
    outside.exits(125).says("[same-files]");
}

#[test]
fn a_restarted_instance_and_its_checks_stay_in_the_folder_of_the_launch() {
    let sandbox = Sandbox::new();
    let job = |name: &str| {
        let role = "[role.a]\nwait-for = ['./check.sh']\nhealth = ['./check.sh']";
        format!("devices = 1\njob-id = 'j'\n{role}\ncommand = ['./serve.sh', '{name}']")
    };
    sandbox.write("sub/job.toml", job("first"));
    write_script(&sandbox, "sub/serve.sh", "echo up >$1; exec sleep 60");
    write_script(&sandbox, "sub/check.sh", "true");
    sandbox.run("launch --job sub/job.toml --detach").ok();
    sandbox.wait_for("sub/first");
    sandbox.write("sub/job.toml", job("second"));
    sandbox.shell("cd sub && ranktable restart j --role a").ok();
    sandbox.wait_for("sub/second");
    sandbox.run("stop j").ok();
}

#[test]
fn flags_win() {
    let sandbox = project(JOB);
    let plan = |flags: &str| {
        sandbox.run(&format!("env --job project/ranktable.toml --format json {flags}")).ok().json()
    };
    let first = &plan("--server-id 127.0.0.1 -e MODEL=70b --log-dir here -- true")["processes"][0];
    assert_eq!(
        [&first["rank"], &first["argv"], &first["log"]],
        [&json!(0), &json!(["true"]), &json!("/sandbox/here/train_0.log")]
    );
    assert_eq!([&first["env"]["MODEL"], &first["env"]["STEPS"]], ["70b", "100"]);
    assert_eq!(plan("--rank 3")["server_index"], 0);
}

#[test]
fn it_reads_the_same_however_it_was_saved() {
    let plan =
        |job: Vec<u8>| project(job).run("env --job project/ranktable.toml --format json").ok().out;
    let windows = format!("\u{feff}{}", JOB.replace('\n', "\r\n"));
    let utf16 = windows.encode_utf16().flat_map(u16::to_le_bytes).collect();
    for job in [windows.into_bytes(), utf16, encoding_rs::GBK.encode(JOB).0.into_owned()] {
        assert_eq!(plan(job), plan(JOB.into()));
    }
}

#[test]
fn a_key_or_value_that_is_not_utf8_is_refused_with_its_line() {
    let jobs: [(&[u8], u32); 6] = [
        (b"# \xa4\xa4\ncommand = [\n  'echo', # \xa4\xa4\n  'out/\xa4\xa4\xa4\xe5',\n]", 4),
        (b"devices = 1\nlog-dir = 'Gr\xf6\xdfe'", 2),
        (b"[role.a.env]\nA = 1\n'\xf6' = 1", 3),
        (b"devices = 1\n\xf6 = 1", 2),
        // In Big5, the second byte of this character is a backslash.
        (b"log-dir = \"\xb3\x5c\"", 1),
        (b"a\0 \0=\0 \x001\0", 1),
    ];
    for (job, line) in jobs {
        let sandbox = Sandbox::new();
        sandbox.write("ranktable.toml", job);
        let refused = sandbox.run("launch").exits(125).says("not UTF-8; save it as UTF-8");
        refused.says(&format!("ranktable.toml:{line}:"));
    }
}

#[test]
fn a_role_overrides_each_setting_of_a_process() {
    let settings = "profile = 'torch'\ndevices-per-process = 2\nchdir = 'in'\nlog-dir = 'out'\n\
                    log-name = 'own.log'\nmaster-addr = '127.0.0.9'\nmaster-port = 1234\n\
                    physical-ids = true\nbind-cpus = true\nbatch-per-device = 2\n\
                    samples-per-epoch = 8\nwork-path = 'w'\ncache-path = 'c'\ndump-graph = 'g'";
    let sandbox = Sandbox::new();
    sandbox.write("job.toml", format!("command = ['true']\n{settings}"));
    sandbox.write("role.toml", format!("command = ['true']\n[role.a]\n{settings}"));
    let [mut of_job, mut of_role] = ["job", "role"].map(|name| {
        let line = format!("env --job {name}.toml --devices 2 --job-id j --format json");
        sandbox.run(&line).ok().json()["processes"][0].take()
    });
    assert_eq!(of_job["env"]["DUMP_GRAPH_PATH"].take(), "/sandbox/g/j/rank_0");
    assert_eq!(of_role["env"]["DUMP_GRAPH_PATH"].take(), "/sandbox/g/j/a.0.0");
    for key in ["env", "cwd", "log", "cpus", "physical_device_ids"] {
        assert_eq!(of_role[key], of_job[key], "{key}");
    }
    sandbox.write("role.toml", "[role.a]\ncommand = ['true']\nmaster_port = 0");
    sandbox.run("env --job role.toml").exits(2).says("role.toml:3: master-port: invalid value '0'");
}

#[test]
fn a_fault_is_named_with_its_line() {
    let jobs = [
        "\nlogdir = 'x'",
        "command = 'python3 main.py'",
        "job-id = 'a/b'",
        "detach = 'yes'",
        "table = “t.json”",
        "env = ['A=1']",
    ];
    let transcripts =
        jobs.map(|job| project(job).run("launch --job project/ranktable.toml").exits(125).err);
    snapshot!(transcripts.concat());
}
