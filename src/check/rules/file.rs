//! The file's path and size.

use std::os::unix::ffi::OsStrExt;

use crate::check::cluster::Reading;
use crate::check::example::{Example, Variation};
use crate::check::findings::{Findings, words};
use crate::check::rule::Rule;
use crate::check::severity::Severity::Error;
use crate::check::{Purpose, ValidateOptions};
use crate::format::{Document, Span, canonical_json};
use crate::table::{Dialect, Form};
use crate::text::printable;

pub(in crate::check) const RULES: &[&Rule] = &[&FILE_PATH, &FILE_SIZE];

const FILE_PATH: Rule = Rule {
    name: "file-path",
    severity: Error,
    demand: "The path must end in .json, and must not contain .json anywhere else.",
    why: "For the 1.x forms, HCCL resolves symlinks and looks for the first \".json\" in the whole \
          path. That \".json\" must be at the end.",
    cure: "rename the file, or the folder whose name contains \".json\"",
    example: Example::new(Variation::Path(["/jobs/rank_table.json.bak", "/jobs/rank_table.json"])),
};

const FILE_SIZE: Rule = Rule {
    name: "file-size",
    severity: Error,
    demand: "A 1.x table must be at most 40 MiB, not counting white space.",
    why: "HCCL passes the table on as one string of at most 40 MiB. That is enough for about \
          600,000 ranks.",
    cure: "remove keys that HCCL does not read, or split the job",
    example: Example::new(Variation::Padding([41, 1])),
};

const MAX_MINIFIED: usize = 40 << 20;

/// Whether HCCL opens a 1.x table at this path.
pub(crate) fn is_table_path(path: &std::path::Path) -> bool {
    let path = path.as_os_str().as_bytes();
    memchr::memmem::find(path, b".json").is_some_and(|at| at + 5 == path.len())
        && !path.ends_with(b"/.json")
}

pub(in crate::check) fn check(
    document: &Document,
    reading: &Reading,
    options: &ValidateOptions,
    purpose: Purpose,
    findings: &mut Findings,
) {
    let is_copied = purpose == Purpose::ToConvert && reading.form == Some(Form::PodGroups);
    let Some(root) = document.root() else { return };
    if !reading.dialect.is_some_and(Dialect::is_read_by_hccl)
        || reading.form == Some(Form::V2_0)
        || is_copied
    {
        return;
    }
    let start = Span { end: root.span().start, ..root.span() };
    if let Some(path) = options.path.as_ref().filter(|path| !is_table_path(path)) {
        findings.at(&FILE_PATH, start).say(|| {
            let shown = path.to_string_lossy();
            let fault = if shown.ends_with(".json") {
                "contains \".json\" twice"
            } else {
                "does not end in \".json\""
            };
            words(format!("HCCL will not open {}: the path {fault}", printable(&shown)))
        });
    }
    if document.text().len() > MAX_MINIFIED {
        let size = canonical_json(root).len();
        if size > MAX_MINIFIED {
            let message = format!(
                "the table has {size} bytes without white space, but HCCL accepts at most 40 MiB"
            );
            findings.at(&FILE_SIZE, start).say(|| message);
        }
    }
}
