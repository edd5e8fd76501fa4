//! The command `defrost-serve`.

fn main() -> std::process::ExitCode {
    defrost_serve::main()
}
