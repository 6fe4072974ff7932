//! Turns a [`Document`] into a [`RankTable`] and [`Diagnostic`]s, and fixes what it can.
//!
//! `forms/` reads each layout into one located `Cluster`; `rules/` holds the families of rules that
//! apply whatever the layout. Both report to `Findings`, which knows on which chips each fault
//! counts.

mod catalogue;
mod cluster;
mod example;
mod fields;
mod findings;
mod fix;
mod forms;
mod numbers;
mod options;
mod report;
mod rule;
mod rules;
mod severity;
#[cfg(feature = "cli")]
mod site_schema;
mod sketch;

use cluster::{Cluster, Reading};
use findings::Findings;
pub use fix::{Fixed, fix};
pub use options::{Reader, ValidateOptions};
pub use report::{Diagnostic, Report};
pub(crate) use rule::Rule;
#[cfg(feature = "cli")]
pub(crate) use rules::file::is_table_path;
pub use severity::Severity;
#[cfg(feature = "cli")]
pub(crate) use site_schema::SiteSchema;
pub use sketch::{DeviceSketch, ServerSketch, sketch};

use crate::format::{BreakageKind, Document};
use crate::table::RankTable;

/// Checks a table. The report has the errors for which HCCL rejects the table, and warnings for the
/// mistakes that HCCL accepts.
///
/// ```
/// use ranktable::{Document, ValidateOptions, validate};
///
/// let document = Document::parse(
///     r#"{"status": "completed", "version": "1.0", "server_list": [
///         {"server_id": "node-0", "device": [{"device_id": "0", "rank_id": "1"}]}]}"#,
/// );
/// let report = validate(&document, &ValidateOptions::default());
/// assert!(!report.is_valid());
/// assert_eq!(report.diagnostics()[0].rule, "rank-id-range");
/// assert_eq!(report.diagnostics()[0].line, 2);
/// ```
pub fn validate(document: &Document, options: &ValidateOptions) -> Report {
    let mut findings = Findings::default();
    let reading = inspect(document, options, Purpose::AsItIs, &mut findings);
    Report::new(document, options, &reading, findings)
}

/// What [`load`] found.
#[derive(Debug)]
#[non_exhaustive]
pub struct Loaded {
    /// The table's errors and warnings.
    pub report: Report,
    /// The table, if each device and its rank could be read. The table can still have errors.
    pub table: Option<RankTable>,
}

/// Validates a table and reads it into the model.
///
/// A pod-groups table is checked as the equivalent 1.0 table, because the ranks receive a 1.0 copy.
/// So empty groups are not errors here, and device ids have the wider range of 1.0.
///
/// ```
/// use ranktable::{Document, ValidateOptions, load};
///
/// let document = Document::parse(
///     r#"{"status": "completed", "version": "1.0", "server_list": [
///         {"server_id": "node-0", "device": [{"device_id": "4", "rank_id": "0"}]}]}"#,
/// );
/// let loaded = load(&document, &ValidateOptions::default());
/// assert!(loaded.report.is_valid());
/// assert_eq!(loaded.table.unwrap().servers()[0].devices()[0].id().0, 4);
/// ```
pub fn load(document: &Document, options: &ValidateOptions) -> Loaded {
    let mut findings = Findings::default();
    let reading = inspect(document, options, Purpose::ToConvert, &mut findings);
    let is_readable = !findings.is_partial && findings.limit.is_none();
    let table =
        if is_readable { reading.cluster.as_ref().and_then(Cluster::to_table) } else { None };
    Loaded { report: Report::new(document, options, &reading, findings), table }
}

/// Whether HCCL will get the file itself, or may get a table written from it.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Purpose {
    AsItIs,
    ToConvert,
}

fn inspect<'d>(
    document: &'d Document,
    options: &ValidateOptions,
    purpose: Purpose,
    findings: &mut Findings,
) -> Reading<'d> {
    rules::syntax::check(document, findings);
    let Some(root) = document.root() else { return Reading::default() };
    let reading = forms::read(root, options, purpose, findings);
    if findings.limit.is_none() {
        rules::file::check(document, &reading, options, purpose, findings);
        #[cfg(feature = "cli")]
        if let Some(schema) = &options.site_schema {
            schema.check(root, findings);
        }
        if options.reader == Some(Reader::MindIe) {
            rules::mindie::check(root, &reading, options, findings);
        }
    }
    reading
}

/// Why the file seems to be incomplete. Waiting does not fix any other error.
pub(crate) fn why_not_ready(document: &Document) -> Option<String> {
    match (document.root(), document.breakage.map(|breakage| breakage.kind)) {
        (Some(root), _) if forms::header::is_unfinished(root) => {
            Some(format!("its status is {}", crate::text::quoted(&root.get("status")?.text())))
        }
        (Some(root), _) if root.source() == "{}" => Some("it is empty".to_owned()),
        (_, Some(BreakageKind::Empty)) => Some("it is empty".to_owned()),
        (_, Some(BreakageKind::Limit(_)) | None) => None,
        (_, Some(_)) => Some("it is half written".to_owned()),
    }
}
