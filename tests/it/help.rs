//! `-h`, `--help`, the man pages and the completions of every command.

use std::collections::BTreeSet;

use crate::support::{Sandbox, output, repository};

const MOST_LINES: usize = 45;
const MOST_COLUMNS: usize = 100;
/// The flags that `--help` does not list: those of the Python package, and those of the original
/// launchers that are ignored or refused.
const UNLISTED: &str = "--callers-events --print-events --nproc-per-node --use-env --rdzv-conf --monitor-interval \
    --start-method --event-log-handler --exit-barrier-timeout --signals-to-handle --logs-specs \
    --duplicate-stdout-filters --duplicate-stderr-filters --numa-binding --virtual-local-rank \
    --bind_numa --sim_level --sim_rank_id";

/// Each command of the overview, with its summary.
fn commands(sandbox: &Sandbox) -> Vec<(String, String)> {
    let overview = sandbox.run("-h").ok().out;
    let rows = overview.lines().filter_map(|line| line.strip_prefix("  ")?.split_once(' '));
    let commands: Vec<_> =
        rows.map(|(name, summary)| (name.to_owned(), summary.trim().to_owned())).collect();
    assert!(commands.len() >= 27, "{overview}");
    commands
}

fn section<'a>(help: &'a str, title: &str) -> Vec<&'a str> {
    let lines = help.lines().skip_while(|line| *line != title).skip(1);
    lines.take_while(|line| !line.is_empty()).collect()
}

/// The command lines of the examples. Each follows one line of comment.
fn examples(help: &str) -> Vec<&str> {
    let mut examples = Vec::new();
    for pair in section(help, "Examples:").chunks(2) {
        assert!(pair.len() == 2 && pair[0].starts_with("  # "), "{help}");
        assert!(pair.iter().all(|line| line.len() <= 80), "an example would wrap: {pair:?}");
        examples.push(pair[1].trim());
    }
    examples
}

/// The long flags that have an entry of their own.
fn listed_flags(help: &str) -> BTreeSet<&str> {
    let entries =
        help.lines().filter(|line| line.starts_with("  -") || line.starts_with("      --"));
    entries.filter_map(|line| line.split(' ').find(|word| word.starts_with("--"))).collect()
}

#[track_caller]
fn assert_fits(help: &str, most_lines: usize) {
    assert!(help.lines().count() <= most_lines, "{} lines:\n{help}", help.lines().count());
    for line in help.lines() {
        assert!(line.chars().count() <= MOST_COLUMNS, "too wide: {line}");
    }
}

#[test]
fn the_overview_fits_on_a_screen_and_shows_the_commands_by_task() {
    let sandbox = Sandbox::new();
    let overview = sandbox.run("-h").ok().says("docs/walk-through.md").out;
    assert_fits(&overview, MOST_LINES);
    assert!(section(&overview, "Run a job:")[0].starts_with("  launch "), "{overview}");
    assert_eq!(sandbox.run("").exits(2).err, overview);
    let long = sandbox.run("--help").ok().says("--host-root").says("Exit codes:").out;
    assert!(long.starts_with(&overview) && !long.contains("--lifeline"), "{long}");
    assert_fits(&long, usize::MAX);
    assert_eq!(sandbox.run("help").ok().out, long);
}

#[test]
fn each_short_help_fits_on_a_screen_and_says_where_the_rest_is() {
    let sandbox = Sandbox::new();
    let at_limit = Sandbox::new().set("COLUMNS", "100");
    for (command, summary) in commands(&sandbox) {
        let help = sandbox.run(&format!("{command} -h")).ok().out;
        assert_fits(&help, MOST_LINES);
        assert_eq!(at_limit.run(&format!("{command} -h")).ok().out, help);
        assert!(summary.len() > 10 && help.starts_with(&summary), "{help}");
        assert_eq!(examples(&help).len(), 2, "{help}");
        assert!(help.contains(&format!("`ranktable {command} --help`")), "{help}");
        let page = help.split_whitespace().last().unwrap();
        assert!(page.starts_with("docs/") && repository(page).is_file(), "{help}");
    }
}

#[test]
fn each_short_help_has_its_own_common_flags() {
    let sandbox = Sandbox::new();
    for (command, flag, count) in [
        ("launch", "--hosts", 10),
        ("torchrun", "--nproc-per-node", 10),
        ("torch.distributed.launch", "--use-env", 10),
        ("msrun", "--worker_num", 9),
        ("env", "--format", 7),
        ("exec", "--rank", 7),
    ] {
        let help = sandbox.run(&format!("{command} -h")).ok().out;
        let flags = listed_flags(&help);
        assert!(flags.contains(flag) && flags.len() == count, "{help}");
    }
}

