//! A scratch folder in which to run the binary, cut off from this machine's devices and settings.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Output, Stdio};
use std::time::{Duration, Instant};

use serde_json::{Value, json};

pub const BINARY: &str = env!("CARGO_BIN_EXE_ranktable");

/// The deadline of every wait. It only keeps a broken test from hanging.
pub const PATIENCE: Duration = Duration::from_secs(90);

type Server<'a> = (&'a str, &'a [(u32, u32)]);

pub fn repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub fn case(name: &str) -> String {
    repository("fixtures/conformance/cases").join(name).to_str().unwrap().to_owned()
}

/// Other people's files, which are read in place.
pub fn shared(path: &str) -> PathBuf {
    let path = repository("../shared").join(path);
    assert!(path.exists(), "{} is needed for this test", path.display());
    path
}

pub fn rows(tsv: &Path) -> Vec<Vec<String>> {
    let text = fs::read_to_string(tsv).unwrap();
    text.lines().skip(1).map(|line| line.split('\t').map(str::to_owned).collect()).collect()
}

/// A 1.0 table from each server's id and its pairs of device id and rank.
pub fn table(servers: &[Server]) -> Value {
    let server = |(index, (id, devices)): (usize, &Server)| {
        let device = |(id, rank): &(u32, u32)| json!({"device_id": id.to_string(), "device_ip": format!("10.1.{index}.{}", id + 1), "rank_id": rank.to_string()});
        json!({"server_id": id, "device": devices.iter().map(device).collect::<Vec<_>>()})
    };
    let server_list: Vec<Value> = servers.iter().enumerate().map(server).collect();
    json!({"version": "1.0", "status": "completed", "server_count": servers.len().to_string(), "server_list": server_list})
}

#[track_caller]
pub fn eventually(what: &str, mut has_happened: impl FnMut() -> bool) {
    let deadline = Instant::now() + PATIENCE;
    while !has_happened() {
        assert!(Instant::now() < deadline, "still waiting for {what}");
        std::thread::sleep(Duration::from_millis(10));
    }
}

/// Waits for a child and the end of its pipes, and fails the test if that takes too long.
#[track_caller]
pub fn outlast(child: Child, patience: Duration) -> Output {
    let (sender, ended) = std::sync::mpsc::channel();
    std::thread::spawn(move || sender.send(child.wait_with_output().unwrap()));
    ended.recv_timeout(patience).expect("a process is still running, or its output still open")
}

#[track_caller]
pub fn output(command: &mut Command) -> Output {
    outlast(captured(command), PATIENCE)
}

fn captured(command: &mut Command) -> Child {
    command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap()
}

/// `nohup`, a script's `&` or the test runner may have left signals ignored or blocked.
fn default_signals() -> std::io::Result<()> {
    // SAFETY: the calls are async-signal-safe, and zeros are an empty set.
    unsafe {
        for number in 1..32 {
            libc::signal(number, libc::SIG_DFL);
        }
        libc::sigprocmask(libc::SIG_SETMASK, &std::mem::zeroed(), std::ptr::null_mut());
    }
    Ok(())
}

/// A negative pid names a group.
pub fn signal(pid: impl TryInto<i32, Error: std::fmt::Debug>, signal: i32) {
    // SAFETY: kill has no preconditions, and the callers pass processes that they started.
    assert_eq!(unsafe { libc::kill(pid.try_into().unwrap(), signal) }, 0);
}

pub struct Sandbox {
    /// Holds `work`, the current folder, beside the host root, the state folder and stand-in
    /// programs.
    root: PathBuf,
    _folder: tempfile::TempDir,
    variables: Vec<(String, String)>,
}

impl Sandbox {
    pub fn new() -> Self {
        let folder = tempfile::Builder::new().prefix("rt").tempdir().unwrap();
        let root = folder.path().canonicalize().unwrap();
        for name in ["work", "host/dev", "bin"] {
            fs::create_dir_all(root.join(name)).unwrap();
        }
        Self { root, _folder: folder, variables: Vec::new() }
    }

    /// With the example table of 2 servers of 8 devices.
    pub fn with_example() -> Self {
        let sandbox = Self::new();
        sandbox.run("gen --servers 2 --devices 8").ok();
        sandbox
    }

