//! This process's command line, as `ps` shows it to every user.

use std::ffi::{CStr, OsStr, c_char};
use std::os::unix::ffi::OsStrExt;

unsafe extern "C" {
    /// The first word of the command line. The kernel has put the other words right behind it.
    static program_invocation_name: *mut c_char;
}

/// Overwrites the value with stars in each word that ends with one of these `NAME=VALUE`s. The
/// process must have one thread.
pub(crate) fn hide_values(assignments: &[&OsStr]) {
    // SAFETY: the C library sets the pointer before `main`.
    let mut place = unsafe { program_invocation_name };
    for word in std::env::args_os() {
        let word = word.as_bytes();
        // SAFETY: each earlier word was in its place, so a string begins here too.
        if place.is_null() || unsafe { CStr::from_ptr(place) }.to_bytes() != word {
            return;
        }
        let found = assignments.iter().filter(|assignment| word.ends_with(assignment.as_bytes()));
        let hidden = found.map(|assignment| value_length(assignment)).max().unwrap_or(0);
        // SAFETY: the bytes lie within the word, which is writable, and no other thread reads it.
        unsafe {
            place.add(word.len() - hidden).write_bytes(b'*', hidden);
            place = place.add(word.len() + 1);
        }
    }
}

fn value_length(assignment: &OsStr) -> usize {
    assignment.as_bytes().splitn(2, |byte| *byte == b'=').nth(1).map_or(0, <[u8]>::len)
}
