//! The plain values of a job file.

use std::path::{Path, PathBuf};

use toml::Value;

use crate::cli::flags;

pub(super) fn scalar(value: &Value) -> Result<String, String> {
    match value {
        Value::String(text) if text.contains('\0') => Err("a value cannot hold a NUL".to_owned()),
        Value::String(text) => Ok(text.clone()),
        Value::Integer(number) => Ok(number.to_string()),
        Value::Float(number) => Ok(format!("{number:?}")),
        Value::Boolean(flag) => Ok(flag.to_string()),
        _ => Err(format!(
            "a value here cannot be of type {}; write a string or a number",
            value.type_str()
        )),
    }
}

/// A path counts from the file's folder, and no shell has expanded its `~`.
pub(super) fn path_from(folder: &Path, text: &str) -> PathBuf {
    folder.join(flags::with_home(text.into()))
}
