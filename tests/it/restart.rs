//! `ranktable restart`

use serde_json::json;

use crate::services::{
    MODEL, is_alive, launch, lose_coordinator, pid, starts, stop, wait_for_starts, wait_for_states,
    with_service, write_job,
};
use crate::support::{Sandbox, eventually, signal};

/// An instance is healthy while its last start was not with the word `bad`.
const CHECKED: &str = "max-restarts = 1
health = ['sh', '-c', 'sleep 0.3; ! tail -n 1 starts.@INSTANCE@ | grep bad']\n";

fn last_words(sandbox: &Sandbox) -> [String; 2] {
    [0, 1].map(|instance| starts(sandbox, instance).last().unwrap()[2].clone())
}

#[test]
fn one_instance_restarts_without_using_a_restart_and_also_when_it_has_stayed_down() {
    let sandbox = with_service(&format!("{MODEL}{CHECKED}"));
    launch(&sandbox, "");
    for _ in 0..2 {
        sandbox.run("restart j --role model.1").ok().says("model.1 is healthy");
    }
    signal(pid(&sandbox, 1), libc::SIGKILL);
    wait_for_starts(&sandbox, [1, 4]);
    signal(pid(&sandbox, 1), libc::SIGKILL);
    wait_for_states(&sandbox, ["healthy", "down"]);
    let result = sandbox.run("restart --role model.1 --format json").ok().json();
    assert_eq!(result["restarted"][0]["state"], "healthy");
    assert_eq!(starts(&sandbox, 1).last().unwrap()[1], "4");
    wait_for_starts(&sandbox, [1, 5]);
    stop(&sandbox);
}

#[test]
fn a_role_is_updated_one_instance_at_a_time_and_a_bad_update_stops_at_the_first() {
    let job = format!("{MODEL}{CHECKED}");
    let sandbox = with_service(&job);
    launch(&sandbox, "");
    wait_for_states(&sandbox, ["healthy"; 2]);
    write_job(&sandbox, &job.replace("first", "second"));
    sandbox.shell("cd /; ranktable restart j --role model").ok();
    assert_eq!(last_words(&sandbox), ["second"; 2]);
    let events = sandbox.events("events");
    let changes = events.iter().filter(|event| event["restarts"] == 1);
    let order: Vec<_> = changes.map(|event| json!([event["instance"], event["state"]])).collect();
    assert_eq!(order[..3], [json!([0, "starting"]), json!([0, "healthy"]), json!([1, "starting"])]);

    write_job(&sandbox, &job.replace("first", "bad"));
    sandbox.run("restart j --role model --timeout 2").exits(1).says("not restarted: model.1");
    // The instance that was not reached keeps its command, also under a new coordinator.
    lose_coordinator(&sandbox);
    sandbox.run("restart j --role model").exits(2).says("ranktable resume j");
    sandbox.run("resume j").ok();
    signal(pid(&sandbox, 1), libc::SIGKILL);
    wait_for_starts(&sandbox, [3, 3]);
    assert_eq!(last_words(&sandbox), ["bad", "second"]);
    stop(&sandbox);
}

#[test]
fn a_file_that_cannot_be_taken_up_is_refused_before_anything_stops() {
    let job = format!("{MODEL}{CHECKED}");
    let sandbox = with_service(&job);
    launch(&sandbox, "");
    let mistakes = [
        (job.replace("['0', '1']", "['1', '0']"), "role.model.on has changed"),
        (job.replace("'all'", "1"), "devices-per-process has changed"),
        (format!("{job}[role.more]\ncommand = ['true']"), "role.more has changed"),
        (format!("grase = 1\n{job}"), "did you mean grace?"),
        (format!("{job}= 1"), "ranktable.toml:"),
        (job.replace("first", "@NOPE@"), "@NOPE@ is not a placeholder"),
        (job.replace("'sh', 'serve.sh'", "'./missing'"), "command not found"),
    ];
    for (mistaken, message) in mistakes {
        write_job(&sandbox, &mistaken);
        sandbox.run("restart j --role model").exits(2).says(message);
    }
    sandbox.run("restart j --role model.2").exits(2).says("model.0");
    wait_for_starts(&sandbox, [1, 1]);
    assert!(is_alive(&sandbox, pid(&sandbox, 0)));
    stop(&sandbox);
}

