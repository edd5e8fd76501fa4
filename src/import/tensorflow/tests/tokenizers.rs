//! tensorflow-text's operators, against the values that it gave to `testdata/tensorflow/make_tokenizers.py`.

use super::run;

#[test]
fn tokens_and_offsets_are_tensorflow_s() {
    let graph = include_str!("../../../../testdata/tensorflow/tokenizers.pbtxt");
    let names: Vec<&str> = graph.split("name: \"got/").skip(1).filter_map(|rest| rest.split('"').next()).collect();
    assert_eq!(names.len(), 18);
    for name in names {
        let [got, expected] = ["got", "expected"].map(|side| run(graph, &[], &format!("{side}/{name}")).unwrap());
        assert_eq!(got, expected, "{name}");
    }
}
