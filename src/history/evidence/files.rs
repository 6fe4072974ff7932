//! Finds the logs among other files, and scans them. No file can hang the scan or fill the memory.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use walkdir::WalkDir;
use walkdir::os::unix::MetadataExt;

use super::content::{self, Content, EventFile, Expected, Unread};
use crate::check::{ValidateOptions, load};
use crate::diagnose::{LogScanner, plog_pid};
use crate::event::LogScan;
use crate::files::{is_stdio, reason};
use crate::format::Document;
use crate::remote::{Progress, ScannedLogs};
use crate::text::{list, shown};

const MOST_THREADS: usize = 8;
const TICK: Duration = Duration::from_millis(250);
/// Larger JSON is a trace or a dataset.
const LARGEST_TABLE: u64 = 32 << 20;
/// The extensions of code and documents, which only quote errors, and of large files without errors.
const NOT_LOGS: &str = "py pyc sh ipynb md rst html c cc cpp h rs js toml yaml yml csv tsv patch diff \
                        ckpt pt pth bin safetensors distcp npy npz pkl parquet arrow mindrecord om so o \
                        png jpg pdf whl";
/// A file with one of these in its name looks like a log.
const LOG_WORDS: [&str; 8] = ["log", ".out", ".err", "stdout", "stderr", ".txt", "rank", "worker"];
const UNREAD_SHOWN: usize = 8;

/// How much of a long log is read.
#[derive(Clone, Copy)]
pub(crate) enum Extent {
    Whole,
    /// This many bytes at the log's start, and as many at its end.
    Ends(u64),
}

pub(super) struct LogToScan {
    pub path: PathBuf,
    /// Whether the file was asked for, and not only found in a folder.
    pub is_named: bool,
    pub owner: Option<(usize, usize)>,
}

impl ScannedLogs {
    /// Scans these logs, and the logs in these folders. `-` is standard input.
    pub fn of_paths(paths: &[PathBuf], on_progress: &mut dyn FnMut(Progress)) -> Self {
        let mut scanned_logs = Self::default();
        let mut wanted = Vec::new();
        let mut seen = HashSet::new();
        for path in paths {
            if is_stdio(path) || !path.is_dir() {
                scanned_logs.classify(
                    LogToScan { path: path.clone(), is_named: true, owner: None },
                    &mut wanted,
                );
            } else {
                scanned_logs.walk(path, &mut seen, &mut wanted, on_progress);
            }
        }
        wanted.retain(|log| !is_of_earlier_attempt(&log.path) || log.is_named);
        scanned_logs.scan_all(&wanted, Extent::Whole, on_progress);
        scanned_logs
    }

    fn walk(
        &mut self,
        root: &Path,
        seen: &mut HashSet<(u64, u64)>,
        wanted: &mut Vec<LogToScan>,
        on_progress: &mut dyn FnMut(Progress),
    ) {
        let walk = WalkDir::new(root).follow_links(true).sort_by_file_name();
        for entry in walk.into_iter().filter_entry(|entry| should_visit(entry, seen)) {
            match entry {
                Ok(entry) if !entry.file_type().is_file() => {}
                Ok(entry) => {
                    let log = LogToScan { path: entry.into_path(), is_named: false, owner: None };
                    self.classify(log, wanted);
                }
                Err(error) => {
                    if let Some(cause) = error.io_error()
                        && cause.kind() == io::ErrorKind::PermissionDenied
                    {
                        self.faults.push(unreadable(error.path().unwrap_or(root), cause));
                    }
                }
            }
            if wanted.len() % 1024 == 1023 {
                on_progress(Progress { done: 0, total: wanted.len() });
            }
        }
    }

    /// Takes a file as a table, or else adds it to `wanted` if it may be a log or hold events.
    fn classify(&mut self, file: LogToScan, wanted: &mut Vec<LogToScan>) {
        let suffix = extension(&file.path);
        if suffix == "json" && self.take_table(&file.path) {
            return;
        }
        let is_other_file = NOT_LOGS.split(' ').any(|known| known == suffix)
            || file_name(&file.path).contains(".tfevents.");
        if file.is_named || !is_other_file {
            wanted.push(file);
        }
    }

