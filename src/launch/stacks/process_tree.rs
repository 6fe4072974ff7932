//! A rank and its descendants, and which of these processes shows where the rank is.

use std::collections::HashMap;
use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::{Duration, Instant};

use procfs_core::FromRead;
use procfs_core::process::Io;

use super::python;
use crate::event::{Frame, Sample};
use crate::sys::children::{cpu_time, stat_of};

/// A Python whose innermost frame is in one of these files only waits for a child.
const WRAPPER_FILES: [&str; 3] =
    ["/subprocess.py", "torch/distributed/elastic/", "multiprocessing/popen_fork.py"];
const MOST_WORKERS: usize = 32;
/// An idle rank uses less than one part in `IDLE_SHARE` of a core, and `IDLE_BYTES` a second.
const IDLE_SHARE: u32 = 50;
const IDLE_BYTES: f64 = 32e3;

/// A rank and its descendants, parents before their children.
#[derive(Clone, Default)]
pub(in crate::launch) struct ProcessTree(Vec<Node>);

#[derive(Clone, Copy)]
struct Node {
    pid: u32,
    parent: u32,
}

/// What each process had used at one instant.
pub(in crate::launch) struct Measurement {
    at: Instant,
    by_pid: HashMap<u32, Usage>,
}

/// The CPU time and the I/O of a process since it began.
#[derive(Clone, Copy, Default)]
struct Usage {
    cpu: Duration,
    bytes: u64,
}

impl Measurement {
    pub fn of(trees: &[ProcessTree]) -> Self {
        let pids = trees.iter().flat_map(ProcessTree::pids);
        Self { at: Instant::now(), by_pid: pids.map(|pid| (pid, usage(pid))).collect() }
    }

    /// Whether the tree has used CPU or disk between `earlier` and this measurement.
    pub(super) fn shows_work(&self, earlier: &Self, tree: &ProcessTree) -> bool {
        let mut used = Usage::default();
        for pid in tree.pids() {
            let before = earlier.by_pid.get(&pid).copied().unwrap_or_default();
            let now = self.by_pid.get(&pid).copied().unwrap_or_default();
            used.cpu += now.cpu.saturating_sub(before.cpu);
            used.bytes += now.bytes.saturating_sub(before.bytes);
        }
        let window = self.at - earlier.at;
        used.cpu * IDLE_SHARE > window || used.bytes as f64 > IDLE_BYTES * window.as_secs_f64()
    }
}

fn usage(pid: u32) -> Usage {
    Usage {
        cpu: stat_of(pid).as_ref().map(cpu_time).unwrap_or_default(),
        bytes: Io::from_file(format!("/proc/{pid}/io")).map_or(0, |io| io.rchar + io.wchar),
    }
}

impl ProcessTree {
    /// The tree below `root`. `processes` gives pids and their parents, parents first.
    pub fn new(root: u32, processes: impl Iterator<Item = (u32, u32)>) -> Self {
        let mut nodes = vec![Node { pid: root, parent: 0 }];
        for (pid, parent) in processes {
            if nodes.iter().any(|node| node.pid == parent) {
                nodes.push(Node { pid, parent });
            }
        }
        Self(nodes)
    }

    pub(super) fn subtree(&self, root: u32) -> Self {
        Self::new(root, self.pids_and_parents())
    }

    pub(super) fn pids(&self) -> impl Iterator<Item = u32> {
        self.0.iter().map(|node| node.pid)
    }

    pub(super) fn pids_and_parents(&self) -> impl Iterator<Item = (u32, u32)> {
        self.0.iter().map(|node| (node.pid, node.parent))
    }

    /// Fills in the kernel's view of the process. This call never blocks.
    pub(super) fn kernel_sample(&self, sample: Sample) -> Sample {
        let frozen = self
            .pids()
            .find(|pid| stat_of(*pid).is_some_and(|stat| matches!(stat.state, 'T' | 't')));
        let pid = frozen.or(self.pids().last()).unwrap_or_default();
        with_state(pid, sample)
    }

