//! The public API.

use defrost::ndarray::{Array4, array};
use defrost::{DType, ErrorKind, Model, Options, Port, Size, Tensor};

use crate::models::*;

fn sums() -> Model {
    Model::from_bytes(running_sums().as_ref()).unwrap()
}

fn drawn_seven() -> Array4<f32> {
    let rows = ["..####..", ".....#..", ".....#..", "..#####.", "....#...", "...#....", "...#....", "..##...."];
    Array4::from_shape_fn((1, 8, 8, 1), |(_, y, x, _)| f32::from(rows[y].as_bytes()[x] == b'#'))
}

#[test]
fn both_formats_read_a_digit() {
    for path in DIGITS {
        let outputs = Model::load(path).unwrap().run([("image", drawn_seven())]).unwrap();
        assert_eq!(outputs.get("digit").unwrap().as_slice::<i64>().unwrap(), [7], "{path}");
        assert!((outputs.get("probabilities").unwrap().view::<f32>().unwrap().sum() - 1.0).abs() < 1e-5);
    }
}

#[test]
fn ports_tell_names_types_and_shapes() {
    for path in DIGITS {
        let model = Model::load(path).unwrap();
        let ports = [model.inputs().unwrap(), model.outputs()].concat();
        let sizes = |port: &Port| port.shape().sizes().unwrap().iter().map(Size::known).collect::<Vec<_>>();
        let found: Vec<_> = ports.iter().map(|port| (port.name(), port.dtype(), sizes(port))).collect();
        let expected = [
            ("image", DType::F32, vec![None, Some(8), Some(8), Some(1)]),
            ("probabilities", DType::F32, vec![None, Some(10)]),
            ("digit", DType::I64, vec![None]),
        ];
        assert_eq!(found, expected, "{path}");
    }
}

#[test]
fn a_session_takes_changing_shapes_and_leaves_earlier_outputs_alone() {
    let mut session = sums().session(Options::default());
    let first = session.run([("x", array![[1f32, 2., 3.]])]).unwrap();
    let second = session.run([("x", array![[1f32, 0.], [1., 0.], [1., 5.]].t())]).unwrap();
    let third = session.run([("x", Tensor::new::<f32>(&[0, 3], &[]).unwrap())]).unwrap();
    assert_eq!(first[0].view::<f32>().unwrap(), array![[2., 6., 12.]].into_dyn());
    assert_eq!(second[0].view::<f32>().unwrap(), array![[2., 4., 6.], [0., 0., 10.]].into_dyn());
    assert_eq!(third[0].shape(), [0, 3]);
}

#[test]
fn inner_tensors_can_be_fed_and_fetched() {
    let fetched = sums().session(Options::default().outputs(["sums:0"])).run([("x", array![[1f32, 2., 3.]])]).unwrap();
    assert_eq!(fetched.get("sums:0").unwrap().as_slice::<f32>().unwrap(), [1., 3., 6.]);
    let fed = sums().run([("sums", array![5f32])]).unwrap();
    assert_eq!(fed[0].as_slice::<f32>().unwrap(), [10.]);
}

#[test]
fn threads_share_a_model_and_agree_whatever_their_number() {
    let model = Model::load(DIGITS[0]).unwrap();
    let images = Array4::from_shape_fn((64, 8, 8, 1), |(n, y, x, _)| ((n * 31 + y * 7 + x * x) % 17) as f32 / 16.0);
    let run = |threads| model.session(Options::default().threads(threads)).run([("image", &images)]).unwrap();
    let results = std::thread::scope(|scope| {
        [1, 2, 3].map(|threads| scope.spawn(move || run(threads))).map(|thread| thread.join().unwrap())
    });
    assert!(results.iter().all(|outputs| outputs[0] == results[0][0]));
}

#[test]
fn errors_tell_their_kind_and_leave_the_session_usable() {
    assert_eq!(Model::load("no/such/model.pb").unwrap_err().kind(), ErrorKind::Io);
    assert_eq!(Model::from_bytes([]).unwrap_err().kind(), ErrorKind::Invalid);
    let mut session = sums().session(Options::default());
    let error = session.run([("x", array![1f32, 2., 3.])]).unwrap_err();
    assert_eq!((error.kind(), error.hint()), (ErrorKind::Input, Some("the batch axis seems to be missing")));
    let outputs = session.run([("x", array![[1f32, 2., 3.]])]).unwrap();
    assert_eq!(outputs[0].shape(), [1, 3]);
    assert!(outputs[0].view::<f64>().is_err());
}

#[test]
fn shapes_are_known_through_lists_and_through_sets_of_constants() {
    let float = || message().int(6, FLOAT);
    let nodes = [
        placeholder("x", FLOAT, &[5, 3]),
        constant("any", INT32, &[], packed(&[-1])),
        node("rows", "TensorListFromTensor", &["x", "any"]).attr("element_dtype", float()),
        node("both", "TensorListConcatLists", &["rows", "rows"]).attr("element_dtype", float()),
        node("stacked", "TensorListStack", &["both", "any"]).attr("element_dtype", float()),
        constant("all", INT32, &[3], packed(&[0, 1, 2])),
        constant("some", INT32, &[1], packed(&[1])),
        node("others", "ListDiff", &["all", "some"]),
        node("picked", "Gather", &["x", "others"]),
    ];
    let ports: Vec<_> =
        Model::from_bytes(graph(nodes).as_ref()).unwrap().outputs().iter().map(Port::to_string).collect();
    assert_eq!(ports, ["stacked: float32 [10, 3]", "picked: float32 [2, 3]"]);
}
