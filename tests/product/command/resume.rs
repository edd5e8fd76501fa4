//! `defrost batch --resume`

use std::fs;
use std::process::Stdio;

use super::Folder;
use super::batch::rows;
use super::files::*;
use crate::models::*;

impl Folder {
    /// Runs a job to its end, and cuts its results off inside the third line. Gives the whole results.
    fn stop(&self, command: &str, results: &str) -> String {
        let _ = fs::remove_file(self.0.join(results));
        self.defrost(&format!("{command} --save {results}")).exits(0);
        let whole = self.text(results);
        let two_lines: usize = whole.split_inclusive('\n').take(2).map(str::len).sum();
        self.write(results, &whole[..two_lines + 5]);
        whole
    }

    #[track_caller]
    fn refuses_to_resume(&self, command: &str, results: &str, cause: &str) {
        let files =
            || [results.to_owned(), format!("{results}.defrost-job")].map(|name| fs::read(self.0.join(name)).ok());
        let before = files();
        self.defrost(&format!("{command} --save {results} --resume")).refuses(&[cause]);
        assert_eq!(files(), before, "{command}");
    }

    /// A copy of the jobs that release 0.1.0 began.
    fn with_released_jobs() -> Self {
        let folder = Self::new();
        for entry in Self::repository().0.join("testdata/stopped-batch").read_dir().unwrap() {
            let entry = entry.unwrap();
            folder.write(entry.file_name().to_str().unwrap(), fs::read(entry.path()).unwrap());
        }
        folder
    }
}

#[test]
fn a_job_resumes_from_any_byte_of_its_results() {
    let folder = Folder::new();
    folder.write("m.pb", passing(STRING, &[-1])).write("x.jsonl", "\"a\\n\\\"b\"\n\"é\"\n");
    for name in ["y.csv", "y.jsonl"] {
        let command = format!("batch m.pb x.jsonl --save {name} --resume");
        folder.defrost(&command).exits(0);
        let whole = folder.read(name);
        for len in (0..=whole.len()).step_by(if name == "y.csv" { 1 } else { 9 }) {
            folder.write(name, &whole[..len]).defrost(&command).exits(0);
            assert_eq!(folder.read(name), whole, "from {len} bytes");
        }
    }
}

#[test]
#[cfg(unix)]
fn a_killed_job_resumes_with_every_item_once() {
    let folder = Folder::new();
    folder.write("whole/in.csv", rows(0..3000));
    let expected = folder.defrost("batch sums.pb whole/in.csv").stdout.replace("whole/", "");
    // The job waits at a named pipe, so the kill is sure to find it unfinished.
    assert!(std::process::Command::new("mkfifo").arg(folder.0.join("more.csv")).status().unwrap().success());
    folder.write("in.csv", rows(0..3000));
    let mut job = folder.command("batch sums.pb in.csv more.csv --save out.csv").stderr(Stdio::null()).spawn().unwrap();
    let pipe = std::fs::File::options().write(true).open(folder.0.join("more.csv")).unwrap();
    folder.defrost("batch sums.pb in.csv --save out.csv --resume").refuses(&["another job is writing"]);
    job.kill().unwrap();
    job.wait().unwrap();
    drop(pipe);
    assert!((2000..3000).contains(&folder.text("out.csv").lines().count()));
    folder.defrost("batch sums.pb in.csv --save out.csv --resume").exits(0).tells(&["were done before"]);
    assert_eq!(folder.text("out.csv"), expected);
}

