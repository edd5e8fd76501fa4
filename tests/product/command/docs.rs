//! Keeps the documents true.

use std::collections::BTreeMap;

use super::Folder;

const TABLES_START: &str = "<!-- The rest is written by `DEFROST_UPDATE_DOCS=1 cargo test operator_tables`. -->\n";

fn page(name: &str) -> String {
    String::from_utf8(Folder::repository().read(name)).unwrap()
}

#[test]
fn the_readme_s_first_command_reads_the_ten_digits() {
    let readme = page("README.md");
    let arguments = readme.lines().find_map(|line| line.strip_prefix("cargo run --release -- ")).unwrap();
    let ended = Folder::repository().defrost(arguments);
    ended.exits(0).prints(&["0 1 2 3 4 5 6 7 8 9"]);
    assert!(readme.contains(&ended.stdout), "{}", ended.stdout);
}

#[test]
fn the_walk_to_the_faulty_node_prints_what_it_shows() {
    let walk = page("docs/debugging.md");
    let folder = Folder(Folder::repository().0.join("testdata/digits"));
    let steps: Vec<&str> = walk.split("\n$ defrost ").skip(1).collect();
    assert_eq!(steps.len(), 5);
    for step in steps {
        let lines: Vec<&str> = step.lines().take_while(|line| *line != "```").collect();
        folder.defrost(lines[0]).exits(lines[0].contains("faulty").into()).prints(&lines[1..]);
    }
}

#[test]
fn every_option_is_in_the_manual() {
    let manual = ["command-line", "files", "batch", "compare", "gradients"]
        .map(|name| page(&format!("docs/{name}.md")))
        .concat();
    for command in ["inspect", "run", "batch", "compare", "test", "bench", "grad", "ops"] {
        let help = Folder::repository().defrost(&format!("{command} --help")).stdout;
        for option in help.split([' ', '.', ',', '\n']).filter(|word| word.starts_with("--")) {
            assert!(manual.contains(option), "the manual lacks {option}");
        }
    }
}

#[test]
fn the_operator_tables_are_current() {
    let lists = Folder::repository().defrost("ops --json").json();
    let table = |title: &str, key: &str| {
        let names: Vec<&str> = lists[key].as_array().unwrap().iter().map(|name| name.as_str().unwrap()).collect();
        let mut rows = BTreeMap::<&str, Vec<&str>>::new();
        for name in &names {
            let (group, name) = name.rsplit_once('.').unwrap_or((&name[..1], name));
            rows.entry(group).or_default().push(name);
        }
        let rows: Vec<_> =
            rows.iter().map(|(group, names)| format!("| {group} | `{}` |\n", names.join("` `"))).collect();
        format!("\n## {title}\n\n| | {} operators |\n|---|---|\n{}", names.len(), rows.concat())
    };
    let written = page("docs/operators.md");
    let (prose, _) = written.split_once(TABLES_START).unwrap();
    let current = [prose, TABLES_START, &table("TensorFlow", "tensorflow"), &table("ONNX", "onnx")].concat();
    if std::env::var_os("DEFROST_UPDATE_DOCS").is_some() {
        Folder::repository().write("docs/operators.md", current);
    } else {
        assert!(written == current, "docs/operators.md is stale: run DEFROST_UPDATE_DOCS=1 cargo test operator_tables");
    }
}
