//! `version` and `status`, and whether HCCL reads this kind of table at all.

use crate::check::example::{Example, V1_0, VLLM_PD};
use crate::check::fields::{Field, MISSING_FIELD};
use crate::check::findings::{Findings, words};
use crate::check::rule::Rule;
use crate::check::rules::addresses::tidied;
use crate::check::severity::Severity::Error;
use crate::format::{Edit, Node};
use crate::table::{Chip, Chips, Dialect, Form};
use crate::text::{nearest, quoted};

pub(in crate::check) const RULES: &[&Rule] =
    &[&VERSION_KNOWN, &VERSION_CHIP, &NOT_FOR_HCCL, &STATUS_COMPLETED];

const VERSION_KNOWN: Rule = Rule {
    name: "version-known",
    severity: Error,
    demand: "version must be a version that HCCL knows, and must match the table's layout.",
    why: "HCCL compares the version as text with \"1.0\", \"1.1\", \"1.2\" and \"2.0\", and then \
          chooses its parser. The versions are different layouts, not releases. For example, 1.1 \
          has a node_list. The forms with a group_list have no version.",
    cure: "write the version that matches the table's layout",
    example: Example::swap(V1_0, r#""version": "1""#, r#""version": "1.0""#),
};

const VERSION_CHIP: Rule = Rule {
    name: "version-chip",
    severity: Error,
    demand: "The chip must support the table's version.",
    why: "On 950, HCCL reads only version 2.0. On the other chips, HCCL reads only the 1.x forms.",
    cure: "use a table made for this chip: 2.0 on 950, and 1.0 or 1.2 on the other chips",
    example: Example::at("TABLE", "TABLE", V1_0, crate::check::example::V2_0).on(Chip::Ascend950),
};

const NOT_FOR_HCCL: Rule = Rule {
    name: "not-for-hccl",
    severity: Error,
    demand: "With --chip, HCCL itself must be able to read the table.",
    why: "Some tables are for other programs, whatever version they state: vllm-ascend's \
          prefill/decode lists, global tables, HIXL's local descriptions and GE's cluster \
          configuration. Without --chip, ranktable checks these tables against their own rules.",
    cure: "make a table that HCCL accepts with `ranktable convert FILE`",
    example: Example::at("TABLE", "TABLE", VLLM_PD, V1_0).on(Chip::Ascend910B),
};

const STATUS_COMPLETED: Rule = Rule {
    name: "status-completed",
    severity: Error,
    demand: "status must be exactly \"completed\".",
    why: "Until the status is \"completed\", HCCL reads a 1.x table again every second and prints \
          nothing. HCCL gives up after 30 minutes. Platforms write \"initializing\" while they \
          wait for pods.",
    cure: "wait for the program that writes the table to finish, or write \"completed\" if the \
           table is complete",
    example: Example::swap(V1_0, r#""status": "initializing""#, r#""status": "completed""#),
};

fn is_meant_as_completed(status: &str) -> bool {
    nearest(&tidied(status), ["completed"]).is_some()
}

/// Whether the status says that the table's writer is not done.
pub(in crate::check) fn is_unfinished(root: Node<'_>) -> bool {
    root.get("status").and_then(Node::as_str).is_some_and(|status| !is_meant_as_completed(&status))
}

pub(super) fn check_status(status: Option<Node<'_>>, findings: &mut Findings) {
    let status = Field { key: "status", value: status }.text(findings);
    let Some(status) = status.filter(|status| status.value != "completed") else { return };
    let edit =
        is_meant_as_completed(&status.value).then(|| Edit::string(status.node.span(), "completed"));
    let is_typo = edit.is_some();
    findings.at(&STATUS_COMPLETED, status.node).fix(edit).say(|| {
        let status = quoted(&status.value);
        let message = words(format!(
            "status is {status}, so the program that reads the table waits for \"completed\""
        ));
        if is_typo { message.help("write \"completed\"") } else { message }
    });
}

pub(super) fn check_version(version: Field, form: Form, findings: &mut Findings) {
    let expected =
        if matches!(form, Form::PodGroups | Form::Lab) { "Standard" } else { form.name() };
    let Some(version) = version.text(findings).filter(|version| version.value != expected) else {
        return;
    };
    let list = match form {
        Form::V1_0 | Form::V1_2 => "server_list",
        Form::V1_1 => "node_list",
        Form::V2_0 => "rank_list",
        Form::PodGroups | Form::Lab => "group_list",
    };
    let help = match form {
        Form::PodGroups | Form::Lab => "remove the version: this form has none".to_owned(),
        _ => format!("write \"{expected}\""),
    };
    let edit = (expected == form.name()).then(|| Edit::string(version.node.span(), expected));
    findings.at(&VERSION_KNOWN, version.node).fix(edit).say(|| {
        words(format!("version {} does not match a table with a {list}", quoted(&version.value)))
            .help(help)
    });
}

pub(super) fn check_reader(
    root: Node<'_>,
    dialect: Dialect,
    form: Option<Form>,
    chip: Chip,
    findings: &mut Findings,
) {
    let version = root.get("version");
    if matches!(dialect, Dialect::VllmPd | Dialect::Global | Dialect::Hixl | Dialect::GeWrapper) {
        let message = || format!("this is a {dialect}, which HCCL cannot read");
        findings.at(&NOT_FOR_HCCL, version.unwrap_or(root)).say(message);
    } else if let Some(form) = form.filter(|form| !form.chips().overlaps(Chips::only(chip))) {
        let draft = findings.at(&VERSION_CHIP, version.unwrap_or(root)).limit_of(Chips::only(chip));
        draft
            .missing_if(version.is_none(), "version")
            .say(|| format!("HCCL on {chip} does not read a {}", Dialect::Hccl(form)));
    }
}

pub(super) fn report_unrecognised(root: Node<'_>, findings: &mut Findings) {
    findings.at(&MISSING_FIELD, root).missing("server_list").say(|| {
        words("this is not a rank table: it has no server_list, rank_list, node_list or group_list")
            .help("check that this is the file that you meant; `ranktable gen` makes a table")
    });
}