    /// Reads the Python frames too. This call may block for as long as the process or its disk
    /// does.
    pub(super) fn read(&self, sample: Sample) -> Sample {
        let mut pythons = self.pids().filter(|pid| is_python(*pid));
        let Some(mut pid) = pythons.next() else {
            return Sample {
                unread: Some("the process is not a Python program".to_owned()),
                ..self.kernel_sample(sample)
            };
        };
        let mut frames = python::frames(pid);
        while frames
            .as_ref()
            .is_ok_and(|frames| WRAPPER_FILES.iter().any(|part| frames[0].file.contains(part)))
            && let Some(child) = pythons.find(|pid| !is_tracker(*pid))
        {
            pid = child;
            frames = python::frames(child);
        }
        if frames.as_ref().is_ok_and(|frames| is_in(frames, "torch/utils/data/dataloader.py")) {
            for worker in pythons.take(MOST_WORKERS) {
                if let Ok(worker_frames) = python::frames(worker)
                    && is_in(&worker_frames, "data/_utils/fetch.py")
                {
                    pid = worker;
                    frames = Ok(worker_frames);
                    break;
                }
            }
        }
        let sample = with_state(pid, sample);
        #[cfg(feature = "stacks")]
        let sample = Sample { blocked_in: super::native::blocked_in(pid), ..sample };
        match frames {
            Ok(frames) => {
                Sample { source: source(pid, &frames[0]).unwrap_or_default(), frames, ..sample }
            }
            Err(why) => Sample { unread: Some(why), ..sample },
        }
    }
}

fn is_in(frames: &[Frame], file: &str) -> bool {
    frames.iter().any(|frame| frame.file.ends_with(file))
}

/// Whether a process runs Python. If its program cannot be read, its name decides.
fn is_python(pid: u32) -> bool {
    let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let name = program.file_name().map(|name| name.to_string_lossy().into_owned());
    let is_named =
        name.or_else(|| Some(stat_of(pid)?.comm)).is_some_and(|name| name.starts_with("python"));
    is_named
        || fs::read_to_string(format!("/proc/{pid}/maps"))
            .is_ok_and(|maps| maps.contains("/libpython"))
}

pub(super) fn is_tracker(pid: u32) -> bool {
    let words = fs::read(format!("/proc/{pid}/cmdline")).unwrap_or_default();
    String::from_utf8_lossy(&words).contains("resource_tracker")
}

fn source(pid: u32, frame: &Frame) -> Option<String> {
    let path = Path::new(&format!("/proc/{pid}/cwd")).join(&frame.file);
    let file = fs::File::open(Some(path).filter(|path| path.is_file())?).ok()?;
    let line = BufReader::new(file).lines().nth(frame.line.checked_sub(1)? as usize)?.ok()?;
    Some(line.trim().chars().take(200).collect())
}

fn with_state(pid: u32, mut sample: Sample) -> Sample {
    sample.who.pid = Some(pid);
    let Some(stat) = stat_of(pid) else { return Sample { state: "gone".to_owned(), ..sample } };
    let state = match stat.state {
        'R' => "running",
        'T' | 't' => "stopped",
        'D' => "stuck in the kernel",
        'Z' | 'X' => "gone",
        _ => "asleep",
    };
    let place = fs::read_to_string(format!("/proc/{pid}/wchan")).unwrap_or_default();
    let has_place = place.len() > 1 && matches!(stat.state, 'S' | 'D');
    let place = if has_place { format!(" in {place}") } else { String::new() };
    let is_frozen = matches!(stat.state, 'T' | 't' | 'D');
    Sample { state: format!("{} is {state}{place}", stat.comm), is_frozen, ..sample }
}

/// Whether a process is still frozen a little later. Any process looks frozen for a moment when it
/// waits for a disk.
pub(super) fn stays_frozen(pid: u32) -> bool {
    for _ in 0..3 {
        std::thread::sleep(Duration::from_millis(15));
        if !stat_of(pid).is_some_and(|stat| matches!(stat.state, 'T' | 't' | 'D')) {
            return false;
        }
    }
    true
}