    fn take_table(&mut self, path: &Path) -> bool {
        let Some(bytes) = read_small(path) else { return false };
        let table = load(&Document::parse(bytes), &ValidateOptions::default()).table;
        let Some(table) = table else { return false };
        *self.tables.entry(table.to_json()).or_default() += 1;
        true
    }

    /// Takes what `--events` wrote. The newest such file counts.
    fn take_events(&mut self, path: &Path, file: EventFile) {
        if file.is_damaged {
            self.faults.push(format!("skipped some damaged events in {}", label(path)));
        }
        if file.events.last().map(|event| event.at) > self.events.last().map(|event| event.at) {
            self.events = file.events;
        }
    }

    pub(super) fn scan_all(
        &mut self,
        wanted: &[LogToScan],
        extent: Extent,
        on_progress: &mut dyn FnMut(Progress),
    ) {
        let next = &AtomicUsize::new(0);
        let mut results = BTreeMap::new();
        // The supervisor reads the ends, and must stay a process of one thread.
        if matches!(extent, Extent::Whole) {
            let (sender, finished) = mpsc::channel();
            let threads =
                std::thread::available_parallelism().map_or(1, usize::from).min(MOST_THREADS);
            std::thread::scope(|scope| {
                for sender in std::iter::repeat_n(sender, threads) {
                    let _ = std::thread::Builder::new().spawn_scoped(scope, move || {
                        while let Some(result) = scan_next(wanted, next, extent) {
                            let _ = sender.send(result);
                        }
                    });
                }
                loop {
                    match finished.recv_timeout(TICK) {
                        Ok((position, result)) => drop(results.insert(position, result)),
                        Err(mpsc::RecvTimeoutError::Timeout) => {}
                        Err(mpsc::RecvTimeoutError::Disconnected) => break,
                    }
                    on_progress(Progress { done: results.len(), total: wanted.len() });
                }
            });
        }
        results.extend(std::iter::from_fn(|| scan_next(wanted, next, extent)));
        let mut unread = BTreeMap::<Unread, Vec<&Path>>::new();
        for (log, result) in wanted.iter().zip(results.into_values()) {
            match result {
                Ok((content, scan)) => {
                    if let Some(why) = self.take_content(log, content, scan) {
                        unread.entry(why).or_default().push(&log.path);
                    }
                }
                Err(error) if !log.is_named && error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => self.faults.push(unreadable(&log.path, &error)),
            }
        }
        for (why, paths) in unread {
            self.faults.push(why.message(&list(paths.into_iter().map(label), UNREAD_SHOWN)));
        }
    }

    /// Keeps what a file has given. Returns why it gave nothing, if the user should know that.
    fn take_content(&mut self, log: &LogToScan, content: Content, scan: LogScan) -> Option<Unread> {
        let scan = LogScan { owner: log.owner, ..scan };
        match content {
            Content::Text => {
                self.has_text = true;
                self.logs.push(scan);
            }
            Content::Events(file) => {
                if file.has_output {
                    self.logs.push(scan);
                }
                self.take_events(&log.path, file);
            }
            Content::Unread(Unread::Empty) if log.expected() == Expected::Log => {
                // An empty log still shows that its rank was started, and wrote no error.
                let is_usual = !log.is_named && plog_pid(&scan.path).is_some();
                self.logs.push(scan);
                return (!is_usual).then_some(Unread::Empty);
            }
            Content::Data | Content::Unread(Unread::Empty) => {}
            Content::Unread(why) => return Some(why),
        }
        None
    }
}

impl LogToScan {
    fn expected(&self) -> Expected {
        let name = file_name(&self.path);
        if self.is_named {
            Expected::Log
        } else if ["json", "jsonl"].contains(&extension(&self.path)) {
            Expected::Json
        } else if LOG_WORDS.iter().any(|word| name.contains(word)) {
            Expected::Log
        } else {
            Expected::Anything
        }
    }
}

