//! `values`: sums of products of integers and built-in names.

use super::Role;
use crate::plan::PlanFault;
use crate::plan::placeholders::Placeholders;
use crate::text::{nearest, quoted};

enum ValueFault {
    /// A name in the formula has no value. That matters only if the result is used.
    NoValue(PlanFault),
    Mistake(PlanFault),
}

/// Adds the role's values to one process's placeholders.
pub(super) fn define_values(role: &Role, placeholders: &mut Placeholders) -> Result<(), PlanFault> {
    let mut defined = Vec::new();
    for (name, formula) in &role.values {
        let value = if placeholders.get(name).is_some() {
            Err(mistake("a built-in placeholder has that name", "choose another name"))
        } else {
            evaluate(formula, role, placeholders)
        };
        match value {
            Ok(number) => defined.push((name, Ok(number))),
            Err(ValueFault::NoValue(fault)) => defined.push((name, Err(fault))),
            Err(ValueFault::Mistake(fault)) => {
                return Err(
                    role.fault_at(&format!("values.{name}"), fault.within(format!("{name}: ")))
                );
            }
        }
    }
    for (name, value) in defined {
        placeholders.try_set(name, value);
    }
    Ok(())
}

fn evaluate(formula: &str, role: &Role, placeholders: &Placeholders) -> Result<i64, ValueFault> {
    let mut sum = 0i64;
    for term in formula.split('+') {
        let mut product = 1i64;
        for factor in term.split('*') {
            let factor = operand(factor.trim(), role, placeholders)?;
            product = product.checked_mul(factor).ok_or_else(|| overflow(formula))?;
        }
        sum = sum.checked_add(product).ok_or_else(|| overflow(formula))?;
    }
    Ok(sum)
}

fn operand(word: &str, role: &Role, placeholders: &Placeholders) -> Result<i64, ValueFault> {
    if let Ok(number) = word.parse() {
        return Ok(number);
    }
    if let Some(value) = placeholders.get(word) {
        let number =
            value.map_err(ValueFault::NoValue)?.to_str().and_then(|text| text.parse().ok());
        return number.ok_or_else(|| {
            mistake(
                format!("{word} is not a number"),
                format!("write @{word}@ in the command itself"),
            )
        });
    }
    if role.values.contains_key(word) {
        let problem = format!(
            "the formula refers to the value {word}, and values cannot refer to each other"
        );
        return Err(mistake(problem, format!("write the formula of {word} in its place")));
    }
    if !word.is_empty() && word.bytes().all(|byte| byte.is_ascii_digit()) {
        return Err(overflow(word));
    }
    let cure = match nearest(word, placeholders.names()) {
        Some(meant) => format!("did you mean {meant}?"),
        None => {
            "write integers and built-in names such as LOCAL_RANK, joined by + and *".to_owned()
        }
    };
    Err(mistake(format!("{} is not an integer or a built-in name", quoted(word)), cure))
}

fn overflow(text: &str) -> ValueFault {
    mistake(format!("{} overflows 64 bits", quoted(text)), "use smaller numbers")
}

fn mistake(problem: impl ToString, cure: impl ToString) -> ValueFault {
    ValueFault::Mistake(PlanFault::option(problem, cure))
}
