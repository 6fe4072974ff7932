//! What a job sends to its servers of the launching shell, and what a server says of that.

use super::{PrepareError, Preparer, python};
use crate::plan::PlanOptions;
use crate::spec::{Forwarded, TravelRules};
use crate::text::{list, printable, shown};

impl Preparer<'_> {
    pub(super) fn forwarded(&mut self) -> Result<Forwarded, PrepareError> {
        let Self { spec, process_env, .. } = *self;
        let rules = TravelRules {
            forward_env: &spec.forward_env,
            clean_env: spec.clean_env,
            is_into_container: spec.container.is_some(),
            given: &spec.env,
        };
        let mut forwarded =
            rules.choose(&process_env.environment, &process_env.machine.host(), self.remark);
        if !rules.clean_env && !rules.is_into_container {
            let mut options = self.plan_options()?;
            options.launcher_folder = python::launcher_folder(&forwarded);
            forwarded.pythons = python::of_commands(&options);
            forwarded.launcher_folder = options.launcher_folder;
        }
        Ok(forwarded)
    }

    /// Says where this server's `options` cannot be as on the launching machine.
    pub(super) fn check_forwarded(&mut self, options: &PlanOptions) -> Result<(), PrepareError> {
        let Self { spec, process_env, .. } = *self;
        if let Some(named) = python::missing_python_exec(options) {
            return Err(PrepareError::new(
                format!("PYTHON_EXEC names {}, which does not exist on this server", shown(named)),
                "install that Python on this server, or change or unset PYTHON_EXEC",
            ));
        }
        let mut unfit = spec.forwarded.unfit_interfaces(&process_env.machine.host());
        unfit.retain(|name| options.variable(name).is_none());
        if !unfit.is_empty() {
            let names = list(unfit.into_iter().map(printable), 8);
            self.warn(format!(
                "these variables name a network interface, and are not forwarded to servers \
                 without that interface: {names}"
            ));
        }
        self.warn_of_other_pythons(options);
        Ok(())
    }

    fn warn_of_other_pythons(&mut self, options: &PlanOptions) {
        let Self { spec, process_env, .. } = *self;
        let unsourced = PlanOptions {
            sourced: Some(process_env.environment_with(&spec.forwarded)),
            roles: spec.roles.clone(),
            ..options.clone()
        };
        let found = python::of_commands(options).into_iter().zip(python::of_commands(&unsourced));
        for (chosen, (used, without_scripts)) in spec.forwarded.pythons.iter().zip(found) {
            // A Python that `--source` selects is the user's own choice.
            if used != without_scripts {
                continue;
            }
            let (Some(chosen), Some(used)) = (chosen, used) else { continue };
            if python::is_same(chosen, &used) {
                continue;
            }
            let fault = if chosen.is_file() { "comes later on the PATH" } else { "is missing" };
            self.warn(format!(
                "the ranks run {} on servers where your Python, {}, {fault}; to choose the Python, \
                 activate an environment that all servers have, or pass its activation script to \
                 --source",
                shown(&used),
                shown(chosen)
            ));
        }
    }
}
