//! The driver, CANN, and a file that CANN reads.

use std::path::Path;

use super::checks::{CANN, DRIVER, ROOT_INFO};
use super::{CheckResults, CheckTarget, Finding};
use crate::host::{ROOT_INFO_FILE, RootInfoError};
use crate::table::Chip;
use crate::text::shown;

impl CheckTarget<'_> {
    pub(super) fn software(&self) -> CheckResults {
        let named = ["ASCEND_HOME_PATH", "ASCEND_TOOLKIT_HOME"]
            .iter()
            .find_map(|name| self.environment.get(*name));
        let mut results = CheckResults::default();
        let installations =
            [(&DRIVER, self.machine.driver()), (&CANN, self.machine.cann(named.map(Path::new)))];
        for (check, installed) in installations {
            let Some(installed) = installed else {
                results.findings.push(check.failed("not found under /usr/local/Ascend"));
                continue;
            };
            let version = installed.version.as_deref().unwrap_or("of unknown version");
            let folder = shown(&installed.folder);
            results.findings.push(check.passed(format!("{version} in {folder}")));
            if let Some(version) = installed.version {
                results.traits.insert(check.name.to_owned(), version);
            }
        }
        results
    }

    pub(super) fn root_info(&self, chip: Option<Chip>) -> Option<Finding> {
        if chip != Some(Chip::Ascend950) {
            return None;
        }
        match self.machine.root_info() {
            Ok(_) => Some(ROOT_INFO.passed(ROOT_INFO_FILE)),
            // Without the file's entries, HCCL asks the driver.
            Err(RootInfoError::Missing | RootInfoError::Stub) => None,
            Err(error) if self.check_options.is_shape_only => Some(ROOT_INFO.failed(error)),
            Err(error) => {
                Some(ROOT_INFO.warning(format!("{error}, so a job with no table would fail")))
            }
        }
    }
}
