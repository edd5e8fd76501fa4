//! Runs the `defrost` command in a scratch folder.

mod bad_files;
mod bad_models;
mod batch;
mod batch_independence;
mod cases;
mod compare;
mod divergence;
mod docs;
mod exact_values;
mod examples;
mod faults;
mod files;
mod first_steps;
mod grad;
mod inputs;
mod limits;
mod pages;
mod pictures;
mod reports;
mod resume;
mod run;
#[cfg(unix)]
mod saving;
mod tables;
mod wrong_files;

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use serde_json::Value;

use crate::models::running_sums;

const DEFROST: &str = env!("CARGO_BIN_EXE_defrost");

struct Folder(PathBuf);

impl Folder {
    /// A folder of this test's own, which holds [`running_sums`] as `sums.pb`.
    fn new() -> Self {
        let test = std::thread::current().name().unwrap().replace("::", "-");
        let folder = Self(PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(test));
        let _ = fs::remove_dir_all(&folder.0);
        folder.write("sums.pb", running_sums());
        folder
    }

    fn repository() -> Self {
        Self(env!("CARGO_MANIFEST_DIR").into())
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> &Self {
        let path = self.0.join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, contents).unwrap();
        self
    }

    fn read(&self, name: &str) -> Vec<u8> {
        fs::read(self.0.join(name)).unwrap()
    }

    fn text(&self, name: &str) -> String {
        String::from_utf8(self.read(name)).unwrap()
    }

    fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(DEFROST);
        command.current_dir(&self.0).args(arguments.split_whitespace());
        command
    }

    fn defrost(&self, arguments: &str) -> Ended {
        let output = self.command(arguments).output().unwrap();
        let [stdout, stderr] = [output.stdout, output.stderr].map(|bytes| String::from_utf8(bytes).unwrap());
        Ended { arguments: arguments.to_owned(), status: output.status.code(), stdout, stderr }
    }
}

struct Ended {
    arguments: String,
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Ended {
    #[track_caller]
    fn exits(&self, status: i32) -> &Self {
        assert_eq!(self.status, Some(status), "defrost {}\n{}{}", self.arguments, self.stdout, self.stderr);
        self
    }

    #[track_caller]
    fn prints(&self, parts: &[&str]) -> &Self {
        self.check(&self.stdout, parts)
    }

    #[track_caller]
    fn tells(&self, parts: &[&str]) -> &Self {
        self.check(&self.stderr, parts)
    }

    #[track_caller]
    fn refuses(&self, parts: &[&str]) {
        assert_eq!(self.exits(2).tells(&["error: "]).tells(parts).stdout, "");
    }

    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("defrost {}\n{}", self.arguments, self.stderr))
    }

    #[track_caller]
    fn check(&self, text: &str, parts: &[&str]) -> &Self {
        for part in parts {
            assert!(text.contains(part), "defrost {} did not write {part:?}, but:\n{text}", self.arguments);
        }
        self
    }
}
