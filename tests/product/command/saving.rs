//! What the options that write do to the files that are there.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use super::Folder;
use super::files::*;
use crate::models::*;

const RUN: &str = "run sums.pb -i x=[[1,2,3]]";

#[track_caller]
fn assert_protected(folder: &Folder, command: &str, file: &str) {
    let before = folder.read(file);
    folder.defrost(&format!("{command} {file}")).refuses(&["would overwrite"]);
    assert_eq!(folder.read(file), before);
}

#[test]
fn no_option_overwrites_a_file_that_the_command_reads() {
    let folder = Folder::new();
    folder.write("m.pb", identity(FLOAT)).write("other.pb", identity(FLOAT)).write("labels.txt", "a\nb\n");
    folder.write("x.npy", floats("2,", &[1.0, 2.0])).write("y.npy", floats("2,", &[1.0, 2.0]));
    folder.write("x.npz", npz(&[("x", folder.read("x.npy"))])).write("sub/empty", "");
    symlink("m.pb", folder.0.join("soft.svg")).unwrap();
    fs::hard_link(folder.0.join("m.pb"), folder.0.join("hard.svg")).unwrap();
    let commands = [
        "run m.pb -i x.npy --save",
        "grad m.pb -i x=x.npy --of y --wrt x --save",
        "bench m.pb -i x=@x.npy --trace",
        "compare m.pb -i ./x.npy --against unoptimized --report",
    ];
    for command in commands {
        for file in ["m.pb", "sub/../m.pb", "soft.svg", "hard.svg", "x.npy"] {
            assert_protected(&folder, command, file);
        }
    }
    assert_protected(folder.write("in.csv", "1,2\n"), "batch m.pb in.csv --resume --save", "in.csv");
    assert_protected(&folder, "inspect m.pb --draw", "hard.svg");
    assert_protected(&folder, "run soft.svg -i x.npy --save", "m.pb");
    assert_protected(&folder, "run m.pb --inputs x.npz --save", "x.npz");
    assert_protected(&folder, "run m.pb -i x.npy --labels labels.txt --save", "labels.txt");
    assert_protected(&folder, "grad m.pb -i x.npy --of y --wrt x --upstream y.npy --save", "y.npy");
    assert_protected(&folder, "compare m.pb -i x.npy --expected y=y.npy --report", "y.npy");
    assert_protected(&folder, "compare m.pb -i x.npy --against other.pb --report", "other.pb");
    folder.defrost("run m.pb -i x.npy --save y.npy").exits(0);
}

#[test]
fn the_files_that_a_model_refers_to_are_protected_too() {
    let folder = Folder::new();
    folder.write("m.onnx", onnx_external("data/w", 1)).write("data/w", packed(&[1f32]));
    assert_protected(&folder, "run m.onnx --save", "data/w");

    let data = Folder::repository().0.join(TENSORFLOW_DATA);
    copy_folder(&data, &folder.0);
    folder.write("vocabulary/fingerprint.pb", "1");
    let saved_model = ["saved_model.pb", "fingerprint.pb", "variables/variables.index", "assets/words.txt"];
    for file in saved_model {
        assert_protected(&folder, "run vocabulary --save", &format!("vocabulary/{file}"));
    }
    for file in ["sharded/model.index", "sharded/model.data-00001-of-00002"] {
        assert_protected(&folder, "run sharded/model.meta --save", file);
        assert_protected(&folder, "run sums.pb --checkpoint sharded --save", file);
    }
}

#[test]
fn a_saved_file_keeps_its_mode_and_its_links() {
    let folder = Folder::new();
    let real = folder.0.join("store/y.json");
    folder.write("store/empty", "");
    symlink("store/y.json", folder.0.join("y.json")).unwrap();
    folder.defrost(&format!("{RUN} --save y.json")).exits(0);
    let saved = folder.read("store/y.json");
    for mode in [0o600, 0o640, 0o666] {
        folder.write("store/y.json", "old");
        fs::set_permissions(&real, Permissions::from_mode(mode)).unwrap();
        folder.defrost(&format!("{RUN} --save y.json")).exits(0);
        assert_eq!(real.metadata().unwrap().permissions().mode() & 0o777, mode);
        assert_eq!(folder.read("store/y.json"), saved);
    }
    assert!(folder.0.join("y.json").is_symlink());
    symlink("circle", folder.0.join("circle")).unwrap();
    folder.defrost(&format!("{RUN} --save circle")).refuses(&["circle"]);
}

#[test]
fn standard_output_gets_the_file_and_nothing_else() {
    let folder = Folder::new();
    folder.defrost(&format!("{RUN} --save y.npz")).exits(0);
    let command = || folder.command(&format!("{RUN} --save /dev/stdout"));
    assert_eq!(command().output().unwrap().stdout, folder.read("y.npz"));

    let log = File::options().append(true).open(folder.write("log", "before").0.join("log")).unwrap();
    assert!(command().stdout(log).output().unwrap().status.success());
    assert_eq!(folder.read("log"), [&b"before"[..], &folder.read("y.npz")].concat());
    folder.defrost(&format!("{RUN} --save /dev/null")).exits(0);
}