#[test]
fn resuming_retries_failures_and_spares_other_files() {
    let folder = Folder::new();
    folder.write("in.csv", "1,2,3\n4,x,6\n7,8,9\n").defrost("batch sums.pb in.csv --save out.csv").exits(2);
    folder.defrost("batch sums.pb in.csv --save out.csv").refuses(&["out.csv: it exists already", "--resume"]);
    folder.write("in.csv", "1,2,3\n4,5,6\n7,8,9\n");
    folder.defrost("batch sums.pb in.csv --save out.csv --resume -o sums").refuses(&["another --output"]);
    folder.defrost("batch sums.pb in.csv --save out.csv --resume").exits(0).tells(&["scored 1 of 1", "2 were done"]);
    assert!(folder.text("out.csv").ends_with("in.csv#3,14.0,30.0,48.0\nin.csv#2,8.0,18.0,30.0\n"));
    folder
        .write("mine.csv", "a,b\n1,2")
        .defrost("batch sums.pb in.csv --save mine.csv --resume")
        .refuses(&["mine.csv"]);
    assert_eq!(folder.text("mine.csv"), "a,b\n1,2");
}

#[test]
fn a_file_that_holds_no_results_of_the_job_loses_no_byte() {
    let table = [
        ("mine.csv", "item,size\npipe,12\" long\nhat,3\ncap,4\n"),
        ("mine.csv", "item,size\npipe,\"12 long\nhat,3\ncap,4\n"),
        ("mine.csv", "item,size\nhat,3\ncap,4"),
        ("mine.csv", "item,size"),
        ("mine.csv", "item,twice[0],twice[1],twice[2]\nhat,1,2,3"),
        ("mine.csv", "item,twice[0],twice[1],twice[2]\nhat,1,2,3\n"),
        ("mine.jsonl", "{\"item\":\"hat\"}"),
        ("mine.jsonl", "{\"item\":\"hat\",\"twice\":1}\n"),
    ];
    let folder = Folder::new();
    folder.write("in.csv", rows(0..3));
    for (name, contents) in table {
        folder.write(name, contents).refuses_to_resume("batch sums.pb in.csv", name, "does not hold the results");
    }
    folder.write("other.csv", "item,y\nin.csv#1,3.0\nin.csv#2,4");
    folder.refuses_to_resume("batch sums.pb in.csv", "other.csv", "earlier ones have `y`");
}

#[test]
fn the_results_of_another_model_are_not_joined() {
    let folder = Folder::new();
    let negating = graph([placeholder("x", FLOAT, &[-1, 3]), node("y", "Neg", &["x"])]);
    folder.write("in.csv", rows(0..5)).write("other.pb", &negating);
    for results in ["out.csv", "out.jsonl"] {
        folder.write("m.pb", passing(FLOAT, &[-1, 3])).write("copy.pb", passing(FLOAT, &[-1, 3]));
        let whole = folder.stop("batch m.pb in.csv", results);
        folder.refuses_to_resume("batch other.pb in.csv", results, "another model");
        folder.write("m.pb", &negating).refuses_to_resume("batch m.pb in.csv", results, "another model");
        let options = "--resume --threads 1 --batch-size 2 --no-optimize";
        folder.defrost(&format!("batch copy.pb in.csv --save {results} {options}")).exits(0);
        assert_eq!(folder.text(results), whole);
        // The record stays after the job, and makes way for a new job once the results are removed.
        folder.write("more.csv", rows(5..7)).refuses_to_resume("batch m.pb more.csv", results, "another model");
        folder.stop("batch other.pb in.csv", results);
        folder.defrost(&format!("batch other.pb in.csv --save {results} --resume")).exits(0);
    }
}

#[test]
fn results_are_never_written_into_the_job_s_own_files() {
    let folder = Folder::new();
    folder.write("in.csv", rows(0..3)).write("m.pb", passing(STRING, &[-1])).write("empty.csv", "");
    folder.defrost("batch sums.pb in.csv --save out.csv").exits(0);
    folder.defrost("batch m.pb out.csv --columns item --save out.jsonl").exits(0);
    folder.write("model.csv", running_sums());
    let table = [
        ("batch sums.pb in.csv", "./in.csv"),
        ("batch sums.pb in.csv out.csv", "out.csv"),
        ("batch sums.pb in.csv empty.csv", "empty.csv"),
        ("batch m.pb out.jsonl", "out.jsonl"),
        ("batch model.csv in.csv", "model.csv"),
        ("batch sums.pb in.csv --labels out.csv", "out.csv"),
    ];
    for (command, results) in table {
        folder.refuses_to_resume(command, results, "one of the command's own files");
    }
}

