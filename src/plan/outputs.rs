//! Variables that options ask for in any profile: batch sizes, and the folders that CANN writes to.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use super::profiles::{ServerView, Variables};
use super::{PlanFault, PlanOptions};
use crate::text::quoted;

pub(super) fn batch_sizes(
    devices: usize,
    options: &PlanOptions,
    variables: &mut Variables,
) -> Result<(), PlanFault> {
    let Some(batch) = options.batch_per_device else {
        if options.samples_per_epoch.is_some() {
            return Err(PlanFault::option(
                "--samples-per-epoch needs --batch-per-device",
                "pass both flags, or neither",
            ));
        }
        return Ok(());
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
            return Err(PlanFault::option(
                format!(
                    "--samples-per-epoch {samples} is not a multiple of the global batch size \
                     {global} ({batch} times {devices} ranks)"
                ),
                format!("use {choices} samples"),
            ));
        }
        variables.set("NPU_LOOP_SIZE", samples / global);
    }
    Ok(())
}

/// Returns the folders to create. Each is the server's or the rank's own, since servers often share
/// a disk.
pub(super) fn folders(
    view: &ServerView,
    owner: &str,
    variables: &mut Variables,
) -> Result<Vec<PathBuf>, PlanFault> {
    let ServerView { options, job_id, job_index: server_index, .. } = view;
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
            options.cwd.join(view.placeholders.fill(parent)?).join(own).components().collect();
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

fn check_name(variable: &str, folder: &Path) -> Result<(), PlanFault> {
    let is_plain = |byte: &u8| byte.is_ascii_alphanumeric() || b"/_-.".contains(byte);
    if folder.as_os_str().as_bytes().iter().all(is_plain) {
        return Ok(());
    }
    let shown = quoted(&folder.to_string_lossy());
    let problem = format!(
        "{variable} would be {shown}, but CANN accepts only letters, digits, `_`, `-` and `.` in \
         that path"
    );
    Err(PlanFault::option(problem, "choose another folder"))
}