    pub fn with_table(table: &Value) -> Self {
        let sandbox = Self::new();
        sandbox.write("rank_table.json", format!("{table:#}"));
        sandbox
    }

    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    /// A machine with these devices, whose driver's tools are the stand-ins in `fixtures/tools`.
    pub fn with_npus(self, ids: impl IntoIterator<Item = u32>) -> Self {
        for name in ids.into_iter().map(|id| id.to_string()).chain(["_manager".to_owned()]) {
            self.write(&format!("../host/dev/davinci{name}"), "");
        }
        for tool in ["hccn_tool", "npu-smi"] {
            std::os::unix::fs::symlink(
                repository("fixtures/tools").join(tool),
                self.root.join("bin").join(tool),
            )
            .unwrap();
        }
        self
    }

    pub fn without_tool(self, tool: &str) -> Self {
        fs::remove_file(self.root.join("bin").join(tool)).unwrap();
        self
    }

    /// Has a stand-in run this shell text when it is called with these arguments.
    pub fn answer(&self, call: &str, script: &str) {
        self.write(&format!("../host/answers/{call}"), script);
    }

    /// Starts the binary in a process group of its own.
    pub fn start(&self, arguments: &str) -> Child {
        self.command(arguments)
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .process_group(0)
            .spawn()
            .unwrap()
    }

    pub fn finish(&self, child: Child) -> Ran {
        self.ran("(started earlier)", outlast(child, PATIENCE))
    }

    /// The command lines of the live processes that have this sandbox's environment.
    pub fn survivors(&self) -> Vec<String> {
        self.processes().into_iter().map(|(_, command)| command).collect()
    }

    /// The same, each with its pid.
    pub fn processes(&self) -> Vec<(i32, String)> {
        let mark = format!("XDG_STATE_HOME={}", self.root.join("state").display());
        let describe = |process: fs::DirEntry| {
            String::from_utf8_lossy(&fs::read(process.path().join("environ")).ok()?).find(&mark)?;
            let command = String::from_utf8_lossy(&fs::read(process.path().join("cmdline")).ok()?)
                .into_owned();
            Some((process.file_name().to_str()?.parse().ok()?, command))
        };
        fs::read_dir("/proc").unwrap().flatten().filter_map(describe).collect()
    }

    #[track_caller]
    pub fn wait_for(&self, name: &str) {
        eventually(name, || self.path(name).exists());
    }

    #[track_caller]
    pub fn wait_for_no_survivors(&self) {
        eventually("the end of all processes", || self.survivors().is_empty());
    }

    /// The pid in a file.
    pub fn pid_in(&self, name: &str) -> i32 {
        self.read(name).trim().parse().unwrap()
    }

    /// The lines of an event file.
    pub fn events(&self, name: &str) -> Vec<Value> {
        let text = fs::read_to_string(self.path(name)).unwrap_or_default();
        let whole_lines = text.split_inclusive('\n').filter(|line| line.ends_with('\n'));
        whole_lines.map(|line| serde_json::from_str(line).unwrap()).collect()
    }

    #[track_caller]
    pub fn wait_for_event(&self, name: &str, kind: &str) {
        eventually(kind, || self.events(name).iter().any(|event| event["kind"] == kind));
    }

