//! `defrost completions`

use anyhow::Result;
use clap::{Args, CommandFactory};
use clap_complete::Shell;

use super::terminal::write_out;
use super::{CommandLine, Verdict};

/// Print the script with which a shell completes commands and options
#[derive(Args)]
pub(super) struct Completions {
    shell: Shell,
}

impl Completions {
    pub(super) fn execute(&self) -> Result<Verdict> {
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut CommandLine::command(), "defrost", &mut script);
        write_out(&String::from_utf8(script)?)?;
        Ok(Verdict::Success)
    }
}
