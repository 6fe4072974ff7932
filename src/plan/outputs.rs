//! Variables that options ask for in any profile: batch sizes, and the folders that CANN writes to.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::profiles::{ServerView, Variables};
use super::{PlanError, PlanOptions};
use crate::text::quoted;

pub(super) fn batch_sizes(
    devices: usize,
    options: &PlanOptions,
    variables: &mut Variables,
) -> Result<(), PlanError> {
    let Some(batch) = options.batch_per_device else {
        return match options.samples_per_epoch {
            Some(_) => {
                Err(PlanError::Option("--samples-per-epoch needs --batch-per-device".to_owned()))
            }
            None => Ok(()),
        };
    };
    let global = u128::from(batch.get()) * devices as u128;
    variables.set("GLOBAL_BATCH_SIZE", global);
    if let Some(samples) = options.samples_per_epoch.map(|samples| u128::from(samples.get())) {
        if samples % global != 0 {
            let above = samples.next_multiple_of(global);
            let choices = if above > global {
                format!("{} or {above}", above - global)
            } else {
                above.to_string()
            };
            return Err(PlanError::Option(format!(
                "the global batch size {global} ({batch} times {devices} ranks) does not divide \
                 --samples-per-epoch {samples}; use {choices} samples"
            )));
        }
        variables.set("NPU_LOOP_SIZE", samples / global);
    }
    Ok(())
}

/// Returns the folders to create. Each is the server's or the rank's own, since servers often share
/// a disk.
pub(super) fn folders(
    context: &ServerView,
    owner: &str,
    variables: &mut Variables,
) -> Result<Vec<PathBuf>, PlanError> {
    let ServerView { options, job_id, job_index: server_index, .. } = context;
    let wanted = [
        ("ASCEND_WORK_PATH", &options.work_path, format!("{job_id}/server_{server_index}")),
        // A cache is of use only if the next job finds it.
        ("ASCEND_CACHE_PATH", &options.cache_path, format!("server_{server_index}")),
        ("DUMP_GRAPH_PATH", &options.dump_graph, format!("{job_id}/{owner}")),
    ];
    let mut folders = Vec::new();
    for (name, parent, own) in wanted {
        let Some(parent) = parent else { continue };
        let folder: PathBuf =
            options.cwd.join(context.placeholders.fill(parent)?).join(own).components().collect();
        if name != "DUMP_GRAPH_PATH" {
            check_name(name, &folder)?;
        }
        variables.set_os(name, &folder);
        folders.push(folder);
    }
    if options.dump_graph.is_some() && options.variable("DUMP_GE_GRAPH").is_none() {
        // Level 2 is the whole graph without its weights.
        variables.set("DUMP_GE_GRAPH", 2);
    }
    Ok(folders)
}

fn check_name(variable: &str, folder: &Path) -> Result<(), PlanError> {
    if folder
        .as_os_str()
        .as_bytes()
        .iter()
        .all(|byte| byte.is_ascii_alphanumeric() || b"/_-.".contains(byte))
    {
        return Ok(());
    }
    let shown = quoted(&folder.to_string_lossy());
    Err(PlanError::Option(format!(
        "{variable} would be {shown}, but CANN takes only letters, digits, `_`, `-` and `.` there; choose another folder"
    )))
}
