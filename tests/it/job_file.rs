//! `ranktable.toml`.

use serde_json::json;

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
