//! What people type does what they meant or gets a message, and their text stays text.

use crate::support::Sandbox;

#[test]
fn a_range_of_addresses_may_be_written_with_a_dash() {
    let sandbox = Sandbox::new();
    let table = |hosts: &str| sandbox.run(&format!("gen --hosts {hosts} -o -"));
    for hosts in ["10.0.0.1-10.0.0.4", "10.0.0.1-4", "me@10.0.0.1~4"] {
        assert_eq!(table(hosts).ok().out, table("10.0.0.[1-4]").out);
    }
    table("10.0.0.4-1").exits(2).says("node[01-16]");
    table("10.0.0.1-11.0.0.1").exits(2).says("limit");
    table("npu-01-npu-04").ok().says("'npu-[01-04]'");
    assert!(!table("rack1-4").ok().err.contains("warning"));
}

#[test]
fn a_tilde_that_no_shell_has_seen_is_the_home_folder() {
    let sandbox = Sandbox::new().set("HOME", "/home/me");
    sandbox.run("env --devices 1 --log-dir=~/a").ok().says("/home/me/a");
    sandbox.write("ranktable.toml", "log_dir = '~/b'");
    sandbox.run("env --devices 1").ok().says("/home/me/b");
}

#[test]
fn a_key_that_slipped_under_env_is_named() {
    let sandbox = Sandbox::new();
    for key in ["max_restarts = 3", "max-restarts = 3", "command = ['true']"] {
        sandbox.write("ranktable.toml", format!("devices = 1\n[env]\nTIMEOUT = 1\n{key}"));
        let ran = sandbox.run("env").says("ranktable.toml:4").says("under [env]");
        assert!(!ran.err.contains("TIMEOUT stands"));
    }
}

#[test]
fn a_huge_number_of_devices_is_refused_by_name() {
    for line in ["env --devices 1000000 --profile torch", "gen --servers 1 --device-ids 0-99999"] {
        Sandbox::new().run(line).exits(2).says("limit of 4096");
    }
}

#[test]
fn a_shell_that_reads_a_dotenv_file_runs_nothing() {
    let sandbox = Sandbox::new();
    let value = "it's $(touch ran) `touch ran` ${HOME}";
    let mut command = sandbox.command("env --devices 1 --format dotenv -o x.env -e");
    let output = crate::support::output(command.arg(format!("NOTE={value}")));
    sandbox.ran("env", output).ok().says("may read the value of NOTE differently");
    assert_eq!(sandbox.shell(". ./x.env; printf %s \"$NOTE\"").ok().out, value);
}

#[test]
fn sarif_has_no_placeholder_or_link_from_a_table() {
    let sandbox = Sandbox::with_example();
    sandbox
        .write("t.json", sandbox.read("rank_table.json").replace("198.18.0.1\"", "{0} [a](b)\""));
    let sarif = sandbox.run("validate t.json --format sarif").exits(1).json();
    let text = sarif["runs"][0]["results"][0]["message"]["text"].as_str().unwrap();
    assert!(text.contains("{{0}} [a] (b)"), "{text}");
}
