//! The launchers that people run with `python -m`: `torch.distributed.run`, which is torchrun, and
//! the older `torch.distributed.launch`.

use std::ffi::OsString;
use std::path::Path;

use super::{Args, HELP, LocalRank, launch};
use crate::cli::context::Context;
use crate::cli::help::Help;
use crate::cli::{CliError, Status, command_traits};
use crate::plan::WhichPython;

pub(in crate::cli) const LAUNCH_HELP: Help = Help {
    description: "This command takes the same flags as the original. The first argument of the \
                  script is --local-rank=N, unless you pass --use_env.",
    details: &[
        "If the ranks use a PyTorch older than 2.0, the argument is spelled --local_rank=N.",
        "The ranks run in $PYTHON_EXEC, else in the first Python on the PATH. Everything else \
         works as in `ranktable torchrun`, including the PET_* variables and the flags of \
         `ranktable launch`.",
    ],
    common_flags: "nproc-per-node use-env hosts nnodes node-rank master-addr master-port source \
                   detach dry-run",
    examples: "\
# Run a script that takes --local-rank=N as its first argument
ranktable torch.distributed.launch --nproc_per_node 8 train.py --lr 1e-4
# Run a script that reads $LOCAL_RANK
ranktable torch.distributed.launch --nproc_per_node 8 --use_env train.py",
    ..HELP
};

pub(in crate::cli) const RUN_HELP: Help = Help {
    description: "This command takes the same flags as the original, and works as `ranktable \
                  torchrun` does.",
    details: &["The ranks run in $PYTHON_EXEC, else in the first Python on the PATH. The PET_* \
         variables and most flags of `ranktable launch` work too."],
    examples: "\
# Run 8 ranks on this server
ranktable torch.distributed.run --nproc_per_node 8 train.py --lr 1e-4
# Run on two servers from this terminal
ranktable torch.distributed.run --hosts a,b --nproc_per_node 8 train.py",
    ..HELP
};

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
    if !command.name.starts_with("torch.distributed.") {
        return None;
    }
    let module = command.name;
    Some(CliError::new(
        format!("{module} is a command of ranktable, and needs no `python -m`"),
        format!(
            "start the line with `ranktable {module}`; set $PYTHON_EXEC to choose the ranks' Python"
        ),
    ))
}