    /// The last entry of `status`.
    pub fn last_job(&self) -> Value {
        let status = self.run("status --format json").ok().json();
        status["jobs"].as_array().unwrap().last().unwrap().clone()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.root.join("work").join(name)
    }

    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) {
        fs::create_dir_all(self.path(name).parent().unwrap()).unwrap();
        fs::write(self.path(name), content).unwrap();
    }

    pub fn chmod(&self, name: &str, mode: u32) {
        fs::set_permissions(self.path(name), fs::Permissions::from_mode(mode)).unwrap();
    }

    pub fn mode(&self, name: &str) -> u32 {
        fs::metadata(self.path(name)).unwrap().permissions().mode() & 0o777
    }

    pub fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap_or_else(|error| panic!("{name}: {error}"))
    }

    pub fn list(&self, folder: &str) -> Vec<String> {
        let entries = fs::read_dir(self.path(folder)).into_iter().flatten();
        let mut names: Vec<String> =
            entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect();
        names.sort();
        names
    }

    /// Any program, with `ranktable` and the stand-ins on its PATH.
    pub fn program(&self, program: impl AsRef<OsStr>) -> Command {
        let folders = [self.root.join("bin"), Path::new(BINARY).parent().unwrap().to_owned()];
        let inherited = std::env::var_os("PATH").unwrap();
        let mut command = Command::new(program);
        command.current_dir(self.path("")).stdin(Stdio::null()).env_clear();
        command.env(
            "PATH",
            std::env::join_paths(folders.into_iter().chain(std::env::split_paths(&inherited)))
                .unwrap(),
        );
        command.envs(
            ["HOME", "PYENV_ROOT"]
                .into_iter()
                .filter_map(|name| Some((name, std::env::var_os(name)?))),
        );
        command
            .env("XDG_STATE_HOME", self.root.join("state"))
            .env("RANKTABLE_HOST_ROOT", self.root.join("host"));
        command.envs(self.variables.iter().cloned());
        // SAFETY: the function makes only async-signal-safe calls.
        unsafe { command.pre_exec(default_signals) };
        command
    }

    /// The arguments are split as a shell would split them.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = self.program(BINARY);
        command.args(shlex::split(arguments).unwrap());
        command
    }

    pub fn run(&self, arguments: &str) -> Ran {
        self.ran(&format!("ranktable {arguments}"), output(&mut self.command(arguments)))
    }

    pub fn shell(&self, script: &str) -> Ran {
        self.slow_shell(script, PATIENCE)
    }

    pub fn slow_shell(&self, script: &str, patience: Duration) -> Ran {
        self.ran(script, outlast(captured(self.program("bash").args(["-c", script])), patience))
    }

    pub fn ran(&self, line: &str, output: Output) -> Ran {
        let work = self.root.join("work");
        let text = |bytes: &[u8]| {
            let text = String::from_utf8_lossy(bytes)
                .replace(work.to_str().unwrap(), "/sandbox")
                .replace(BINARY, "ranktable");
            text.replace(self.root.to_str().unwrap(), "/sandbox").replace(&case(""), "")
        };
        let status = output.status.code().unwrap_or(-1);
        Ran {
            line: text(line.as_bytes()),
            status,
            out: text(&output.stdout),
            err: text(&output.stderr),
        }
    }

    /// What a user would see of several commands, for a snapshot.
    pub fn transcript(&self, commands: &[&str]) -> String {
        commands
            .iter()
            .map(|arguments| self.run(arguments).transcript())
            .collect::<Vec<_>>()
            .join("\n")
    }
}

/// A test that fails halfway leaves none of the processes that it started.
impl Drop for Sandbox {
    fn drop(&mut self) {
        if std::thread::panicking() {
            for (pid, _) in self.processes() {
                // SAFETY: kill has no preconditions.
                unsafe { libc::kill(pid, libc::SIGKILL) };
            }
        }
    }
}

/// A finished command. The sandbox's own path reads `/sandbox` in its output.
#[derive(Debug)]
pub struct Ran {
    line: String,
    pub status: i32,
    pub out: String,
    pub err: String,
}

impl Ran {
    #[track_caller]
    pub fn exits(self, status: i32) -> Self {
        assert_eq!(self.status, status, "{}", self.transcript());
        self
    }

    #[track_caller]
    pub fn ok(self) -> Self {
        self.exits(0)
    }

    /// On either stream.
    #[track_caller]
    pub fn says(self, text: &str) -> Self {
        assert!(
            self.out.contains(text) || self.err.contains(text),
            "no {text:?} in:\n{}",
            self.transcript()
        );
        self
    }

    #[track_caller]
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.out)
            .unwrap_or_else(|error| panic!("{error} in:\n{}", self.transcript()))
    }

    pub fn sorted_lines(&self) -> Vec<&str> {
        let mut lines: Vec<&str> = self.out.lines().collect();
        lines.sort_unstable();
        lines
    }

    pub fn transcript(&self) -> String {
        format!("$ {}\n{}{}[exit {}]\n", self.line, self.out, self.err, self.status)
    }
}

/// A snapshot with pids and times made constant.
macro_rules! snapshot {
    ($($argument:expr),+) => {
        insta::with_settings!({
            filters => vec![(r"pid \d+", "pid PID"), (r"\d+\.\ds\b", "TIME"), (r"uid \d+", "uid UID")],
            omit_expression => true,
            prepend_module_to_snapshot => false,
            snapshot_path => format!("snapshots/{}", module_path!().rsplit("::").next().unwrap()),
        }, { insta::assert_snapshot!($($argument),+) })
    };
}
pub(crate) use snapshot;
