//! What the report and the drawing share: one file that needs no other, and in which a model's names stay text.

use std::path::Path;

use anyhow::Result;
use maud::{DOCTYPE, Markup, PreEscaped, html};

use super::terminal::{escaped, note};
use crate::cli::io::replace::replace;

pub(super) const GRAPH_STYLE: &str = include_str!("graph.css");
const POLICY: &str = "default-src 'none'; style-src 'unsafe-inline'; script-src 'unsafe-inline'";

/// The templates escape markup. This spells out what XML forbids, or what would hide part of a name.
pub(super) fn plain(text: &str) -> String {
    escaped(text).replace(['\u{fffe}', '\u{ffff}'], "\u{fffd}")
}

pub(super) fn document(title: &str, body: Markup) -> Markup {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                meta http-equiv="Content-Security-Policy" content=(POLICY);
                title { (plain(title)) }
                style { (PreEscaped(include_str!("page.css"))) (PreEscaped(GRAPH_STYLE)) }
            }
            body {
                main { (body) }
                script { (PreEscaped(include_str!("page.js"))) }
            }
        }
    }
}

pub(super) fn write(path: &Path, markup: Markup) -> Result<()> {
    replace(path, |file| Ok(file.write_all(markup.0.as_bytes())?))?;
    note(format_args!("saved {}", path.display()));
    Ok(())
}