#[test]
fn a_model_s_weights_in_other_files_are_part_of_it() {
    let entry = |key: &str, value: &str| message().bytes(1, key).bytes(2, value);
    let weights = message().int(1, 3).int(2, 1).bytes(8, "w").bytes(13, entry("location", "w.bin")).int(14, 1);
    let constant = onnx_node("Constant", &[], "w").bytes(5, message().bytes(1, "value").bytes(5, weights).int(20, 4));
    let model = onnx_model(&[("x", onnx_floats(&["n", "k"]))], &[constant, onnx_node("Mul", &["x", "w"], "y")]);
    let folder = Folder::new();
    folder.write("m.onnx", model).write("w.bin", packed(&[1f32, 2., 3.])).write("in.csv", rows(0..4));
    folder.stop("batch m.onnx in.csv", "out.csv");
    folder.write("w.bin", packed(&[1f32, 2., 4.])).refuses_to_resume("batch m.onnx in.csv", "out.csv", "another model");
}

#[test]
fn options_that_decide_the_results_must_stay() {
    let folder = Folder::new();
    folder.write("in.csv", "id,a,b,c\nu,1,2,3\nv,4,5,6\nw,7,8,9\n").write("m.onnx", onnx_difference());
    folder
        .write("abc.txt", "a\nb\nc\n")
        .write("cba.txt", "c\nb\na\n")
        .write("pixels.pb", passing(FLOAT, &[-1, 1, 1, 3]));
    for name in ["a", "b", "c"] {
        folder.write(&format!("in/{name}.png"), png(1, 1, &[1, 2, 3]));
    }
    let table = [
        ("sums.pb in.csv", "--columns a..c", "--columns c,b,a", "in.csv#1 has changed"),
        ("sums.pb in.csv --columns a..c", "--keep id", "--keep a", "in.csv#1 has changed"),
        ("sums.pb in.csv --keep id", "--seed 1", "--seed 2", "another --seed (then: 1)"),
        ("sums.pb in.csv --keep id", "--labels abc.txt", "--labels cba.txt", "another --labels"),
        ("sums.pb in.csv --keep id", "", "--verbatim", "another --verbatim"),
        ("m.onnx in.csv --columns a", "-i b=[1]", "-i b=[2]", "another value for `b`"),
        ("pixels.pb in", "--normalize bytes", "--normalize signed", "another --normalize"),
        ("pixels.pb in", "--mean 0.1,123.68,7", "--mean 0.2,123.68,7", "another --mean"),
        ("pixels.pb in", "", "--bgr", "another --bgr"),
    ];
    for (job, first, second, cause) in table {
        let whole = folder.stop(&format!("batch {job} {first}"), "out.csv");
        folder.refuses_to_resume(&format!("batch {job} {second}"), "out.csv", cause);
        folder.defrost(&format!("batch {job} {first} --save out.csv --resume")).exits(0);
        assert_eq!(folder.text("out.csv"), whole);
    }
}

