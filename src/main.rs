//! The `ranktable` binary.

fn main() -> std::process::ExitCode {
    ranktable::cli::main()
}