#[test]
fn an_instance_on_two_servers_restarts_on_both() {
    let job = MODEL.replace("['0', '1']", "['0-1']").replace("@INSTANCE@", "@RANK_ID@");
    let sandbox = with_service(&job);
    launch(&sandbox, "");
    write_job(&sandbox, &job.replace("first", "second"));
    sandbox.run("restart j --role model").ok().says("model.0 is running");
    assert_eq!(last_words(&sandbox), ["second"; 2]);
    stop(&sandbox);
}

#[test]
fn on_one_machine_the_files_variables_are_taken_up_and_flags_still_win() {
    let role = "[role.a]\non = ['0:0', '0:1']\nhealth = ['test', '-s', 'seen.@INSTANCE@']
        command = ['sh', '-c', 'echo $A-$B-$C >seen.@INSTANCE@; exec sleep 600']";
    let sandbox = Sandbox::new();
    write_job(&sandbox, &format!("env = {{ A = 1, B = 1, C = 1 }}\n{role}"));
    sandbox.run("launch --devices 2 --detach --job-id j -e C=typed").ok();
    wait_for_states(&sandbox, ["healthy"; 2]);
    write_job(&sandbox, &format!("env = {{ A = 2, C = 2 }}\ntimeout = 9\n{role}"));
    sandbox.run("restart --role a.0").ok().says("timeout has changed");
    eventually("the new variables", || sandbox.read("seen.0") == "2--typed\n");
    assert_eq!(sandbox.read("seen.1"), "1-1-typed\n");

    // The role has no max-restarts, and yet a bad update does not end the job.
    write_job(&sandbox, &role.replace("exec sleep 600", "exit 3").replace("'-s'", "'-d'"));
    sandbox.run("restart --role a").exits(1).says("exited with code 3");
    wait_for_states(&sandbox, ["down", "healthy"]);
    stop(&sandbox);
}

/// The descriptors of all of the launcher's processes, and their own memory in KiB.
fn launcher_usage(sandbox: &Sandbox) -> (usize, usize) {
    let mut descriptors = 0;
    let mut memory = 0;
    for (pid, _) in sandbox.processes() {
        let status = std::fs::read_to_string(format!("/proc/{pid}/status")).unwrap_or_default();
        let line = status.lines().find(|line| line.starts_with("RssAnon:"));
        if let Some(line) = line
            && status.starts_with("Name:\tranktable")
        {
            memory += line.split_whitespace().nth(1).unwrap().parse::<usize>().unwrap();
            descriptors += std::fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count();
        }
    }
    (descriptors, memory)
}

#[test]
#[ignore = "takes minutes"]
fn ten_thousand_restarts_leave_the_launchers_memory_and_descriptors_where_they_were() {
    let job =
        "[role.model]\non = ['0:0', '0-1:1', '1:0']\ncommand = ['sleep', '600']\nhealth = ['true']";
    let sandbox = with_service(job);
    sandbox.run("launch --ssh --detach --job-id j").ok();
    let usage_after = |rounds: usize| {
        for _ in 0..rounds {
            sandbox.run("restart j --role model").ok();
        }
        wait_for_states(&sandbox, ["healthy"; 2]);
        launcher_usage(&sandbox)
    };
    let (descriptors, memory) = usage_after(334);
    let (later_descriptors, later_memory) = usage_after(3000);
    assert!(later_descriptors <= descriptors + 2, "{descriptors}, then {later_descriptors}");
    assert!(later_memory <= memory + 1024, "{memory} KiB, then {later_memory} KiB");
    stop(&sandbox);
}
