//! `values`: sums of products of integers and built-in names.

use super::Role;
use crate::plan::PlanError;
use crate::plan::placeholders::Placeholders;
use crate::text::{nearest, quoted};

enum ValueFault {
    /// It matters only if the value is used.
    NoValue(PlanError),
    Mistake(String),
}

/// Adds the role's values to one process's placeholders.
pub(super) fn define_values(role: &Role, placeholders: &mut Placeholders) -> Result<(), PlanError> {
    let mut defined = Vec::new();
    for (name, formula) in &role.values {
        let at_its_line =
            |message| role.fault(&format!("values.{name}"), format!("{name}: {message}"));
        if placeholders.get(name).is_some() {
            return Err(at_its_line(
                "a built-in placeholder has that name; choose another".to_owned(),
            ));
        }
        defined.push(match evaluate(formula, role, placeholders) {
            Ok(number) => (name, Ok(number)),
            Err(ValueFault::NoValue(error)) => (name, Err(error)),
            Err(ValueFault::Mistake(message)) => return Err(at_its_line(message)),
        });
    }
    defined.into_iter().for_each(|(name, value)| placeholders.try_set(name, value));
    Ok(())
}

fn evaluate(formula: &str, role: &Role, placeholders: &Placeholders) -> Result<i64, ValueFault> {
    let overflow = || {
        ValueFault::Mistake(format!("{} overflows 64 bits; use smaller numbers", quoted(formula)))
    };
    formula.split('+').try_fold(0i64, |sum, term| {
        let product = term.split('*').try_fold(1i64, |product, factor| {
            product.checked_mul(operand(factor.trim(), role, placeholders)?).ok_or_else(overflow)
        })?;
        sum.checked_add(product).ok_or_else(overflow)
    })
}

fn operand(word: &str, role: &Role, placeholders: &Placeholders) -> Result<i64, ValueFault> {
    let shown = quoted(word);
    let mistake = match (word.parse(), placeholders.get(word)) {
        (Ok(number), _) => return Ok(number),
        (_, Some(Err(error))) => return Err(ValueFault::NoValue(error)),
        (_, Some(Ok(value))) => match value.to_str().and_then(|text| text.parse().ok()) {
            Some(number) => return Ok(number),
            None => format!("{word} is not a number; write @{word}@ in the command itself"),
        },
        _ if role.values.contains_key(word) => {
            format!(
                "it refers to the value {word}, and values cannot refer to each other; write it out"
            )
        }
        _ if !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit()) => {
            format!("{shown} overflows 64 bits; use smaller numbers")
        }
        _ => match nearest(word, placeholders.names()) {
            Some(meant) => format!("{shown} is not known; did you mean {meant}?"),
            None => format!(
                "{shown} is not known; write integers and built-in names such as LOCAL_RANK, joined by + and *"
            ),
        },
    };
    Err(ValueFault::Mistake(mistake))
}
