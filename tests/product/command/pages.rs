//! `inspect --draw` and `compare --report`. What needs a browser is in `tests/browser`.

use super::Folder;
use crate::models::*;

const HOSTILE: &str = "<script>alert(1)</script>\"'&\x1b[2J\u{ffff}";

fn chain(names: impl IntoIterator<Item = String>, operator: &str) -> Message {
    let mut previous = "x".to_owned();
    let link = |name: String| node(&name, operator, &[&std::mem::replace(&mut previous, name.clone())]);
    graph([placeholder("x", FLOAT, &[3])].into_iter().chain(names.into_iter().map(link)))
}

#[test]
fn a_small_graph_is_drawn_node_by_node_with_its_shapes() {
    let folder = Folder::new();
    folder.defrost("inspect sums.pb --draw sums.SVG").exits(0).prints(&["Cumsum"]).tells(&["saved sums.SVG"]);
    let drawing = folder.text("sums.SVG");
    assert!(drawing.starts_with("<svg") && drawing.contains(">Cumsum<") && drawing.contains("?×3"), "{drawing}");
    assert_eq!(["<g class", "class=\"head\""].map(|part| drawing.matches(part).count()), [3, 2]);
    folder.defrost("inspect sums.pb --draw sums.png").refuses(&["must end in .svg or .html"]);
}

#[test]
fn a_large_graph_has_a_small_overview_and_each_node_in_one_view() {
    let namings: [fn(usize) -> String; 3] =
        [|n| format!("n{n}"), |n| format!("net/block{}/n{n}", n / 100), |n| format!("scope{}/n{n}", n % 7)];
    let folder = Folder::new();
    for naming in namings {
        // What is not supported can be drawn too.
        folder.write("model.pb", chain((0..2000).map(naming), "Mystery"));
        folder.defrost("inspect model.pb --draw graph.html").exits(0);
        let page = folder.text("graph.html");
        let boxes: Vec<usize> = page.split("<svg").skip(1).map(|view| view.matches("<g class").count()).collect();
        assert!(boxes[0] > 5 && boxes.iter().all(|&count| count < 70), "{boxes:?}");
        assert_eq!(page.matches(" id=\"node-").count(), 2001);
    }
}

#[test]
fn names_stay_text_in_the_page_the_drawing_and_the_terminal() {
    let folder = Folder::new();
    folder.write("a.pb", chain([HOSTILE.to_owned()], "Neg")).write("b.pb", chain([HOSTILE.to_owned()], "Abs"));
    let ended = folder.defrost("compare a.pb --against b.pb --report report.html");
    assert!(!ended.exits(1).prints(&["first diverging node: `<script>", "\\u001b[2J"]).stdout.contains('\x1b'));
    for (file, scripts) in [("report.html", 1), ("graph.html", 1), ("graph.svg", 0)] {
        if file.starts_with("graph") {
            folder.defrost(&format!("inspect a.pb --draw {file}")).exits(0);
        }
        let text = folder.text(file);
        assert!(text.contains("&lt;script&gt;alert(1)&lt;/script&gt;&quot;'&amp;\\u001b[2J"), "{file}");
        assert!(text.matches("<script").count() == scripts && !text.contains(['\x1b', '\u{ffff}']), "{file}");
    }
}
