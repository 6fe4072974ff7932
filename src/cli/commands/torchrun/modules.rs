//! The launchers that people run with `python -m`: `torch.distributed.run`, which is torchrun, and
//! the older `torch.distributed.launch`.

use std::ffi::OsString;
use std::path::Path;

use super::{Args, LocalRank, launch};
use crate::cli::command_traits::{self, MODULES};
use crate::cli::context::Context;
use crate::cli::{CliError, Status};
use crate::plan::WhichPython;

pub(in crate::cli) const LAUNCH_EXAMPLES: &str = "\
Examples:
  # The script's first argument is --local-rank=N
  ranktable torch.distributed.launch --nproc_per_node 8 train.py --lr 1e-4
  # The script reads $LOCAL_RANK
  ranktable torch.distributed.launch --nproc_per_node 8 --use_env train.py

For a PyTorch before 2.0 the argument is spelt --local_rank=N. The PET_* variables and the flags \
of `launch` work too.";

pub(in crate::cli) const RUN_EXAMPLES: &str = "\
Example:
  ranktable torch.distributed.run --nproc_per_node 8 train.py --lr 1e-4";

#[derive(clap::Args)]
#[command(mut_arg("use_env", |arg| arg.hide(false)))]
pub(in crate::cli) struct LaunchArgs {
    #[command(flatten)]
    shared: Args,
}

pub(in crate::cli) fn run(args: &Args, context: &Context) -> Status {
    launch(args, WhichPython::FirstOnPath, LocalRank::Variable, context)
}

pub(in crate::cli) fn run_launch(args: &LaunchArgs, context: &Context) -> Status {
    let flags = &args.shared.torchrun;
    if flags.use_env {
        return launch(&args.shared, WhichPython::FirstOnPath, LocalRank::Variable, context);
    }
    if flags.no_python {
        return Err(CliError::new(
            "--no-python needs --use-env, as in torch.distributed.launch",
            "add --use-env, and let the program read $LOCAL_RANK",
        ));
    }
    launch(&args.shared, WhichPython::FirstOnPath, LocalRank::Argument, context)
}

/// The refusal of `ranktable python -m MODULE` and `ranktable -m MODULE`, if that is the command
/// line. clap would only say that it does not know the first word.
pub(in crate::cli) fn refuse_python_form(arguments: &[OsString]) -> Option<CliError> {
    let first = Path::new(arguments.get(1)?).file_name()?.to_str()?;
    if first != "-m" && !first.starts_with("python") {
        return None;
    }
    let named = arguments.iter().skip_while(|word| *word != "-m").nth(1)?;
    let command = command_traits::find(named.to_str()?)?;
    if command.heading != MODULES {
        return None;
    }
    let module = command.name;
    Some(CliError::new(
        format!("{module} is a command of ranktable, and needs no `python -m`"),
        format!(
            "start the line with `ranktable {module}`; $PYTHON_EXEC can name the ranks' Python"
        ),
    ))
}
