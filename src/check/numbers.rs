//! Numbers, read as loosely as HCCL reads them.

use super::cluster::Located;
use super::example::{Example, V1_0};
use super::fields::{Field, wrong_type};
use super::findings::{Findings, words};
use super::rule::Rule;
use super::severity::Severity::{Error, Warning};
use crate::format::{Edit, Kind, Node};
use crate::text::{ascii_twin, brief, leading_integer, quoted};

pub(super) const RULES: &[&Rule] = &[&BAD_NUMBER, &LOOSE_NUMBER];

const BAD_NUMBER: Rule = Rule {
    name: "bad-number",
    severity: Error,
    demand: "A number is a whole number from 0 to 4294967295.",
    why: "HCCL refuses text that does not begin with digits, a value below 0, and one that needs more than 32 bits.",
    cure: "write a whole number from 0 up",
    example: Example::swap(V1_0, r#""server_count": "two""#, r#""server_count": "2""#),
};

const LOOSE_NUMBER: Rule = Rule {
    name: "loose-number",
    severity: Warning,
    demand: "A number is written as plain digits.",
    why: "HCCL reads the digits at the start and ignores the rest, so \"2.9\" is 2 and \"0x2\" is \
          0. In 2.0 it cuts off a fraction, takes true as 1, and wraps a port at 32 bits. Other \
          readers do none of that, and ranks whose tables spell a number differently refuse to \
          connect.",
    cure: "write the number that you mean in plain digits",
    example: Example::swap(V1_0, r#""rank_id": "3.7""#, r#""rank_id": "3""#),
};

/// The number that a person would read in `text`, if there is no doubt about it.
fn evident_integer(text: &str) -> Option<u32> {
    let plain: String = text.chars().map(ascii_twin).collect();
    let plain = plain.trim_matches(|c: char| c.is_whitespace() || crate::text::is_unprintable(c));
    let whole =
        plain.split_once('.').filter(|(_, fraction)| fraction.bytes().all(|digit| digit == b'0'));
    whole.map_or(plain, |(whole, _)| whole).parse().ok()
}

#[inline]
fn plain_digits(text: &[u8]) -> Option<u32> {
    let mut digits = text.iter().map(|byte| char::from(*byte).to_digit(10));
    let number = digits.try_fold(0u32, |number, digit| number.checked_mul(10)?.checked_add(digit?));
    number.filter(|_| matches!(text, [b'0'] | [b'1'..=b'9', ..]))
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
        plain_digits(text.value.as_bytes()).or_else(|| {
            self.loose(text.node, u32::MIN.into(), u32::MAX.into(), findings)?.try_into().ok()
        })
    }

    /// A number in a string that may be negative, as in version 1.1.
    pub fn signed(self, findings: &mut Findings) -> Option<Located<'d, i64>> {
        let text = self.text(findings)?;
        let exact =
            text.value.parse::<i32>().ok().filter(|number| number.to_string() == text.value);
        let value = exact
            .map(i64::from)
            .or_else(|| self.loose(text.node, i32::MIN.into(), i32::MAX.into(), findings))?;
        Some(Located { value, node: text.node })
    }

    #[cold]
    fn loose(
        self,
        node: Node<'_>,
        lowest: i64,
        highest: i64,
        findings: &mut Findings,
    ) -> Option<i64> {
        let (key, text) = (self.key, node.text());
        let evident = evident_integer(&text).filter(|number| i64::from(*number) <= highest);
        let edit = evident.map(|number| Edit::string(node.span(), &number.to_string()));
        let Some(value) = leading_integer(&text).filter(|value| (lowest..=highest).contains(value))
        else {
            findings
                .at(&BAD_NUMBER, node)
                .cause((key, evident.is_none().then_some(&text)))
                .fix(edit)
                .say(|| {
                    let message = words(format!(
                        "{key} {} is not a number from 0 to {highest}",
                        quoted(&text)
                    ));
                    match evident {
                        Some(number) => message.help(format!("write \"{number}\" in ASCII digits")),
                        None => message,
                    }
                });
            return evident.map(i64::from);
        };
        let is_harmless = evident.map(i64::from) == Some(value);
        let draft = findings.at(&LOOSE_NUMBER, node).fix(edit.filter(|_| is_harmless));
        (if is_harmless { draft.cause(key) } else { draft })
            .say(|| words(format!("HCCL reads {key} {} as {value}", quoted(&text))));
        Some(value)
    }

    /// A JSON number, as in version 2.0.
    #[inline]
    pub fn number(self, findings: &mut Findings) -> Option<Located<'d, u32>> {
        self.json_number(false, findings)
    }

    /// A JSON number that wraps at 32 bits, as the ports of version 2.0 do.
    pub fn wrapping_number(self, findings: &mut Findings) -> Option<Located<'d, u32>> {
        self.json_number(true, findings)
    }

    #[inline]
    fn json_number(self, wraps: bool, findings: &mut Findings) -> Option<Located<'d, u32>> {
        let node = self.value?;
        let exact = plain_digits(node.source().as_bytes()).filter(|_| node.kind() == Kind::Number);
        Some(Located {
            value: exact.or_else(|| self.loose_json_number(node, wraps, findings))?,
            node,
        })
    }

    #[cold]
    fn loose_json_number(
        self,
        node: Node<'_>,
        wraps: bool,
        findings: &mut Findings,
    ) -> Option<u32> {
        let (key, source) = (self.key, node.source());
        let evident = evident_integer(&node.text());
        let whole = match node.kind() {
            Kind::Bool => i128::from(source == "true"),
            Kind::Number => {
                source.parse().unwrap_or_else(|_| source.parse::<f64>().unwrap_or(-1.0) as i128)
            }
            _ => {
                wrong_type(
                    node,
                    key,
                    "a number",
                    evident.map(|number| number.to_string()),
                    findings,
                );
                return evident;
            }
        };
        let Some(value) = u32::try_from(whole).ok().or(wraps.then_some(whole as u32)) else {
            let message =
                || words(format!("{key} {} is not a number from 0 to {}", brief(source), u32::MAX));
            findings.at(&BAD_NUMBER, node).cause((key, source)).say(message);
            return None;
        };
        let edit = evident.map(|number| Edit::replace(node.span(), number.to_string()));
        let draft = findings.at(&LOOSE_NUMBER, node).cause((key, evident.is_some())).fix(edit);
        draft.say(|| words(format!("HCCL reads {key} {} as {value}", brief(source))));
        Some(value)
    }
}

/// Holds a stated count to what is listed.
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
            || words(format!("{} {} is above the highest, {highest}", field.key, number.value));
        findings.at(rule, number.node).cause(field.key).say(message);
    }
    Some(number)
}
