//! The `ranktable` binary.

#[global_allocator]
static ALLOCATOR: ranktable::cli::Allocator = ranktable::cli::Allocator;

fn main() -> std::process::ExitCode {
    ranktable::cli::main()
}
