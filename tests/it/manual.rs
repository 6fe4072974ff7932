//! The manual, completions and man pages, checked against the binary.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Duration;

use crate::support::{Sandbox, output, repository};

const READMES: [&str; 2] = ["README.md", "README.zh-CN.md"];

fn read(page: &str) -> String {
    std::fs::read_to_string(repository(page)).unwrap()
}

/// Each fenced block of a page: its language and its text.
fn all_blocks(page: &str) -> Vec<(String, String)> {
    let text = read(page);
    let fenced = text.split("```").skip(1).step_by(2);
    let parts = fenced.filter_map(|block| block.split_once('\n'));
    parts.map(|(language, block)| (language.to_owned(), block.to_owned())).collect()
}

fn blocks(page: &str, language: &str) -> Vec<String> {
    let chosen = all_blocks(page).into_iter().filter(|(own, _)| own == language);
    chosen.map(|(_, block)| block).collect()
}

fn pages_in(folder: &str) -> Vec<PathBuf> {
    let paths = std::fs::read_dir(repository(folder)).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.is_file()).collect()
}

fn pages() -> Vec<PathBuf> {
    let others = READMES.into_iter().chain(["ARCHITECTURE.md", "CHANGELOG.md"]).map(repository);
    [pages_in("docs"), pages_in("docs/zh-CN"), others.collect()].concat()
}

/// The names by which links reach a page's headings, as GitHub makes them.
fn anchors(page: &Path) -> Vec<String> {
    let text = std::fs::read_to_string(page).unwrap();
    let prose: String = text.split("```").step_by(2).collect();
    let headings = prose.lines().filter(|line| line.starts_with('#'));
    let is_kept = |character: &char| character.is_alphanumeric() || " -_".contains(*character);
    let titles = headings.map(|line| line.chars().filter(is_kept).collect::<String>());
    titles.map(|title| title.trim().to_lowercase().replace(' ', "-")).collect()
}

/// The lines of a page's fenced blocks, without the comments, which a translation changes.
fn code_lines(page: &str) -> Vec<String> {
    let mut lines = Vec::new();
    for (_, block) in all_blocks(page) {
        for line in block.lines().filter(|line| !line.starts_with("# ")) {
            lines.push(line.split(" # ").next().unwrap().trim_end().to_owned());
        }
    }
    lines
}

/// The commands that a page has in its sentences and tables.
fn inline_commands(page: &str) -> BTreeSet<String> {
    let prose: String = read(page).split("```").step_by(2).collect();
    let spans = prose.split('`').skip(1).step_by(2).map(|span| span.replace('\n', " "));
    spans.filter(|span| span.starts_with("ranktable ")).collect()
}

fn without_digits(text: &str) -> String {
    text.replace(|character: char| character.is_ascii_digit(), "")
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
        let script = blocks(page.to_str().unwrap(), "sh").concat().replace("\\\n", "");
        for line in script.replace("$HOSTS", "node1").lines() {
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
fn links_lead_to_files_and_headings() {
    let mut broken = Vec::new();
    for page in pages() {
        let text = read(page.to_str().unwrap());
        let links = text.split("](").skip(1).map(|rest| rest.split(')').next().unwrap());
        for link in links.filter(|link| !link.contains("://")) {
            let (file, anchor) = link.split_once('#').unwrap_or((link, ""));
            let target = if file.is_empty() { page.clone() } else { page.with_file_name(file) };
            if !target.exists()
                || (!anchor.is_empty() && !anchors(&target).iter().any(|own| own == anchor))
            {
                broken.push(format!("{}: {link}", page.display()));
            }
        }
    }
    assert!(broken.is_empty(), "{broken:#?}");
}

#[test]
fn the_chinese_pages_have_the_commands_of_the_english_pages() {
    let mut twins = vec![READMES.map(str::to_owned)];
    for page in pages_in("docs/zh-CN") {
        let name = page.file_name().unwrap().to_str().unwrap();
        twins.push([format!("docs/{name}"), format!("docs/zh-CN/{name}")]);
    }
    assert_eq!(twins.len(), 5);
    for [english, chinese] in twins {
        assert_eq!(code_lines(&chinese), code_lines(&english), "{chinese}");
        assert_eq!(inline_commands(&chinese), inline_commands(&english), "{chinese}");
    }
}

#[test]
#[ignore = "needs jq, and PyTorch from .ci/install"]
fn the_walk_through_can_be_followed_with_no_npu_and_its_jobs_can_be_monitored() {
    let page = "docs/walk-through.md";
    let sandbox = Sandbox::new();
    let tools = std::env::var("TOOLS").unwrap();
    let mut script = format!("PATH={tools}/frameworks/bin:$PATH; exec 2>&1; set -o pipefail\n");
    script += "trap 'echo \"exit $? from ${BASH_COMMAND%% --*}\" >>failures' ERR\n";
    for (language, block) in all_blocks(page) {
        match language.as_str() {
            "python" => sandbox.write("train.py", block),
            // .ci/sources runs the installation.
            "sh" | "bash" if !block.starts_with("cargo install") => script += &block,
            _ => {}
        }
    }
    let ran = sandbox.slow_shell(&script, Duration::from_secs(600)).ok();
    let expected = ["doctor", "doctor", "doctor", "wait night", "diagnose night"]
        .map(|command| format!("exit 1 from ranktable {command}\n"));
    assert_eq!(sandbox.read("failures"), expected.concat(), "{}", ran.out);
    let failed_checks: Vec<_> = ran.out.lines().filter(|line| line.contains("FAILED")).collect();
    assert!(failed_checks.iter().all(|line| line.contains("device-present")), "{}", ran.out);
    for line in blocks(page, "text").concat().lines() {
        // Only the times differ between runs.
        let start = line.split(" in ").next().unwrap();
        assert!(ran.out.contains(start), "no {line:?} in:\n{}", ran.out);
        assert!(without_digits(&ran.out).contains(&without_digits(line)), "{line}");
    }
    assert!(sandbox.read("logs/first/train_0.log").contains("rank 0 of 2: step 4"));
    ran.says("no NPU").says("gloo").says("attempt 2 ended");

    sandbox.run("launch --devices 1 --job-id long --detach -- sleep 600").ok();
    let recipes = blocks("docs/operating.md", "sh").pop().unwrap();
    let watched = sandbox.shell(&format!("set -e -o pipefail\n{recipes}"));
    sandbox.run("stop long").ok();
    watched.ok().says("night\nranktable_restarts{job_id=\"long\"");
    sandbox.wait_for_no_survivors();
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
