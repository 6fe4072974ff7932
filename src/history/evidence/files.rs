//! Finds the logs among other files, and scans them. No file can hang the scan or fill the memory.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{FileTypeExt, OpenOptionsExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::mpsc;
use std::time::Duration;

use encoding_rs_io::DecodeReaderBytesBuilder;
use walkdir::WalkDir;
use walkdir::os::unix::MetadataExt;

use crate::check::{ValidateOptions, load};
use crate::diagnose::LogScanner;
use crate::event::{JobEvent, LogScan};
use crate::files::{is_stdio, reason};
use crate::format::Document;
use crate::remote::{Progress, ScannedLogs};
use crate::text::{count, shown};

const BUFFER: usize = 128 << 10;
const MOST_THREADS: usize = 8;
const TICK: Duration = Duration::from_millis(250);
/// Larger JSON is a trace or a dataset.
const LARGEST_TABLE: u64 = 32 << 20;
/// The extensions of code and documents, which only quote errors, and of large files without errors.
const NOT_LOGS: &str = "py pyc sh ipynb md rst html c cc cpp h rs js toml yaml yml csv tsv patch diff \
                        ckpt pt pth bin safetensors distcp npy npz pkl parquet arrow mindrecord om so";
const PACKED: [&str; 6] = ["gz", "tgz", "zip", "xz", "zst", "tar"];

/// How much of a long log is read.
#[derive(Clone, Copy)]
pub(crate) enum Extent {
    Whole,
    /// This many bytes at the log's start, and as many at its end.
    Ends(u64),
}

pub(super) struct LogToScan {
    pub path: PathBuf,
    /// Whether the file was asked for. A file that was only found in a folder is skipped unless it is
    /// text.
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
        let mut packed = 0;
        for entry in walk.into_iter().filter_entry(|entry| should_visit(entry, seen)) {
            match entry {
                Ok(entry) if !entry.file_type().is_file() => {}
                Ok(entry) if PACKED.contains(&extension(entry.path())) => packed += 1,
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
        if packed > 0 {
            let files = count(packed, "packed file");
            self.faults
                .push(format!("{files} in {} not read; unpack any that hold logs", shown(root)));
        }
    }

    /// Takes a file as a table or as events, or else adds it to `wanted` if it may be a log.
    fn classify(&mut self, file: LogToScan, wanted: &mut Vec<LogToScan>) {
        let LogToScan { ref path, is_named, .. } = file;
        let is_taken = match extension(path) {
            "json" => self.take_table(path) || !is_named,
            "jsonl" => self.take_events(path) || !is_named,
            packed if PACKED.contains(&packed) => {
                self.faults.push(format!("{} is packed; unpack it", shown(path)));
                true
            }
            other => !is_named && NOT_LOGS.split(' ').any(|known| known == other),
        };
        if !is_taken {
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

    /// Reads a file that `--events` wrote, and returns whether it is one. The newest such file counts.
    fn take_events(&mut self, path: &Path) -> bool {
        let bytes = read_small(path).unwrap_or_default();
        let lines = bytes.split(|byte| *byte == b'\n');
        let events: Vec<JobEvent> =
            lines.map_while(|line| serde_json::from_slice(line).ok()).collect();
        let is_newer =
            events.last().map(|event| event.at) > self.events.last().map(|event| event.at);
        let has_any = !events.is_empty();
        if is_newer {
            self.events = events;
        }
        has_any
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
        for (log, result) in wanted.iter().zip(results.into_values()) {
            match result {
                Ok(Some(scan)) => self.logs.push(LogScan { owner: log.owner, ..scan }),
                Ok(None) => {}
                Err(error) if !log.is_named && error.kind() == io::ErrorKind::NotFound => {}
                Err(error) => self.faults.push(unreadable(&log.path, &error)),
            }
        }
    }
}

/// Scans the first log that no thread has taken, and returns its position too.
fn scan_next(
    logs: &[LogToScan],
    next: &AtomicUsize,
    extent: Extent,
) -> Option<(usize, io::Result<Option<LogScan>>)> {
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

/// Scans a file, or returns `None` if the file is not a log.
fn scan(log: &LogToScan, extent: Extent) -> io::Result<Option<LogScan>> {
    if is_stdio(&log.path) {
        let mut scanner = LogScanner::new("-");
        feed(io::stdin().lock(), &mut scanner, true)?;
        return Ok(Some(scanner.finish()));
    }
    let mut file = open(&log.path)?;
    let metadata = file.metadata()?;
    let length = match metadata.file_type() {
        // The file may grow faster than it is read.
        kind if kind.is_file() => metadata.len(),
        kind if kind.is_fifo() && log.owner.is_none() => u64::MAX,
        _ => return Err(io::Error::other("it is not a file")),
    };
    let name = log.path.to_string_lossy();
    let file_name = name.rsplit('/').next().unwrap_or_default();
    let is_log =
        log.is_named || ["log", ".out", ".err"].iter().any(|word| file_name.contains(word));
    let mut scanner = LogScanner::new(&*name);
    let mut rest = length;
    if let Extent::Ends(bytes) = extent
        && length > 2 * bytes
    {
        feed((&file).take(bytes), &mut scanner, true)?;
        scanner.skip();
        file.seek(SeekFrom::Start(length - bytes))?;
        rest = bytes;
    }
    Ok(feed(file.take(rest), &mut scanner, is_log)?.then(|| scanner.finish()))
}

/// Feeds the scanner, and returns whether the source is text. A log may have zeros in it, as after a crash.
fn feed(source: impl Read, scanner: &mut LogScanner, is_log: bool) -> io::Result<bool> {
    let mut text =
        DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source);
    let mut buffer = vec![0; BUFFER];
    loop {
        let length = text.read(&mut buffer)?;
        if !is_log && memchr::memchr(0, &buffer[..length]).is_some() {
            return Ok(false);
        }
        if length == 0 {
            return Ok(true);
        }
        scanner.write_all(&buffer[..length])?;
    }
}
