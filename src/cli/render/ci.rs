//! Reports for machines: JSON, SARIF 2.1.0 and GitHub's workflow commands.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde::Serialize;
use serde_json::{Value, json};

use crate::check::Rule;
use crate::{Chip, Diagnostic, Dialect, Report, Severity};

const URI_PATH: &AsciiSet = &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');

/// The result of validating one file.
pub(in crate::cli) struct FileResult {
    pub path: PathBuf,
    /// The error says why the file could not be read, or not written.
    pub report: Result<Report, String>,
    /// The edits that `--fix` made or would make, by rule.
    pub fixed: Option<BTreeMap<&'static str, usize>>,
}

impl FileResult {
    fn uri(&self) -> String {
        let scheme = if self.path.is_absolute() { "file://" } else { "" };
        format!("{scheme}{}", percent_encode(self.path.as_os_str().as_bytes(), URI_PATH))
    }

    fn diagnostics(&self) -> &[Diagnostic] {
        self.report.as_ref().map_or(&[], Report::diagnostics)
    }
}

#[derive(Serialize)]
struct JsonFile<'v> {
    path: String,
    valid: bool,
    dialect: Option<&'static str>,
    servers: Option<usize>,
    ranks: Option<usize>,
    chips: Vec<Chip>,
    errors: usize,
    warnings: usize,
    /// The number of diagnostics that were dropped, after each rule's first 1,000.
    omitted: usize,
    diagnostics: &'v [Diagnostic],
    notes: &'v [String],
    #[serde(skip_serializing_if = "Option::is_none")]
    fixed: Option<&'v BTreeMap<&'static str, usize>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    error: Option<&'v String>,
}

pub(in crate::cli) fn json(checked: &[FileResult]) -> impl Serialize {
    let files = checked.iter().map(|result| {
        let report = result.report.as_ref().ok();
        let [errors, warnings] = [Severity::Error, Severity::Warning]
            .map(|kind| report.map_or(0, |report| report.count(kind)));
        JsonFile {
            path: result.path.to_string_lossy().into_owned(),
            valid: report.is_some_and(Report::is_valid),
            dialect: report.and_then(Report::dialect).map(Dialect::name),
            servers: report.and_then(Report::servers),
            ranks: report.and_then(Report::ranks),
            chips: report.map(Report::chips).unwrap_or_default(),
            errors,
            warnings,
            omitted: errors + warnings - result.diagnostics().len(),
            diagnostics: result.diagnostics(),
            notes: report.map_or(&[], Report::notes),
            fixed: result.fixed.as_ref(),
            error: result.report.as_ref().err(),
        }
    });
    BTreeMap::from([("files", files.collect::<Vec<_>>())])
}

/// A SARIF message. The text is escaped, since SARIF reads `{0}` as a placeholder and `[a](b)` as a
/// link.
fn sarif_text(text: &str) -> Value {
    json!({"text": text.replace('{', "{{").replace('}', "}}").replace("](", "] (")})
}

pub(in crate::cli) fn sarif(checked: &[FileResult]) -> Value {
    let found = checked
        .iter()
        .flat_map(|result| result.diagnostics().iter().map(move |diagnostic| (result, diagnostic)));
    let names: BTreeSet<&str> = found.clone().map(|(_, diagnostic)| diagnostic.rule).collect();
    let rules = names.into_iter().filter_map(Rule::named).map(|rule| {
        json!({
            "id": rule.name,
            "shortDescription": sarif_text(rule.demand),
            "fullDescription": sarif_text(rule.why),
            "help": sarif_text(rule.cure),
            "defaultConfiguration": {"level": rule.severity},
        })
    });
    let results = found.map(|(result, diagnostic)| {
        let region = json!({"startLine": diagnostic.line, "startColumn": diagnostic.column});
        json!({
            "ruleId": diagnostic.rule,
            "level": diagnostic.severity,
            "message": sarif_text(&format!("{}\nhelp: {}", diagnostic.message, diagnostic.help)),
            "locations": [{"physicalLocation": {"artifactLocation": {"uri": result.uri()}, "region": region}}],
        })
    });
    let failures = checked.iter().filter_map(|result| result.report.as_ref().err());
    let failures: Vec<Value> =
        failures.map(|error| json!({"level": "error", "message": sarif_text(error)})).collect();
    json!({
        "$schema": "https://json.schemastore.org/sarif-2.1.0.json",
        "version": "2.1.0",
        "runs": [{
            "tool": {"driver": {"name": "ranktable", "version": env!("CARGO_PKG_VERSION"), "rules": rules.collect::<Vec<_>>()}},
            "invocations": [{"executionSuccessful": failures.is_empty(), "toolExecutionNotifications": failures}],
            "columnKind": "unicodeCodePoints",
            "results": results.collect::<Vec<_>>(),
        }],
    })
}

/// GitHub's workflow commands for one file. Text is escaped, so that a table cannot end a command
/// or begin another.
pub(in crate::cli) fn github(result: &FileResult) -> String {
    let data = |text: &str| text.replace('%', "%25").replace('\r', "%0D").replace('\n', "%0A");
    let file = data(&result.path.to_string_lossy()).replace(':', "%3A").replace(',', "%2C");
    if let Err(error) = &result.report {
        return format!("::error file={file}::{}\n", data(error));
    }
    let mut text = String::new();
    for Diagnostic { rule, severity, message, help, line, column, .. } in result.diagnostics() {
        let body = data(&format!("{message}\nhelp: {help}"));
        text +=
            &format!("::{severity} file={file},line={line},col={column},title={rule}::{body}\n");
    }
    text
}