#[test]
fn only_items_without_a_result_may_change() {
    let folder = Folder::new();
    let table = [
        ("in.csv", "1,2,3\n4,5,6\n7,8,9\n", "0,0,0\n1,2,3\n4,5,6\n7,8,9\n"),
        ("in.csv", "1,2,3\n4,5,6\n7,8,9\n", "1,oops,3\n4,5,6\n7,8,9\n"),
        ("in.jsonl", "[1,2,3]\n[4,5,6]\n[7,8,9]\n", "[1,2,4]\n[4,5,6]\n[7,8,9]\n"),
    ];
    for (name, before, after) in table {
        folder.write(name, before).stop(&format!("batch sums.pb {name}"), "out.csv");
        folder.write(name, after).refuses_to_resume(&format!("batch sums.pb {name}"), "out.csv", "#1 has changed");
    }
    folder.write("in/a.npy", floats("3,", &[1., 2., 3.])).write("in/b.npy", floats("3,", &[4., 5., 6.]));
    folder.stop("batch sums.pb in", "out.csv");
    folder.write("in/a.npy", floats("3,", &[1., 2., 4.]));
    folder.refuses_to_resume("batch sums.pb in", "out.csv", "a.npy has changed");

    // The flag that an error asks for may be added, and so may rows.
    folder.write("in.csv", "1;2;3\n1,500;0;0\n").defrost("batch sums.pb in.csv -o x --save x.csv").exits(2);
    folder.write("in.csv", "1;2;3\n1,500;0;0\n4;5;6\n");
    folder.defrost("batch sums.pb in.csv -o x --save x.csv --resume --decimal comma").exits(0);
    assert!(folder.text("x.csv").ends_with("#1,1.0,2.0,3.0\nin.csv#2,1.5,0.0,0.0\nin.csv#3,4.0,5.0,6.0\n"));
}

#[test]
#[cfg(unix)]
fn a_file_under_another_spelling_is_the_same_file() {
    let folder = Folder::new();
    folder.write("data/in.csv", rows(0..4));
    for name in ["a", "b", "c/d"] {
        folder.write(&format!("data/arrays/{name}.npy"), floats("3,", &[1., 2., 3.]));
    }
    std::os::unix::fs::symlink("data", folder.0.join("link")).unwrap();
    for input in ["in.csv", "arrays"] {
        for start in ["./data", "data/../data", "link", folder.0.join("data").to_str().unwrap()] {
            let whole = folder.stop(&format!("batch sums.pb data/{input}"), "out.csv");
            let mut resumed = folder.command("batch ./sums.pb --save ./out.csv --resume");
            assert!(resumed.arg(format!("{start}/{input}")).output().unwrap().status.success());
            assert_eq!(folder.text("out.csv"), whole, "{start}/{input}");
        }
        let whole = folder.stop(&format!("batch sums.pb data/{input}"), "out.csv");
        Folder(folder.0.join("data")).defrost(&format!("batch ../sums.pb {input} --save ../out.csv --resume")).exits(0);
        assert_eq!(folder.text("out.csv"), whole);
    }
}

#[test]
fn a_job_that_the_first_release_began_resumes() {
    let folder = Folder::with_released_jobs();
    let table = [
        ("plain.csv --keep id", "plain.out.csv"),
        ("./plain.csv --keep id", "plain.out.jsonl"),
        ("numbered.csv --columns 2..4 --header yes", "numbered.header.csv"),
    ];
    for (job, results) in table {
        folder.defrost(&format!("batch square.pbtxt {job} --save {results} --resume")).exits(0).tells(&["were done"]);
        let fresh =
            folder.stop(&format!("batch square.pbtxt {}", job.trim_start_matches("./")), &format!("new-{results}"));
        assert_eq!(folder.text(results), fresh);
    }
    folder.refuses_to_resume("batch sums.pb plain.csv --keep id", "plain.out.csv", "another --output");
}

#[test]
fn a_job_of_the_first_release_is_refused_if_its_rows_have_other_numbers_now() {
    let folder = Folder::with_released_jobs();
    let table = [
        ("gaps.csv", "gaps.out.csv", "numbered the rows of gaps.csv otherwise from line 4 on"),
        ("gaps.jsonl", "gaps.lines.csv", "numbered the rows of gaps.jsonl otherwise from line 3 on"),
        ("missing.csv", "missing.out.csv", "numbered the rows of missing.csv otherwise from line 2 on"),
        ("numbered.csv --columns 2..4", "numbered.out.csv", "may be a header or data"),
        ("numbered.csv --columns 2..4 --header yes", "numbered.out.csv", "numbered.csv#1 has another result now"),
    ];
    for (job, results, cause) in table {
        folder.refuses_to_resume(&format!("batch square.pbtxt {job}"), results, cause);
    }
}
