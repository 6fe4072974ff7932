//! Recognises a command that starts ranks of its own.

use std::collections::BTreeMap;
use std::ffi::OsString;

use crate::host::VISIBLE_DEVICES;

/// Programs that run the rest of their command line.
const PREFIXES: [&str; 6] = ["env", "exec", "nohup", "setsid", "stdbuf", "time"];
/// The commands for which ms-swift starts torchrun.
const SWIFT_COMMANDS: [&str; 4] = ["pt", "sft", "rlhf", "infer"];
const OWN_COMMANDS: [&str; 5] =
    ["launch", "torchrun", "msrun", "torch.distributed.launch", "torch.distributed.run"];

/// A rank's command, without the programs that only pass it on.
pub(crate) struct RankCommand {
    /// The name of the program, or of the Python module.
    program: String,
    arguments: Vec<String>,
    environment: BTreeMap<String, OsString>,
}

impl RankCommand {
    pub fn new(argv: &[OsString], environment: BTreeMap<String, OsString>) -> Self {
        let arguments = argv.iter().map(|word| word.to_string_lossy().into_owned()).collect();
        let mut command = Self { program: "env".to_owned(), arguments, environment };
        while command.step_inwards().is_some() {}
        command
    }

    /// Moves on to the command that this one runs. Returns `None` if there is no such command.
    fn step_inwards(&mut self) -> Option<()> {
        let start = if PREFIXES.contains(&self.program.as_str()) {
            self.apply_prefix()?
        } else if self.program.starts_with("python") {
            self.python_target()?
        } else if matches!(self.program.as_str(), "sh" | "bash") {
            // A script of several commands may start the launcher for one rank only.
            let [flag, script, ..] = &self.arguments[..] else { return None };
            if flag != "-c" || script.contains([';', '&', '|', '\n']) {
                return None;
            }
            self.arguments = script.split_whitespace().map(str::to_owned).collect();
            self.apply_prefix()?
        } else {
            return None;
        };
        self.program = self.arguments.get(start)?.rsplit('/').next()?.to_owned();
        self.arguments.drain(..=start);
        Some(())
    }

    /// Applies the options and assignments of `env`. Returns the position of the program.
    fn apply_prefix(&mut self) -> Option<usize> {
        let mut words = self.arguments.iter().enumerate();
        loop {
            let (position, word) = words.next()?;
            if word == "-i" {
                self.environment.clear();
            } else if word == "-u" || word == "--unset" {
                self.environment.remove(words.next()?.1);
            } else if word == "-C" || word == "--chdir" {
                words.next();
            } else if let Some(name) = word.strip_prefix("--unset=") {
                self.environment.remove(name);
            } else if let Some((name, value)) = word.split_once('=') {
                self.environment.insert(name.to_owned(), value.into());
            } else if !word.starts_with('-') {
                return Some(position);
            }
        }
    }

    /// The position of the script or the module that Python runs.
    fn python_target(&mut self) -> Option<usize> {
        let mut words = self.arguments.iter_mut().enumerate();
        loop {
            let (position, word) = words.next()?;
            if word == "-c" {
                return None;
            } else if word == "-W" || word == "-X" {
                words.next();
            } else if word.len() > 2 && word.starts_with("-m") {
                word.drain(..2);
                return Some(position);
            } else if !word.starts_with('-') {
                return Some(position);
            }
        }
    }

    pub fn program(&self) -> &str {
        &self.program
    }

    pub fn is_accelerate(&self) -> bool {
        match self.program.as_str() {
            "accelerate" | "accelerate.commands.accelerate_cli" => self.subcommand() == "launch",
            "accelerate-launch" | "accelerate.commands.launch" => true,
            _ => false,
        }
    }

    /// Whether the command starts ranks of its own, on a machine with `device_count` devices.
    pub fn starts_ranks(&self, device_count: usize) -> bool {
        if matches!(self.subcommand(), "-h" | "--help" | "--version") {
            return false;
        }
        match self.program.as_str() {
            "torchrun" | "torch.distributed.run" | "torch.distributed.launch" => true,
            "deepspeed" | "deepspeed.launcher.runner" | "deepspeed.launcher.launch" => true,
            "msrun" | "mpirun" | "mpiexec" | "horovodrun" => true,
            "ranktable" => OWN_COMMANDS.contains(&self.subcommand()),
            "swift" | "swift.cli.main" => {
                SWIFT_COMMANDS.contains(&self.subcommand()) && self.swift_uses_torchrun()
            }
            "megatron" => self.swift_uses_torchrun(),
            "llamafactory-cli" | "lmf" | "llamafactory.cli" => {
                self.subcommand() == "train" && self.llama_factory_uses_torchrun(device_count)
            }
            _ => self.is_accelerate() && self.accelerate_uses_torchrun(),
        }
    }

    fn subcommand(&self) -> &str {
        self.arguments.first().map_or("", String::as_str)
    }

    fn swift_uses_torchrun(&self) -> bool {
        self.environment.contains_key("NPROC_PER_NODE") || self.environment.contains_key("NNODES")
    }

    fn llama_factory_uses_torchrun(&self, device_count: usize) -> bool {
        let listed = self.environment.get(VISIBLE_DEVICES);
        let visible = listed.map_or(device_count, |list| list.to_string_lossy().split(',').count());
        let has_other_engine = self.is_enabled("USE_RAY") || self.is_enabled("USE_KT");
        let is_forced = self.is_enabled("FORCE_TORCHRUN") || self.is_enabled("USE_MCA");
        is_forced || (visible > 1 && !has_other_engine)
    }

    /// On CPUs, or with one process, accelerate runs the script once and leaves its rank alone.
    fn accelerate_uses_torchrun(&self) -> bool {
        // accelerate takes each flag with `-` and with `_`.
        let line = format!(" {} ", self.arguments.join(" ")).replace('_', "-").replace('=', " ");
        let has_engine = line.contains(" --use-deepspeed ") || line.contains(" --use-fsdp ");
        has_engine || !(line.contains(" --cpu ") || line.contains(" --num-processes 1 "))
    }

    fn is_enabled(&self, name: &str) -> bool {
        let Some(value) = self.environment.get(name) else { return false };
        ["1", "y", "true"].iter().any(|word| value.eq_ignore_ascii_case(word))
    }
}
