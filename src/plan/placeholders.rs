//! `@NAME@` in arguments, values and paths.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::rc::Rc;

use super::PlanFault;
use crate::text::{list, nearest};

/// Each placeholder's value, or why it has none. A missing value matters only if it is used.
#[derive(Default, Clone)]
pub(super) struct Placeholders {
    own: BTreeMap<String, Result<OsString, PlanFault>>,
    /// The placeholders of each role's first process, for `@ROLE.NAME@`.
    pub others: Rc<BTreeMap<String, Placeholders>>,
}

/// The `NAME` of `NAME@...`.
fn name_at(text: &[u8]) -> Option<&str> {
    let length = text.iter().position(|byte| !matches!(byte, b'A'..=b'Z' | b'0'..=b'9' | b'_'))?;
    if !text[0].is_ascii_uppercase() || text[length] != b'@' {
        return None;
    }
    std::str::from_utf8(&text[..length]).ok()
}

impl Placeholders {
    pub fn set(&mut self, name: &str, value: impl Into<OsString>) {
        self.own.insert(name.to_owned(), Ok(value.into()));
    }

    pub fn try_set(&mut self, name: &str, value: Result<impl ToString, PlanFault>) {
        self.own.insert(name.to_owned(), value.map(|value| value.to_string().into()));
    }

    pub fn set_fault(&mut self, name: &str, fault: PlanFault) {
        self.own.insert(name.to_owned(), Err(fault));
    }

    pub fn fill(&self, text: impl AsRef<OsStr>) -> Result<OsString, PlanFault> {
        let mut rest = text.as_ref().as_bytes();
        let mut filled = Vec::with_capacity(rest.len());
        while let Some((&first, after)) = rest.split_first() {
            let escaped = rest
                .strip_prefix(b"@@")
                .and_then(name_at)
                .filter(|name| rest.get(name.len() + 3) == Some(&b'@'));
            let length = if first != b'@' {
                filled.push(first);
                1
            } else if let Some(name) = escaped {
                filled.extend(format!("@{name}@").bytes());
                name.len() + 4
            } else if let Some(name) = name_at(after) {
                filled.extend(self.value(name)?.as_bytes());
                name.len() + 2
            } else if let Some((role, theirs, name)) = self.other_at(after) {
                let value = theirs
                    .value(name)
                    .map_err(|fault| fault.within(format!("in @{role}.{name}@: ")))?;
                filled.extend(value.as_bytes());
                role.len() + name.len() + 3
            } else {
                filled.push(first);
                1
            };
            rest = &rest[length..];
        }
        Ok(OsString::from_vec(filled))
    }

    pub fn get(&self, name: &str) -> Option<Result<&OsString, PlanFault>> {
        self.own.contains_key(name).then(|| self.value(name))
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.own.keys().map(String::as_str)
    }

    /// The parts of `ROLE.NAME@...`. If there is no such role, the text is no placeholder.
    fn other_at<'t>(&self, text: &'t [u8]) -> Option<(&str, &Self, &'t str)> {
        self.others.iter().filter(|(role, _)| !role.is_empty()).find_map(|(role, theirs)| {
            let name = name_at(text.strip_prefix(role.as_bytes())?.strip_prefix(b".")?)?;
            Some((role.as_str(), theirs, name))
        })
    }

    fn value(&self, name: &str) -> Result<&OsString, PlanFault> {
        match self.own.get(name) {
            Some(Ok(value)) => Ok(value),
            Some(Err(fault)) => Err(fault.within(format!("@{name}@ has no value: "))),
            None => {
                let hint = match nearest(name, self.names()) {
                    Some(meant) => format!("did you mean @{meant}@?"),
                    None => format!("this profile has {}.", list(self.names(), usize::MAX)),
                };
                Err(PlanFault::option(
                    format!("@{name}@ is not a placeholder"),
                    format!("{hint} Write @@{name}@@ to pass @{name}@ on as text"),
                ))
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn fill(text: &str) -> Result<OsString, PlanFault> {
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
        assert!(fill("@NOPE@").unwrap_err().cure.contains("@@NOPE@@"));
    }
}