/// Scans the first log that no thread has taken, and returns its position too.
fn scan_next(
    logs: &[LogToScan],
    next: &AtomicUsize,
    extent: Extent,
) -> Option<(usize, io::Result<(Content, LogScan)>)> {
    let position = next.fetch_add(1, Ordering::Relaxed);
    Some((position, scan(logs.get(position)?, extent)))
}

/// Skips what is hidden, installed packages, and what has been `seen` through another link.
fn should_visit(entry: &walkdir::DirEntry, seen: &mut HashSet<(u64, u64)>) -> bool {
    let is_hidden = entry.depth() > 0 && entry.file_name().as_encoded_bytes()[0] == b'.';
    let is_installed = entry.file_name() == "site-packages";
    let identity = entry.metadata().map(|metadata| (metadata.dev(), metadata.ino()));
    !is_hidden && !is_installed && identity.is_ok_and(|identity| seen.insert(identity))
}

fn unreadable(path: &Path, error: &io::Error) -> String {
    format!("cannot read {}: {}", shown(path), reason(error))
}

fn label(path: &Path) -> String {
    if is_stdio(path) { "standard input".to_owned() } else { shown(path).to_string() }
}

fn file_name(path: &Path) -> Cow<'_, str> {
    path.file_name().unwrap_or_default().to_string_lossy()
}

fn extension(path: &Path) -> &str {
    path.extension().and_then(|extension| extension.to_str()).unwrap_or_default()
}

/// Whether a log is from an earlier attempt, by the names that `launch`, `logs --collect` and
/// torchrun give.
fn is_of_earlier_attempt(path: &Path) -> bool {
    let suffix = extension(path);
    let is_ours = suffix.starts_with("attempt-") || (suffix.len() == 4 && suffix.ends_with('Z'));
    is_ours || path.ancestors().filter_map(next_attempt_folder).any(|next| next.is_dir())
}

fn next_attempt_folder(folder: &Path) -> Option<PathBuf> {
    let number: u32 = folder.file_name()?.to_str()?.strip_prefix("attempt_")?.parse().ok()?;
    Some(folder.with_file_name(format!("attempt_{}", number.checked_add(1)?)))
}

/// Opens a file without waiting. A FIFO that nobody writes to reads as empty.
fn open(path: &Path) -> io::Result<File> {
    let file =
        File::options().read(true).custom_flags(libc::O_NONBLOCK | libc::O_NOCTTY).open(path)?;
    rustix::fs::fcntl_setfl(&file, rustix::fs::OFlags::empty())?;
    Ok(file)
}

fn read_small(path: &Path) -> Option<Vec<u8>> {
    let file = open(path).ok()?;
    let metadata = file.metadata().ok()?;
    if !metadata.is_file() || metadata.len() > LARGEST_TABLE {
        return None;
    }
    let mut bytes = Vec::new();
    file.take(LARGEST_TABLE).read_to_end(&mut bytes).ok()?;
    Some(bytes)
}

fn scan(log: &LogToScan, extent: Extent) -> io::Result<(Content, LogScan)> {
    let mut scanner = LogScanner::new(log.path.to_string_lossy());
    if is_stdio(&log.path) {
        let content = content::read(io::stdin().lock(), Expected::Log, &mut scanner)?;
        return Ok((content, scanner.finish()));
    }
    let mut file = open(&log.path)?;
    let metadata = file.metadata()?;
    let length = match metadata.file_type() {
        // The file may grow faster than it is read.
        kind if kind.is_file() => metadata.len(),
        kind if kind.is_fifo() && log.owner.is_none() => u64::MAX,
        _ => return Err(io::Error::other("it is not a regular file")),
    };
    if log.owner.is_none() {
        let content = content::read(file.take(length), log.expected(), &mut scanner)?;
        return Ok((content, scanner.finish()));
    }
    // The record says that the file is a log, whatever bytes the rank has printed.
    let mut rest = length;
    if let Extent::Ends(bytes) = extent
        && length > 2 * bytes
    {
        content::feed((&file).take(bytes), &mut scanner)?;
        scanner.skip();
        file.seek(SeekFrom::Start(length - bytes))?;
        rest = bytes;
    }
    content::feed(file.take(rest), &mut scanner)?;
    Ok((Content::Text, scanner.finish()))
}
