//! A file that is no model is told for what it is, with what to do.

use super::Folder;
use super::files::*;

const LFS_POINTER: &str = "version https://git-lfs.github.com/spec/v1\noid sha256:4d7a\nsize 12345\n";

fn testdata(path: &str) -> Vec<u8> {
    Folder::repository().read(&format!("testdata/{path}"))
}

#[test]
fn a_wrong_file_is_named_for_what_it_is() {
    let zip_of = |member: &str| [&b"PK\x03\x04"[..], &[0; 26], member.as_bytes()].concat();
    let table: [(Vec<u8>, &str, &str); 16] = [
        (LFS_POINTER.into(), "Git LFS pointer", "git lfs pull"),
        (b"\n\n<!DOCTYPE html>\n<html lang=\"en\"><title>404</title>".into(), "web page", "raw file"),
        (b"<?xml version=\"1.0\"?><Error><Code>AccessDenied</Code></Error>".into(), "web page", "raw file"),
        (zip_of("model.onnx"), "zip archive", "unpack"),
        (b"\x1f\x8b\x08\0\0\0\0\0".into(), "gzip archive", "unpack"),
        ([&b"model/"[..], &[0; 251], b"ustar  ", &[0; 760]].concat(), "tar archive", "unpack"),
        (b"\x1c\0\0\0TFL3\x14\0".into(), "TensorFlow Lite", "tf2onnx"),
        (zip_of("model.weights.h5"), "Keras model", ".export("),
        (b"\x89HDF\r\n\x1a\n".into(), "HDF5", ".export("),
        (zip_of("archive/data.pkl"), "PyTorch", "torch.onnx.export"),
        (b"\x80\x02\x8a\x0a\x6c\xfc\x9c\x46\xf9\x20".into(), "PyTorch", "torch.onnx.export"),
        (b"\x40\0\0\0\0\0\0\0{\"w\":{\"dtype\":\"F32\"".into(), "safetensors", "ONNX"),
        (testdata("tensorflow/sharded/model.index"), "checkpoint", ".meta"),
        (npz(&[("x", floats("", &[1.]))]), "NumPy", "--inputs"),
        (b"{\"error\":\"not found\"}".into(), "JSON", "download"),
        (vec![0; 5000], "zeros", "download"),
    ];
    let folder = Folder::new();
    for (contents, what, advice) in table {
        folder.write("model", contents).defrost("inspect model").refuses(&["error: model: it is ", what, advice]);
    }
}

#[test]
fn a_truncated_download_says_how_much_is_missing() {
    let folder = Folder::new();
    let whole = testdata("digits/onnx/model.onnx");
    folder.write("model", &whole[..1000]).defrost("run model").refuses(&["truncated", "has 1000 bytes", "download"]);
}

#[test]
fn a_checkpoint_alone_is_told_however_it_is_named() {
    let folder = Folder::new();
    for file in ["model.index", "model.data-00000-of-00002"] {
        folder.write(&format!("saved/{file}"), testdata(&format!("tensorflow/sharded/{file}")));
    }
    folder.write("saved/checkpoint", "model_checkpoint_path: \"model\"\n");
    for path in ["saved", "saved/model", "saved/checkpoint", "saved/model.data-00000-of-00002"] {
        folder.defrost(&format!("run {path}")).refuses(&["weights but no graph", "--checkpoint"]);
    }
}

#[test]
fn a_folder_points_to_the_model_in_it() {
    let folder = Folder::new();
    folder.write("a/net.onnx", "").defrost("run a").refuses(&["no SavedModel", "net.onnx?"]);
    folder.write("b/1/saved_model.pb", "").defrost("run b").refuses(&["1: the file is empty"]);
    folder.write("c/export/saved_model.pb", "").defrost("run c").refuses(&["no SavedModel", "export?"]);
}

#[test]
fn a_saved_models_graph_stands_for_its_folder_and_its_weights_may_be_pointers() {
    let index = "variables/variables.index";
    let data = "variables/variables.data-00000-of-00001";
    let folder = Folder::new();
    let copy = || {
        for file in ["saved_model.pb", "assets/words.txt", index, data] {
            folder.write(file, testdata(&format!("tensorflow/vocabulary/{file}")));
        }
    };
    let run = |model: &str| folder.defrost(&format!("run {model} --random-inputs"));
    copy();
    assert_eq!(run("saved_model.pb").exits(0).stdout, run(".").exits(0).stdout);
    for file in [index, data] {
        copy();
        folder.write(file, LFS_POINTER);
        run("saved_model.pb").refuses(&[&file[10..], "Git LFS pointer", "git lfs pull"]);
    }
}
