//! The command `defrost`, for programs that offer it under their own name.

mod arguments;
mod batch;
mod bench;
mod classes;
mod compare;
mod completions;
mod delivery;
mod draw;
mod findings;
mod grad;
mod hints;
mod inputs;
mod inspect;
pub(crate) mod io;
mod job;
mod limits;
mod ops;
mod overwrite;
mod page;
mod profile;
mod record;
mod reduce;
mod report;
mod run;
mod terminal;
mod test;

use std::ffi::OsString;
use std::process::ExitCode;

use clap::{ArgAction, Parser, Subcommand};

/// Runs TensorFlow graphs and ONNX models on the CPU, and checks them against reference tensors.
#[derive(Parser)]
#[command(name = "defrost", version, after_help = "Exit status: 0 success, 1 the numbers differ, 2 any error.")]
struct CommandLine {
    #[command(subcommand)]
    command: Command,
    /// Log to standard error: -v the phases, -vv details, -vvv the graph that runs
    #[arg(short, long, action = ArgAction::Count, global = true, help_heading = "Logging")]
    verbose: u8,
}

#[derive(Subcommand)]
enum Command {
    Inspect(inspect::Inspect),
    Run(run::Run),
    Batch(batch::Batch),
    Compare(compare::Compare),
    Test(test::Test),
    Bench(bench::Bench),
    Grad(grad::Grad),
    Ops(ops::Ops),
    Completions(completions::Completions),
    #[command(hide = true)]
    PlanRecording(record::PlanRecording),
}

/// How a command ended that met no error.
enum Verdict {
    Success,
    Mismatch,
}

impl Verdict {
    fn of(passed: bool) -> Self {
        if passed { Self::Success } else { Self::Mismatch }
    }
}

/// Runs the command that the process's arguments name.
pub fn main() -> ExitCode {
    run(std::env::args_os().collect()).into()
}

/// Runs a command, once in a process, and gives the exit status. The first argument is the program's name.
pub fn run(arguments: Vec<OsString>) -> u8 {
    let CommandLine { command, verbose } = CommandLine::parse_from(arguments);
    terminal::start_tracing(verbose);
    let verdict = match command {
        Command::Inspect(inspect) => inspect.execute(),
        Command::Run(run) => run.execute(),
        Command::Batch(batch) => batch.execute(),
        Command::Compare(compare) => compare.execute(),
        Command::Test(test) => test.execute(),
        Command::Bench(bench) => bench.execute(),
        Command::Grad(grad) => grad.execute(),
        Command::Ops(ops) => ops.execute(),
        Command::Completions(completions) => completions.execute(),
        Command::PlanRecording(plan) => plan.execute(),
    };
    match verdict {
        Ok(Verdict::Success) => 0,
        Ok(Verdict::Mismatch) => 1,
        Err(error) => {
            terminal::report(&error);
            2
        }
    }
}
