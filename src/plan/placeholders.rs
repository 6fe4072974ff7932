//! `@NAME@` in arguments, values and paths.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};

use super::PlanError;
use crate::text::{list, nearest};

/// Each placeholder's value, or why it has none. That matters only if it is used.
#[derive(Default, Clone)]
pub(super) struct Placeholders(BTreeMap<String, Result<OsString, String>>);

/// The `NAME` of `NAME@...`.
fn name_at(text: &[u8]) -> Option<&str> {
    let length = text.iter().position(|byte| !matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))?;
    std::str::from_utf8(&text[..length])
        .ok()
        .filter(|_| text[0].is_ascii_uppercase() && text[length] == b'@')
}

impl Placeholders {
    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.0.insert(name.to_owned(), Ok(value.into()));
    }

    pub fn try_set(&mut self, name: &str, value: Result<impl ToString, PlanError>) {
        self.0.insert(
            name.to_owned(),
            value.map(|value| value.to_string().into()).map_err(|error| error.to_string()),
        );
    }

    pub fn fill(&self, text: impl AsRef<OsStr>) -> Result<OsString, PlanError> {
        let mut rest = text.as_ref().as_bytes();
        let mut filled = Vec::with_capacity(rest.len());
        while let Some((&first, after)) = rest.split_first() {
            let escaped = rest
                .strip_prefix(b"@@")
                .and_then(name_at)
                .filter(|name| rest.get(name.len() + 3) == Some(&b'@'));
            let length = if let Some(name) = escaped {
                filled.extend(format!("@{name}@").bytes());
                name.len() + 4
            } else if let Some(name) = name_at(after).filter(|_| first == b'@') {
                filled.extend(self.value(name)?.as_bytes());
                name.len() + 2
            } else {
                filled.push(first);
                1
            };
            rest = &rest[length..];
        }
        Ok(OsString::from_vec(filled))
    }

    fn value(&self, name: &str) -> Result<&OsString, PlanError> {
        match self.0.get(name) {
            Some(Ok(value)) => Ok(value),
            Some(Err(reason)) => Err(PlanError::Option(format!("@{name}@ has no value: {reason}"))),
            None => {
                let names = self.0.keys().map(String::as_str);
                let hint = match nearest(name, names.clone()) {
                    Some(meant) => format!("did you mean @{meant}@?"),
                    None => format!("this profile has {}.", list(names, usize::MAX)),
                };
                Err(PlanError::Option(format!(
                    "@{name}@ is not a placeholder; {hint} Write @@{name}@@ to pass it on as text"
                )))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(text: &str) -> Result<OsString, PlanError> {
        let mut placeholders = Placeholders::default();
        placeholders.set("A", "@B@");
        placeholders.set("B", "2");
        placeholders.fill(text)
    }

    #[test]
    fn only_upper_case_names_between_marks_are_touched() {
        let cases = [
            ("x@B@y", "x2y"),
            ("@B@@B@", "22"),
            ("@A@", "@B@"),
            ("@@B@@", "@B@"),
            ("u@@B@", "u@2"),
            ("@@@B@", "@@2"),
        ];
        for (text, filled) in cases {
            assert_eq!(fill(text).unwrap(), filled, "{text}");
        }
        for text in ["", "@", "@@", "me@host", "@b@", "@B", "@1@", "$B {B} é@"] {
            assert_eq!(fill(text).unwrap(), text);
        }
        assert!(fill("@NOPE@").unwrap_err().to_string().contains("@@NOPE@@"));
    }
}