#[test]
fn each_long_help_and_man_page_has_all_flags_and_the_exit_codes() {
    let sandbox = Sandbox::new();
    sandbox.run("man pages").ok();
    let commands = commands(&sandbox);
    assert_eq!(commands.len() + 1, sandbox.list("pages").len());
    let interface = std::fs::read_to_string(repository("fixtures/interface.txt")).unwrap();
    let of_launch = sandbox.run("launch --help").ok().out;
    assert_eq!(sandbox.run("help launch").ok().out, of_launch);
    for (command, summary) in commands {
        let help = sandbox.run(&format!("{command} --help")).ok().out;
        assert_fits(&help, usize::MAX);
        assert!(help.starts_with(&summary) && section(&help, "Exit codes:").len() >= 2, "{help}");
        let listed = listed_flags(&help);
        let released = interface.lines().filter_map(|line| line.strip_prefix(&command));
        for flag in released.filter(|rest| rest.starts_with(" --")).map(str::trim) {
            // `env` ignores the flags that matter only to a running job.
            let is_ignored = command == "env" && listed_flags(&of_launch).contains(flag);
            let is_unlisted = is_ignored || UNLISTED.split(' ').any(|own| own == flag);
            assert!(listed.contains(flag) || is_unlisted, "{command} {flag}");
        }
        let page = sandbox.read(&format!("pages/ranktable-{command}.1")).replace("\\-", "-");
        for text in listed.into_iter().chain(["Examples:", "Exit codes:"]) {
            assert!(page.contains(text), "the man page of {command} lacks {text}");
        }
        assert!(!page.contains('\x1b'), "{page}");
    }
    assert!(sandbox.read("pages/ranktable-launch.1").contains("Set GLOBAL_BATCH_SIZE"));
}

#[test]
fn env_lists_only_the_flags_that_change_its_result() {
    let sandbox = Sandbox::new();
    let help = sandbox.run("env --help").ok().out;
    let flags = listed_flags(&help);
    assert!(flags.contains("--max-restarts") && flags.contains("--devices"));
    assert!(!flags.contains("--grace") && !flags.contains("--ssh"));
    sandbox.run("env --devices 1 --grace 5").ok();
}

#[test]
fn every_example_is_a_valid_command_line() {
    // The host root is checked after all flags, and before a command does anything.
    let sandbox = Sandbox::new().set("RANKTABLE_HOST_ROOT", "missing-root");
    let names = commands(&sandbox).into_iter().map(|(name, _)| name);
    for command in names.chain([String::new()]) {
        let help = sandbox.run(&format!("{command} --help")).ok().out;
        for example in examples(&help) {
            let (_, rest) = example.split_once("ranktable ").unwrap();
            assert!(rest.starts_with(&command), "{example}");
            let words = shlex::split(rest.split([')', '>', '|', '&']).next().unwrap()).unwrap();
            sandbox.ran(example, output(sandbox.command("").args(words))).says("missing-root");
        }
    }
}

#[test]
fn the_examples_for_tables_run() {
    for command in ["validate", "show", "merge", "convert", "schema", "explain", "env"] {
        let sandbox = Sandbox::new();
        let servers = if command == "convert" { "--hosts 10.0.0.1-4" } else { "--servers 2" };
        sandbox.run(&format!("gen {servers}")).ok();
        sandbox.write("jobstart_hccl.json", sandbox.read("rank_table.json"));
        for node in [1, 2] {
            let flags = format!("--hosts 10.0.0.{node} --device-subnet 192.168.{node}.0/24");
            let table = sandbox.run(&format!("gen {flags} -o -")).ok().out;
            sandbox.write(&format!("node{node}.json"), &table);
            sandbox.write(&format!("tables/{node}.json"), &table);
        }
        if command == "merge" {
            std::fs::remove_file(sandbox.path("rank_table.json")).unwrap();
        }
        for example in examples(&sandbox.run(&format!("{command} --help")).ok().out) {
            let ran = sandbox.shell(example).ok();
            assert!(!ran.err.contains("error"), "{}", ran.transcript());
        }
    }
}

#[test]
fn the_completions_have_every_command_but_the_hidden_ones() {
    let sandbox = Sandbox::new();
    for shell in ["bash", "zsh", "fish"] {
        let script = sandbox.run(&format!("completions {shell}")).ok().out;
        for (command, _) in commands(&sandbox) {
            assert!(script.contains(&command), "{shell} lacks {command}");
        }
        assert!(script.contains("batch-per-device") && !script.contains("rank-check"));
    }
}

#[test]
fn a_help_flag_after_the_script_goes_to_the_script() {
    let sandbox = Sandbox::new();
    for launcher in ["launch --devices 1 --dry-run --", "torchrun --dry-run", "msrun --dry-run"] {
        sandbox.run(&format!("{launcher} train.py -h --help")).ok().says("train.py -h --help");
    }
}

#[test]
fn advice_to_validate_a_table_names_that_table() {
    let sandbox = Sandbox::with_example();
    let bad = sandbox.read("rank_table.json").replace("\"9\"", "9");
    for command in ["convert", "merge", "validate --chip A2"] {
        sandbox.write("my table.json", &bad);
        let ran = sandbox.run(&format!("{command} 'my table.json'"));
        let text = ran.out + &ran.err;
        let advice = text.split('`').find(|part| part.starts_with("ranktable validate")).unwrap();
        sandbox.shell(advice).ok();
        sandbox.run(&format!("{command} 'my table.json'")).ok();
    }
}
