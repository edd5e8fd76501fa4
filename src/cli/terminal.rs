//! Everything that is printed goes through here, so that a name from a file can't steer the terminal.

use std::collections::BTreeSet;
use std::fmt::{Display, Write as _};
use std::io::{self, ErrorKind, Write};

use anyhow::{Context, Result};
use clap::builder::styling::AnsiColor;
use serde::Serialize;
use tracing::level_filters::LevelFilter;
use tracing_subscriber::fmt::format::FmtSpan;

use crate::error::Error;
use crate::sync::Lock;

/// Prints one line of results. A reader that has left is no error, so the exit status still tells the outcome.
pub(super) fn say(line: impl Display) -> Result<()> {
    write_out(&format!("{}\n", escaped(&line.to_string()))).map(drop)
}

/// Prints text as it is, so what comes from a file must be [`escaped`]. Tells whether the reader is still there.
pub(super) fn write_out(text: &str) -> Result<bool> {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => Ok(false),
        written => written.map(|()| true).context("standard output"),
    }
}

pub(super) fn say_json(value: &impl Serialize) -> Result<()> {
    say(serde_json::to_string(value)?)
}

/// Prints items with commas between them, in indented lines.
pub(super) fn say_list(items: Vec<impl Display>) -> Result<()> {
    const WIDTH: usize = 100;
    let mut lines: Vec<String> = Vec::new();
    for (index, item) in items.iter().enumerate() {
        let word = format!(" {item}{}", if index + 1 < items.len() { "," } else { "" });
        match lines.last_mut() {
            Some(line) if line.len() + word.len() <= WIDTH => line.push_str(&word),
            _ => lines.push(format!(" {word}")),
        }
    }
    lines.iter().try_for_each(say)
}

pub(super) fn note(line: impl Display) {
    tell_as(AnsiColor::Cyan, "note:", line);
}

pub(super) fn report(error: &anyhow::Error) {
    tell_as(AnsiColor::Red, "error:", format_args!("{error:#}"));
    if let Some(hint) = error.downcast_ref::<Error>().and_then(Error::hint) {
        tell_as(AnsiColor::Green, "  hint:", super::hints::with_flags(hint));
    }
}

/// The label has its colour only on a terminal, and not if `NO_COLOR` is set.
fn tell_as(colour: AnsiColor, label: &str, line: impl Display) {
    let style = colour.on_default().bold();
    let _ = writeln!(anstream::stderr(), "{style}{label}{style:#} {}", escaped(&line.to_string()));
}

fn tell(line: impl Display) {
    // If standard error is closed, there is nowhere left to say so.
    let _ = writeln!(io::stderr(), "{}", escaped(&line.to_string()));
}

/// Spells out control characters and changes of the writing direction, in a form that JSON's strings allow too.
pub(super) fn escaped(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for character in text.chars() {
        if character.is_control() || matches!(character, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}') {
            let _ = write!(escaped, "\\u{:04x}", u32::from(character));
        } else {
            escaped.push(character);
        }
    }
    escaped
}

/// Sends the library's tracing to standard error. Without `-v`, that is each of its warnings, once.
pub(super) fn start_tracing(verbosity: u8) {
    let subscriber = tracing_subscriber::fmt().with_target(false);
    let level = match verbosity {
        0 => {
            let bare = subscriber.with_max_level(LevelFilter::WARN).with_level(false).without_time();
            // Python may have set a subscriber of its own.
            let _ = bare.with_writer(|| Warnings).try_init();
            return;
        }
        1 => LevelFilter::INFO,
        2 => LevelFilter::DEBUG,
        _ => LevelFilter::TRACE,
    };
    let timed = subscriber.with_span_events(FmtSpan::CLOSE).with_timer(tracing_subscriber::fmt::time::uptime());
    let _ = timed.with_max_level(level).with_writer(|| Log).try_init();
}

/// Is given one whole warning at a time. A graph may be imported many times, and warn each time.
struct Warnings;

impl Write for Warnings {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        static GIVEN: Lock<BTreeSet<Vec<u8>>> = Lock::new(BTreeSet::new());
        if GIVEN.with(|given| given.insert(event.to_vec())) {
            tell_as(AnsiColor::Yellow, "warning:", String::from_utf8_lossy(event).trim());
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Is given one whole event at a time.
struct Log;

impl Write for Log {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        String::from_utf8_lossy(event).lines().for_each(tell);
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
