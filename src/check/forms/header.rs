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
    demand: "version is one that HCCL knows, and fits the body.",
    why: "HCCL compares it as text with \"1.0\", \"1.1\", \"1.2\" and \"2.0\", and picks its \
          parser by it. These are different layouts, not releases: 1.1 has a node_list, and the \
          group_list forms have no version.",
    cure: "write the version whose layout the table has",
    example: Example::swap(V1_0, r#""version": "1""#, r#""version": "1.0""#),
};

const VERSION_CHIP: Rule = Rule {
    name: "version-chip",
    severity: Error,
    demand: "The chip reads this version.",
    why: "The 950 reads only 2.0, and the other chips only the 1.x forms.",
    cure: "use a table made for this chip: 2.0 on the 950, and 1.0 or 1.2 on the others",
    example: Example::at("TABLE", "TABLE", V1_0, crate::check::example::V2_0).on(Chip::Ascend950),
};

const NOT_FOR_HCCL: Rule = Rule {
    name: "not-for-hccl",
    severity: Error,
    demand: "With --chip, the table is one that HCCL itself can read.",
    why: "vllm-ascend's prefill/decode lists, global tables, HIXL's local descriptions and GE's \
          cluster configuration are for other readers, whatever version they claim. Without --chip \
          they are checked by their own rules.",
    cure: "make a table that HCCL takes with `ranktable convert`",
    example: Example::at("TABLE", "TABLE", VLLM_PD, V1_0).on(Chip::Ascend910B),
};

const STATUS_COMPLETED: Rule = Rule {
    name: "status-completed",
    severity: Error,
    demand: "status is exactly \"completed\".",
    why: "Until it is, HCCL reads a 1.x table again each second, prints nothing, and gives up \
          after 30 minutes. Platforms write \"initializing\" while they wait for pods.",
    cure: "wait for the table's writer to finish, or write \"completed\" if the table is whole",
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
        let message = words(format!("status is {status}, so the table's reader waits for it"));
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
        words(format!("version {} is not that of a table with a {list}", quoted(&version.value)))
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
