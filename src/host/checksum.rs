//! A file's checksum, for comparing its copies on several machines.

use std::fs;
use std::io::ErrorKind;

use crate::event::NamedFile;

/// A larger file is data, and would take too long to read.
const LARGEST_FILE: u64 = 8 << 20;

/// Returns `None` for what cannot be compared: a folder, a pipe, or a large or unreadable file.
pub(crate) fn checksum_file(path: &str) -> Option<NamedFile> {
    let mut file = NamedFile::unread(path);
    match fs::metadata(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Ok(metadata) if metadata.is_file() && metadata.len() <= LARGEST_FILE => {
            let bytes = fs::read(path).ok()?;
            file.checksum = Some(format!("{:08x}-{}", crc32fast::hash(&bytes), bytes.len()));
        }
        _ => return None,
    }
    Some(file)
}
