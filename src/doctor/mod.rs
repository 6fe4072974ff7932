//! A table held against the facts of a machine.

pub(crate) mod checks;

pub(crate) use checks::Check;
