//! The `defrost` command.

use std::io::Write;

use defrost_kernels::OnExhaustion;

#[global_allocator]
static ALLOCATOR: OnExhaustion = OnExhaustion(out_of_memory);

/// A tensor that can't be had is an ordinary error. This is for all other memory, and takes none itself.
extern "C" fn out_of_memory(bytes: usize) {
    let _ = writeln!(std::io::stderr(), "error: out of memory: the system refused {bytes} more bytes");
    std::process::exit(2);
}

fn main() -> std::process::ExitCode {
    defrost::cli::main()
}
