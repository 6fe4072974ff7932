//! Numbers, read as loosely as HCCL reads them.

use std::ops::RangeInclusive;

use super::cluster::Located;
use super::example::{Example, V1_0};
use super::fields::{Field, wrong_type};
use super::findings::{Findings, words};
use super::rule::Rule;
use super::severity::Severity::{Error, Warning};
use crate::format::{Edit, Kind, Node};
use crate::text::{ascii_twins, brief, leading_integer, quoted};

pub(super) const RULES: &[&Rule] = &[&BAD_NUMBER, &LOOSE_NUMBER];

const BAD_NUMBER: Rule = Rule {
    name: "bad-number",
    severity: Error,
    demand: "A number must be a whole number from 0 to 4294967295.",
    why: "HCCL rejects text that does not begin with digits, a value below 0, and a value that \
          needs more than 32 bits.",
    cure: "write a whole number that is 0 or higher",
    example: Example::swap(V1_0, r#""server_count": "two""#, r#""server_count": "2""#),
};

const LOOSE_NUMBER: Rule = Rule {
    name: "loose-number",
    severity: Warning,
    demand: "A number should be written as plain digits.",
    why: "HCCL reads the digits at the start and ignores the rest, so \"2.9\" is 2 and \"0x2\" is \
          0. In 2.0, HCCL cuts off a fraction, reads true as 1, and keeps only the low 32 bits of \
          a port. Other programs that read the table do not do this. If the tables of two ranks \
          spell a number differently, the ranks refuse to connect.",
    cure: "write the number that you mean in plain digits",
    example: Example::swap(V1_0, r#""rank_id": "3.7""#, r#""rank_id": "3""#),
};

/// What HCCL does with a JSON number that needs more than 32 bits.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Overflow {
    Refused,
    /// The number wraps, as a port of version 2.0 does.
    Wraps,
}

/// The number that a person would read in `text`, if there is no doubt about it.
fn intended_integer(text: &str) -> Option<u32> {
    let plain = ascii_twins(text);
    let plain = plain.trim_matches(|c: char| c.is_whitespace() || crate::text::is_unprintable(c));
    let whole =
        plain.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    whole.map_or(plain, |(whole, _)| whole).parse().ok()
}

#[inline]
fn plain_digits(text: &[u8]) -> Option<u32> {
    if !matches!(text, [b'0'] | [b'1'..=b'9', ..]) {
        return None;
    }
    let mut digits = text.iter().map(|byte| char::from(*byte).to_digit(10));
    digits.try_fold(0u32, |number, digit| number.checked_mul(10)?.checked_add(digit?))
}

impl<'d> Field<'d> {
    /// A number in a string, as in the 1.x forms.
    #[inline(always)]
    pub fn decimal(self, findings: &mut Findings) -> Option<Located<'d, u32>> {
        let node = self.value?;
        let value =
            node.plain().and_then(plain_digits).or_else(|| self.uncommon_decimal(findings))?;
        Some(Located { value, node })
    }

    #[cold]
    fn uncommon_decimal(self, findings: &mut Findings) -> Option<u32> {
        let text = self.text(findings)?;
        plain_digits(text.value.as_bytes())
            .or_else(|| self.loose(text.node, 0..=u32::MAX.into(), findings)?.try_into().ok())
    }

    /// A number in a string that may be negative, as in version 1.1.
    pub fn signed(self, findings: &mut Findings) -> Option<Located<'d, i64>> {
        let text = self.text(findings)?;
        let exact =
            text.value.parse::<i32>().ok().filter(|number| number.to_string() == text.value);
        let value = exact
            .map(i64::from)
            .or_else(|| self.loose(text.node, i32::MIN.into()..=i32::MAX.into(), findings))?;
        Some(Located { value, node: text.node })
    }

    /// Reads and reports a number that is not written in plain digits.
    #[cold]
    fn loose(
        self,
        node: Node<'_>,
        range: RangeInclusive<i64>,
        findings: &mut Findings,
    ) -> Option<i64> {
        let key = self.key;
        let text = node.text();
        let highest = *range.end();
        let intended = intended_integer(&text).map(i64::from).filter(|number| *number <= highest);
        let edit = intended.map(|number| Edit::string(node.span(), &number.to_string()));
        let Some(value) = leading_integer(&text).filter(|value| range.contains(value)) else {
            let cause = (key, intended.is_none().then_some(&text));
            findings.at(&BAD_NUMBER, node).cause(cause).fix(edit).say(|| {
                let message =
                    format!("{key} {} is not a number from 0 to {highest}", quoted(&text));
                let Some(number) = intended else { return words(message) };
                words(message).help(format!("write \"{number}\" in ASCII digits"))
            });
            return intended;
        };
        let mut draft = findings.at(&LOOSE_NUMBER, node);
        if intended == Some(value) {
            draft = draft.cause(key).fix(edit);
        }
        draft.say(|| format!("HCCL reads {key} {} as {value}", quoted(&text)));
        Some(value)
    }

    /// A JSON number, as in version 2.0.
    #[inline]
    pub fn number(self, findings: &mut Findings) -> Option<Located<'d, u32>> {
        self.json_number(Overflow::Refused, findings)
    }

    #[inline]
    pub fn json_number(
        self,
        overflow: Overflow,
        findings: &mut Findings,
    ) -> Option<Located<'d, u32>> {
        let node = self.value?;
        if node.kind() == Kind::Number
            && let Some(value) = plain_digits(node.source().as_bytes())
        {
            return Some(Located { value, node });
        }
        Some(Located { value: self.loose_json_number(node, overflow, findings)?, node })
    }

    #[cold]
    fn loose_json_number(
        self,
        node: Node<'_>,
        overflow: Overflow,
        findings: &mut Findings,
    ) -> Option<u32> {
        let key = self.key;
        let source = node.source();
        let intended = intended_integer(&node.text());
        let whole = match node.kind() {
            Kind::Bool => i128::from(source == "true"),
            Kind::Number => {
                source.parse().unwrap_or_else(|_| source.parse::<f64>().unwrap_or(-1.0) as i128)
            }
            _ => {
                let fixed = intended.map(|number| number.to_string());
                wrong_type(node, key, "a number", fixed, findings);
                return intended;
            }
        };
        if overflow == Overflow::Refused && u32::try_from(whole).is_err() {
            let draft = findings.at(&BAD_NUMBER, node).cause((key, source));
            draft.say(|| format!("{key} {} is not a number from 0 to {}", brief(source), u32::MAX));
            return None;
        }
        let value = whole as u32;
        let edit = intended.map(|number| Edit::replace(node.span(), number.to_string()));
        let draft = findings.at(&LOOSE_NUMBER, node).cause((key, intended.is_some())).fix(edit);
        draft.say(|| format!("HCCL reads {key} {} as {value}", brief(source)));
        Some(value)
    }
}

