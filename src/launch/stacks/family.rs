//! A rank and all below it, and which of them tells where the rank is.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::Path;
use std::time::Duration;

use procfs_core::FromRead;
use procfs_core::process::{Io, Stat};

use super::python;
use crate::event::{Frame, Sample};

/// A Python that is in one of these only waits for a child.
const WRAPPERS: [&str; 3] =
    ["/subprocess.py", "torch/distributed/elastic/", "multiprocessing/popen_fork.py"];
const MOST_WORKERS: usize = 32;

/// Parents before their children.
#[derive(Clone)]
pub(in crate::launch) struct Family(pub Vec<u32>);

/// What a family has used since it began.
#[derive(Clone, Copy, Default)]
pub(in crate::launch) struct Usage {
    pub cpu: Duration,
    pub bytes: u64,
}

impl Family {
    pub fn usage(&self) -> Usage {
        let stats = self.0.iter().filter_map(|pid| stat(*pid));
        let ticks: u64 =
            stats.map(|stat| stat.utime + stat.stime + (stat.cutime + stat.cstime) as u64).sum();
        let counts = self.0.iter().filter_map(|pid| Io::from_file(format!("/proc/{pid}/io")).ok());
        Usage {
            cpu: Duration::from_millis(ticks * 1000 / rustix::param::clock_ticks_per_second()),
            bytes: counts.map(|io| io.rchar + io.wchar).sum(),
        }
    }

    /// What the kernel says. It never blocks.
    pub(super) fn glance(&self, sample: Sample) -> Sample {
        let frozen = self
            .0
            .iter()
            .find(|pid| stat(**pid).is_some_and(|stat| matches!(stat.state, 'T' | 't')));
        let pid = frozen.or(self.0.last()).copied().unwrap_or_default();
        with_state(pid, sample)
    }

    /// It may block for as long as the process does, or its disk.
    pub(super) fn read(&self, sample: Sample) -> Sample {
        let mut pythons = self.0.iter().copied().filter(|pid| is_python(*pid));
        let Some(mut pid) = pythons.next() else {
            return Sample {
                unread: Some("it is not a Python program".to_owned()),
                ..self.glance(sample)
            };
        };
        let mut frames = python::frames(pid);
        while frames
            .as_ref()
            .is_ok_and(|frames| WRAPPERS.iter().any(|part| frames[0].file.contains(part)))
            && let Some(child) = pythons.find(|pid| !is_tracker(*pid))
        {
            (pid, frames) = (child, python::frames(child));
        }
        if frames.as_ref().is_ok_and(|frames| is_in(frames, "torch/utils/data/dataloader.py")) {
            let workers = pythons.take(MOST_WORKERS).map(|pid| (pid, python::frames(pid)));
            let mut busy = workers.filter(|(_, frames)| {
                frames.as_ref().is_ok_and(|frames| is_in(frames, "data/_utils/fetch.py"))
            });
            (pid, frames) = busy.next().unwrap_or((pid, frames));
        }
        let sample = with_state(pid, sample);
        match frames {
            Ok(frames) => {
                Sample { source: source(pid, &frames[0]).unwrap_or_default(), frames, ..sample }
            }
            Err(why) => Sample { unread: Some(why), ..sample },
        }
    }
}

fn stat(pid: u32) -> Option<Stat> {
    Stat::from_file(format!("/proc/{pid}/stat")).ok()
}

fn is_in(frames: &[Frame], file: &str) -> bool {
    frames.iter().any(|frame| frame.file.ends_with(file))
}

/// The program of a process that cannot be read is not known, but its name is.
fn is_python(pid: u32) -> bool {
    let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
    let name = program.file_name().map(|name| name.to_string_lossy().into_owned());
    let is_named =
        name.or_else(|| Some(stat(pid)?.comm)).is_some_and(|name| name.starts_with("python"));
    is_named
        || fs::read_to_string(format!("/proc/{pid}/maps"))
            .is_ok_and(|maps| maps.contains("/libpython"))
}

fn is_tracker(pid: u32) -> bool {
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
    let Some(stat) = stat(pid) else { return Sample { state: "gone".to_owned(), ..sample } };
    let state = match stat.state {
        'R' => "running",
        'T' | 't' => "stopped",
        'D' => "stuck in the kernel",
        'Z' | 'X' => "gone",
        _ => "asleep",
    };
    let place = fs::read_to_string(format!("/proc/{pid}/wchan")).unwrap_or_default();
    let place = Some(place).filter(|place| place.len() > 1 && matches!(stat.state, 'S' | 'D'));
    let place = place.map_or(String::new(), |place| format!(" in {place}"));
    let is_frozen = matches!(stat.state, 'T' | 't' | 'D');
    Sample { state: format!("{} is {state}{place}", stat.comm), is_frozen, ..sample }
}

/// Any process is in that state for a moment, whenever it waits for a disk.
pub(super) fn stays_frozen(pid: u32) -> bool {
    (0..3).all(|_| {
        std::thread::sleep(Duration::from_millis(15));
        stat(pid).is_some_and(|stat| matches!(stat.state, 'T' | 't' | 'D'))
    })
}
