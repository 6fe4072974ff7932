//! Finds and reads the table that a command is about.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use clap::ValueHint;

use super::context::Context;
use super::output::{self, Palette, is_stdio, shown};
use super::{Refusal, render};
use crate::files::reason;
use crate::text::count;
use crate::{Document, Loaded, RankTable, Report, Severity, ValidateOptions};

pub(super) const DEFAULT_TABLE: &str = "rank_table.json";
/// The names under which ModelArts and MindCluster write a table into a folder.
const NAMES_IN_FOLDER: [&str; 2] = ["jobstart_hccl.json", "hccl.json"];

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Origin {
    Named,
    Variable,
    Default,
}

pub(super) struct Source {
    pub path: PathBuf,
    pub origin: Origin,
}

pub(super) struct Input {
    /// For messages.
    pub label: String,
    pub document: Document,
    /// With symlinks resolved, if it is a regular file.
    pub resolved: Option<PathBuf>,
    pub mode: Option<u32>,
}

#[derive(clap::Args)]
pub(super) struct TableArg {
    /// The table, or - for standard input [default: $RANK_TABLE_FILE, else ./rank_table.json]
    #[arg(value_name = "FILE", value_hint = ValueHint::FilePath)]
    file: Option<PathBuf>,
    /// The table, as FILE
    #[arg(long, value_name = "FILE", value_hint = ValueHint::FilePath, conflicts_with = "file")]
    table: Option<PathBuf>,
}

impl TableArg {
    pub fn read(&self, context: &Context) -> Result<Input, Refusal> {
        let source = Source::choose(self.file.as_deref().or(self.table.as_deref()), context);
        source.read().inspect(|_| source.announce())
    }
}

impl Source {
    pub fn named(path: &Path) -> Self {
        Self { path: path.to_owned(), origin: Origin::Named }
    }

    pub fn choose(named: Option<&Path>, context: &Context) -> Self {
        match (named, context.variable("RANK_TABLE_FILE")) {
            (Some(path), _) => Self::named(path),
            (None, Some(path)) => Self { path: path.into(), origin: Origin::Variable },
            (None, None) => Self { path: DEFAULT_TABLE.into(), origin: Origin::Default },
        }
    }

    /// Looked up anew each time, since a platform may not have written the file yet.
    fn file(&self) -> PathBuf {
        let mut inside = NAMES_IN_FOLDER.iter().map(|name| self.path.join(name));
        inside.find(|path| path.exists()).unwrap_or_else(|| self.path.clone())
    }

    pub fn label(&self) -> String {
        if is_stdio(&self.path) { "<stdin>".to_owned() } else { shown(self.file()) }
    }

    /// Says why this file, if the user did not name it.
    pub fn announce(&self) {
        match self.origin {
            Origin::Named => {}
            Origin::Variable => {
                output::note(format_args!("reading {}, named by $RANK_TABLE_FILE", self.label()))
            }
            Origin::Default => {
                output::note(format_args!("reading ./{DEFAULT_TABLE}, the default table"))
            }
        }
    }

    pub fn read(&self) -> Result<Input, Refusal> {
        self.try_read().map_err(|error| {
            let (label, is_missing) = (self.label(), error.kind() == io::ErrorKind::NotFound);
            match self.origin {
                Origin::Default if is_missing => format!(
                    "there is no ./{label}, and $RANK_TABLE_FILE is not set; name a table, or make one with `ranktable gen`"
                ),
                Origin::Variable => format!("cannot read {label}, named by $RANK_TABLE_FILE: {}; correct or unset it", reason(&error)),
                _ => format!("cannot read {label}: {}; check the path and its permissions", reason(&error)),
            }
            .into()
        })
    }

    fn try_read(&self) -> io::Result<Input> {
        let (label, path) = (self.label(), self.file());
        let metadata = if is_stdio(&self.path) {
            None
        } else {
            Some(fs::metadata(&path)?).filter(fs::Metadata::is_file)
        };
        let document = match &metadata {
            Some(metadata) if metadata.len() > Document::MAX_BYTES as u64 => Document::too_large(),
            _ => Document::parse(read_bounded(if is_stdio(&self.path) {
                &self.path
            } else {
                &path
            })?),
        };
        let resolved = metadata.as_ref().and_then(|_| fs::canonicalize(&path).ok());
        Ok(Input { label, document, resolved, mode: metadata.map(|metadata| metadata.mode()) })
    }
}

/// Stops one byte past the limit on a file's size, so that an endless stream is refused too.
fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    let limit = Document::MAX_BYTES as u64 + 1;
    let mut bytes = Vec::new();
    if is_stdio(path) {
        io::stdin().take(limit).read_to_end(&mut bytes)?;
    } else {
        let file = File::open(path)?;
        bytes.reserve_exact(file.metadata()?.len().min(limit) as usize);
        file.take(limit).read_to_end(&mut bytes)?;
    }
    bytes.shrink_to_fit();
    Ok(bytes)
}

/// Reads any file of the user's other than a table. `what` names it in a message.
pub(super) fn read_file(path: &Path, what: &str) -> Result<Vec<u8>, Refusal> {
    match read_bounded(path) {
        Ok(bytes) if bytes.len() > Document::MAX_BYTES => {
            Err(format!("{what} {} is past the limit of 256 MiB", shown(path)).into())
        }
        Ok(bytes) => Ok(bytes),
        Err(error) => {
            Err(format!("cannot read {what} {}: {}; check the path", shown(path), reason(&error))
                .into())
        }
    }
}

impl Input {
    /// The table, with faults or without. If there is none to be made out, it shows why.
    pub fn load(&self, options: &ValidateOptions) -> Result<(RankTable, Report), Refusal> {
        self.unpack(crate::load(&self.document, options))
    }

    /// The rest of `load`, for a caller that looks at the report first.
    pub fn unpack(
        &self,
        Loaded { report, table, .. }: Loaded,
    ) -> Result<(RankTable, Report), Refusal> {
        match table {
            Some(table) => {
                report
                    .notes()
                    .iter()
                    .for_each(|note| output::note(format_args!("{}: {note}", self.label)));
                Ok((table, report))
            }
            None => Err(self.has_no_job(&report)),
        }
    }

    /// Why the file yields no table.
    pub fn has_no_job(&self, report: &Report) -> Refusal {
        match report.dialect().filter(|_| report.is_valid()) {
            Some(dialect) => format!(
                "{} is a {dialect}, not one whole job; take one out with `ranktable convert --part`",
                self.label
            )
            .into(),
            None => self.refuse(report, ""),
        }
    }

    /// Shows a table's errors, as the reason for a refusal. `remedy` is appended to its message.
    pub fn refuse(&self, report: &Report, remedy: &str) -> Refusal {
        let errors =
            render::diagnostics::snippets(self, report, &[Severity::Error], Palette::stderr());
        // One fault that kept the file from being read says it all.
        if report.dialect().is_none() && report.count(Severity::Error) == 1 {
            output::say(errors.trim_end());
            return Refusal { message: String::new(), status: None };
        }
        output::say_raw(&errors);
        format!("{} has {}{remedy}", self.label, count(report.count(Severity::Error), "error"))
            .into()
    }
}
