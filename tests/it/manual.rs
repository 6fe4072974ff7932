//! The manual, the help, completions and man pages, held to the binary.

use std::path::PathBuf;

use crate::support::{Sandbox, output, repository};

const READMES: [&str; 2] = ["README.md", "README.zh-CN.md"];

fn read(page: &str) -> String {
    std::fs::read_to_string(repository(page)).unwrap()
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let text = read(page);
    let fenced = text.split("```").skip(1).step_by(2);
    fenced
        .filter_map(|block| Some(block.strip_prefix(language)?.strip_prefix('\n')?.to_owned()))
        .collect()
}

fn pages() -> Vec<PathBuf> {
    let docs = std::fs::read_dir(repository("docs")).unwrap().map(|entry| entry.unwrap().path());
    docs.chain(READMES.into_iter().chain(["ARCHITECTURE.md"]).map(repository)).collect()
}

fn commands(sandbox: &Sandbox) -> Vec<String> {
    let help = sandbox.run("--help").ok().out;
    let listed = help.lines().take_while(|line| *line != "Options:");
    let names = listed.filter_map(|line| line.strip_prefix("  ")?.split_whitespace().next());
    names.map(str::to_owned).collect()
}

#[test]
fn the_commands_in_both_readmes_run() {
    for page in READMES {
        let scripts: Vec<_> =
            blocks(page, "sh").into_iter().filter(|script| script != "cargo test\n").collect();
        assert_eq!(scripts.len(), 2, "{page}");
        for script in scripts {
            let sandbox = Sandbox::new();
            sandbox.write("main.py", "");
            sandbox.write("../bin/python3", "#!/bin/sh\ncat \"$1\"");
            sandbox.chmod("../bin/python3", 0o755);
            let script = script.replace("cargo run --", "ranktable");
            sandbox.shell(&format!("set -e\n{script}")).ok().says("8 ranks succeeded");
        }
    }
}

#[test]
fn the_output_in_both_readmes_is_real() {
    for page in READMES {
        let (shown, sandbox) = (blocks(page, "console").concat(), Sandbox::new());
        std::os::unix::fs::symlink(repository("examples"), sandbox.path("examples")).unwrap();
        let typed = shown.lines().filter_map(|line| line.strip_prefix("$ "));
        let real: String = typed
            .map(|line| format!("$ {line}\n{}", sandbox.shell(&format!("{line} 2>&1")).out))
            .collect();
        assert_eq!(real, shown, "{page}");
    }
}

#[test]
fn every_command_in_the_manual_has_flags_that_exist() {
    let (sandbox, mut checked) = (Sandbox::new(), 0);
    for page in pages() {
        for line in blocks(page.to_str().unwrap(), "sh").concat().lines() {
            let words = shlex::split(line)
                .unwrap()
                .into_iter()
                .skip_while(|word| word != "ranktable")
                .skip(1);
            let is_ours = |word: &String| {
                !["--", ">", "&&", "|"].contains(&word.as_str()) && !word.ends_with(".py")
            };
            let words: Vec<_> = words.take_while(is_ours).collect();
            if !words.is_empty() {
                // Everything before --help is parsed, and nothing is run.
                sandbox.ran(line, output(sandbox.command("").args(words).arg("--help"))).ok();
                checked += 1;
            }
        }
    }
    assert!(checked > 40, "{checked}");
}

#[test]
fn the_sample_files_in_the_manual_work() {
    let sandbox = Sandbox::new();
    sandbox.write("devices.csv", &blocks("docs/tables.md", "csv")[0]);
    sandbox.write("ranktable.toml", &blocks("docs/launching.md", "toml")[0]);
    sandbox.write("site.json", &blocks("docs/ci.md", "json")[0]);
    sandbox.run("gen --inventory devices.csv").ok().says("2 ranks");
    sandbox.run("env").ok().says("--local-rank=1").says("HCCL_CONNECT_TIMEOUT=600");
    sandbox.run("validate --schema site.json").exits(1);
    sandbox.write("ranktable.toml", &blocks("docs/serving.md", "toml")[0]);
    sandbox.run("gen --servers 2 --force").ok();
    sandbox.run("env --server-index 0").ok().says("127.0.0.1:7101 127.0.0.2:7100");
}

#[test]
fn links_lead_to_files() {
    for page in pages() {
        let text = read(page.to_str().unwrap());
        let targets = text.split("](").skip(1).map(|rest| rest.split([')', '#']).next().unwrap());
        for target in targets.filter(|target| !target.contains("://")) {
            assert!(page.parent().unwrap().join(target).exists(), "{page:?}: {target}");
        }
    }
}

#[test]
fn every_command_has_an_example_a_man_page_and_completions() {
    let sandbox = Sandbox::new();
    sandbox.run("man pages").ok();
    let scripts =
        ["bash", "zsh", "fish"].map(|shell| sandbox.run(&format!("completions {shell}")).ok().out);
    let commands = commands(&sandbox);
    assert!(commands.len() >= 16, "{commands:?}");
    for command in commands {
        let help = sandbox.run(&format!("{command} --help")).ok().out;
        let summary = help.lines().next().unwrap();
        assert!(
            summary.len() > 10
                && sandbox
                    .run("--help")
                    .out
                    .replace([' ', '\n'], "")
                    .contains(&format!("{command}{}", summary.replace(' ', ""))),
            "{help}"
        );
        let examples = help.split_once("\nExample").unwrap().1.split("\n\n").next().unwrap();
        assert!(examples.contains(&format!("ranktable {command}")), "{command}");
        assert!(examples.lines().all(|line| line.len() <= 80), "an example would wrap: {examples}");
        assert!(
            sandbox.read(&format!("pages/ranktable-{command}.1")).contains("Example"),
            "{command}"
        );
        assert!(scripts.iter().all(|script| script.contains(&command)), "{command}");
    }
    assert!(scripts.iter().all(|script| !script.contains("rank-check")));
}

#[test]
#[ignore = "needs zsh, fish and man from .ci/install"]
fn real_shells_and_man_take_what_is_written_for_them() {
    let sandbox = Sandbox::new();
    let bash =
        "source <(ranktable completions bash); COMP_WORDS=(ranktable launch --prof); COMP_CWORD=2
                _ranktable ranktable --prof launch; echo $COMPREPLY";
    sandbox.shell(bash).ok().says("--profile");
    let fish = r#"HOME=$PWD fish -c 'ranktable completions fish | source; complete -C "ranktable launch --profile mi"'"#;
    sandbox.shell(fish).ok().says("mindspore-dynamic");
    let zsh = "zsh -fc 'autoload compinit; compinit -uD; source <(ranktable completions zsh); echo $_comps[ranktable]'";
    sandbox.shell(zsh).ok().says("_ranktable");
    sandbox
        .shell("ranktable man pages && man -l pages/ranktable-launch.1")
        .ok()
        .says("--server-index");
}

#[test]
fn the_help_has_every_command_and_puts_first_what_matters() {
    let sandbox = Sandbox::new();
    sandbox.run("man pages").ok();
    assert_eq!(commands(&sandbox).len() + 1, sandbox.list("pages").len());
    assert!(sandbox.run("launch --help").ok().out.split("\n\n").any(|group| {
        group.starts_with("Options:")
            && group.contains("--hosts")
            && group.matches("--").count() < 24
    }));
    let env = sandbox.run("env --help").ok().says("--max-restarts").out;
    assert!(!env.contains("--grace") && !env.contains("--ssh"));
    sandbox.run("env --devices 1 --grace 5").ok();
}