/// Checks a stated count against the number of entries that are listed.
pub(super) fn check_count(
    rule: &'static Rule,
    stated: Option<Located<'_, u32>>,
    listed: usize,
    noun: &str,
    findings: &mut Findings,
) {
    let Some(Located { value, node }) = stated else { return };
    if value as usize == listed || findings.is_partial {
        return;
    }
    let right =
        if node.kind() == Kind::Number { listed.to_string() } else { format!("\"{listed}\"") };
    let edit = (listed > 0).then(|| Edit::replace(node.span(), &right));
    findings.at(rule, node).fix(edit).say(|| {
        let verb = if listed == 1 { "is" } else { "are" };
        let key = brief(&node.key().text());
        words(format!("{key} is {value}, but {} {verb} listed", crate::text::count(listed, noun)))
            .help(format!("write {right}, or correct the list"))
    });
}

#[inline]
pub(super) fn at_most<'d>(
    highest: u32,
    rule: &'static Rule,
    field: Field<'d>,
    findings: &mut Findings,
) -> Option<Located<'d, u32>> {
    let number = field.number(findings)?;
    if number.value > highest {
        let message =
            || format!("{} {} is above the maximum of {highest}", field.key, number.value);
        findings.at(rule, number.node).cause(field.key).say(message);
    }
    Some(number)
}
