//! The `finddb` command.

fn main() -> std::process::ExitCode {
    finddb::cli::main()
}
