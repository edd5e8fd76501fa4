//! Graphs that are built by hand.

use defrost::ndarray::{Array1, Array2, Array4, array};
use defrost::{
    Axes, DType, ErrorKind, Expr, Graph, Model, Options, Padding, Result, Scan, SequenceAxes, Shape, Tensor,
};

use crate::models::*;

fn floats(tensor: &Tensor) -> &[f32] {
    tensor.as_slice().unwrap()
}

#[test]
fn each_operator_computes_what_its_name_says() -> Result<()> {
    let graph = Graph::new();
    let x = graph.placeholder("x", DType::F32, ["n"])?;
    let y = graph.constant(array![4f32, 1., 0.25])?;
    let each = |function: fn(f32) -> f32| [-1.5, 1., 2.].map(function).to_vec();
    let of_y = |function: fn(f32) -> f32| [4., 1., 0.25].map(function).to_vec();
    let total = each(f32::exp).iter().sum::<f32>();
    let deviation = (6.5f32 / 3.0).sqrt();
    let image = x.reshape(&[1, -1, 1])?;
    let indices = graph.constant(array![2, 0])?;
    let table = [
        (x * y + x, vec![-7.5, 2., 2.5]),
        (x - y / x, vec![-1.5 + 4. / 1.5, 0., 1.875]),
        (1.0 - x, each(|x| 1.0 - x)),
        (3.0 / x, each(|x| 3.0 / x)),
        (-x, each(|x| -x)),
        (x.abs(), each(f32::abs)),
        (x.floor(), each(f32::floor)),
        (y.sqrt(), of_y(f32::sqrt)),
        (y.log(), of_y(f32::ln)),
        (x.exp(), each(f32::exp)),
        (x.sin(), each(f32::sin)),
        (x.cos(), each(f32::cos)),
        (x.tanh(), each(f32::tanh)),
        (x.sigmoid(), each(|x| 1.0 / (1.0 + (-x).exp()))),
        (x.relu(), vec![0., 1., 2.]),
        (x.gelu(), vec![-0.100211, 0.841345, 1.9545]),
        (x.pow(3), each(|x| x * x * x)),
        (x.maximum(y), vec![4., 1., 2.]),
        (x.minimum(0), vec![-1.5, 0., 0.]),
        (x.less(y), vec![1., 0., 0.]),
        (x.less_equal(y), vec![1., 1., 0.]),
        (x.greater(y)? | x.equal(y), vec![0., 1., 1.]),
        (x.greater_equal(y)? & !x.equal(1)?, vec![0., 0., 1.]),
        (x.greater(0)?.select(y, 9), vec![9., 1., 0.25]),
        (x.cast(DType::I32)? / 2, vec![0., 0., 1.]),
        (x.sum(..), vec![1.5]),
        (x.mean(0), vec![0.5]),
        (x.max(-1)? - x.min([0]), vec![3.5]),
        (Ok(x.top_k(2)?[0]), vec![2., 1.]),
        (Ok(x.top_k(2)?[1]), vec![2., 1.]),
        (x.slice(0, -2, i64::MAX), vec![1., 2.]),
        (x.gather(indices, 0), vec![2., -1.5]),
        (graph.concat(&[x, y], 0)?.reshape(&[2, 3])?.transpose(&[1, 0]), vec![-1.5, 4., 1., 1., 2., 0.25]),
        (x.matmul(y), vec![-4.5]),
        (x.softmax(0), each(f32::exp).iter().map(|power| power / total).collect()),
        (x.log_softmax(0), each(|x| x).iter().map(|x| x - total.ln()).collect()),
        (x.normalize(0, 0.0), vec![-2. / deviation, 0.5 / deviation, 1.5 / deviation]),
        (image.conv(y.reshape(&[3, 1, 1])?, &[1], Padding::Same), vec![-1.25, -4.5, 6.]),
        (image.max_pool(&[2], &[1], Padding::Valid), vec![1., 2.]),
        (image.average_pool(&[2], &[2], Padding::Same), vec![-0.25, 2.]),
    ];
    for (row, (result, expected)) in table.into_iter().enumerate() {
        let outputs = graph.finish([("y", result?.cast(DType::F32)?)])?.run([("x", array![-1.5f32, 1., 2.])])?;
        let got = floats(&outputs[0]);
        let is_close = got.len() == expected.len() && got.iter().zip(&expected).all(|(a, b)| (a - b).abs() < 1e-5);
        assert!(is_close, "row {row}: {got:?} is not {expected:?}");
    }
    Ok(())
}

#[test]
fn named_sizes_are_carried_through() -> Result<()> {
    let graph = Graph::new();
    let x = graph.placeholder("x", DType::F32, ("batch", "seq", 384))?;
    let open = graph.placeholder("open", DType::F32, Shape::UNKNOWN)?;
    for (result, text) in [
        (graph.concat(&[x, x], 1), "float32 [batch, 2*seq, 384]"),
        (x.reshape(&[0, 0, 12, -1])?.transpose(&[0, 2, 1, 3]), "float32 [batch, 12, seq, 32]"),
        (x.reshape(&[-1, 192]), "float32 [2*batch*seq, 192]"),
        (x.matmul(x.transpose(&[0, 2, 1])?), "float32 [batch, seq, seq]"),
        (x.slice(1, 1, i64::MAX)?.unsqueeze(0), "float32 [1, batch, seq-1, 384]"),
        (x.slice(1, 0, 512), "float32 [batch, min(seq, 512), 384]"),
        (x + x.slice(1, 0, 512), "float32 [batch, seq, 384]"),
        (x.max_pool(&[3], &[2], Padding::Same), "float32 [batch, ceil(seq/2), 384]"),
        (x.cumsum([0, 2], Scan::default()), "float32 [batch, seq, 384]"),
        (x.cumsum(.., Scan::default()), "float32 [batch, seq, 384]"),
        (x.argmax(Axes::keep([0, 2])), "int64 [1, seq, 1]"),
        (x.greater(0)?.last_index(1), "int64 [batch, 384]"),
        (open.argmax(-1), "int64 [...]"),
        (open.argmin(..), "int64 []"),
    ] {
        assert_eq!(result?.to_string(), text);
    }
    let model = graph.finish([("twice", graph.concat(&[x, x], 1)?)])?;
    assert_eq!(model.outputs()[0].tensor_type().to_string(), "float32 [batch, 2*seq, 384]");
    Ok(())
}

#[test]
fn a_mismatch_is_an_error_of_its_call_and_leaves_the_graph_usable() -> Result<()> {
    let graph = Graph::new();
    let other = Graph::new();
    let x = graph.placeholder("x", DType::F32, ("batch", 3))?;
    let pair = graph.constant(array![1f32, 2.])?;
    let counts = graph.constant(array![1u8, 2, 3])?;
    let open = graph.placeholder("open", DType::F32, Shape::UNKNOWN)?;
    let digits = Model::load("testdata/digits/onnx/model.onnx")?;
    let table: [(Result<Expr>, &str); 13] = [
        (x + pair, "add: the shapes [batch, 3] and [2] don't broadcast"),
        (x + x * counts, "mul: input 1 is uint8, but input 0 is float32"),
        (x.matmul(pair), "3 columns meet 2 rows"),
        (counts * 0.5, "0.5 is no uint8"),
        (counts + -1, "-1 is no uint8"),
        (x.sum(2), "sum: axis 2 is out of range for a tensor of rank 2"),
        (x.first_index(0), "first_index: the condition must be bool, but it is float32"),
        (x.unstack(0).map(|parts| parts[0]), "unstack: the size of axis 0 of float32 [batch, 3] must be known"),
        (open.argmax([0, 1]), "argmax: it needs to know more of its input's shape"),
        (graph.merge_max(&[x, x, counts]), "merge_max: input 2 is uint8, but input 0 is float32"),
        (x - other.placeholder("x", DType::F32, ())?, "sub: a tensor belongs to another graph"),
        (graph.placeholder("x", DType::F32, ()), "the graph already has a tensor `x`"),
        (
            graph.import(&digits, &[("image", x)], ["digit"]).map(|[digit]| digit),
            "`image` wants float32 [batch, 8, 8, 1]",
        ),
    ];
    for (result, message) in table {
        let error = result.unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
    assert!(graph.finish([("x", pair)]).is_err());
    let outputs = graph.finish([("y", (x + 1)?)])?.run([("x", array![[1f32, 2., 3.]])])?;
    assert_eq!(floats(&outputs[0]), [2., 3., 4.]);
    Ok(())
}

#[test]
fn a_run_checks_names_of_sizes_and_needs_only_what_its_outputs_do() -> Result<()> {
    let graph = Graph::new();
    let a = graph.placeholder("a", DType::F32, ["n"])?;
    let b = graph.placeholder("b", DType::F32, ["n"])?;
    let twice = (a * 2)?;
    let model = graph.finish([("twice", twice), ("sum", (twice + b)?)])?;
    let ones = |len| Array1::<f32>::ones(len);
    for len in [0, 1, 3] {
        assert_eq!(floats(&model.run([("a", ones(len)), ("b", ones(len))])?[1]), vec![3.0; len]);
    }
    let error = model.run([("a", ones(3)), ("b", ones(1))]).unwrap_err().to_string();
    assert!(error.contains("`b`") && error.contains("axis 0 of `a` differ, but both are `n`"), "{error}");
    assert_eq!(model.run([("a", ones(3))]).unwrap_err().kind(), ErrorKind::Input);
    assert_eq!(floats(&model.session(Options::default().outputs(["twice"])).run([("a", ones(1))])?[0]), [2.]);
    assert_eq!(floats(&model.run([("twice", ones(1)), ("b", ones(1))])?[1]), [2.]);
    Ok(())
}

#[test]
fn a_model_can_be_extended_at_both_ends_and_extended_again() -> Result<()> {
    let pixels = Array2::from_shape_fn((5, 64), |(n, at)| if at % 8 == n + 2 { 255u8 } else { 0 });
    let images = Array4::from_shape_fn((5, 8, 8, 1), |(n, _, x, _)| f32::from(x == n + 2));
    for path in DIGITS {
        let digits = Model::load(path)?;
        let graph = Graph::new();
        let outer = Graph::new();
        let bytes = graph.placeholder("bytes", DType::U8, ("count", 64))?;
        let image = (bytes.cast(DType::F32)? / 255)?.reshape(&[0, 8, 8, 1])?;
        let [probabilities] = graph.import(&digits, &[("image", image)], ["probabilities"])?;
        assert_eq!(probabilities.to_string(), "float32 [count, 10]");
        let [logits] = outer.import(&graph.finish([("logits", probabilities.log()?)])?, &[], ["logits"])?;
        let extended = outer.finish([("class", logits.softmax(-1)?.argmax(-1)?)])?;
        assert_eq!(extended.run([("bytes", &pixels)])?[0], digits.run([("image", &images)])?[1]);
    }
    Ok(())
}

#[test]
fn a_failed_import_leaves_no_placeholder_behind() -> Result<()> {
    let odd = Model::from_bytes(graph([placeholder("x", FLOAT, &[]), node("y", "Odd", &["x"])]).as_ref())?;
    let graph = Graph::new();
    assert_eq!(graph.import(&odd, &[], ["y"]).unwrap_err().kind(), ErrorKind::Unsupported);
    graph.placeholder("x", DType::I32, [2]).map(drop)
}

#[test]
fn two_models_with_state_are_refused_since_their_names_could_meet() -> Result<()> {
    let [first, second] = [(); 2].map(|()| Model::load("testdata/tensorflow/vocabulary").unwrap());
    let input = first.inputs()?.remove(0);
    let output = first.outputs().remove(0);
    let graph = Graph::new();
    let feeds = [(input.name(), graph.placeholder("x", input.dtype(), input.shape())?)];
    graph.import(&first, &feeds, [output.name()])?;
    graph.import(&first, &feeds, [output.name()])?;
    assert_eq!(graph.import(&second, &feeds, [output.name()]).unwrap_err().kind(), ErrorKind::Unsupported);
    Ok(())
}

#[test]
fn the_core_operators_have_the_gradients_of_their_definitions() -> Result<()> {
    let graph = Graph::new();
    let x = graph.placeholder("x", DType::F32, ("rows", 2))?;
    let weights = graph.constant(array![[1f32, 10.], [100., 1000.]])?;
    let row = graph.constant(array![3f32, 2.])?;
    let lengths = graph.constant(array![2, 1])?;
    let columns = x.unstack(1)?;
    let largest = graph.merge_max(&[x, row, row])?;
    let copy = x.cast(DType::F32)?;
    for (number, (y, wrt, expected)) in [
        (x.cumsum(.., Scan::default()), x, vec![1111., 1110., 1100., 1000.]),
        (x.cumsum([0, 1], Scan::default().exclusive(true).reverse(true)), x, vec![0., 1., 11., 111.]),
        (x.reverse_sequence(lengths, SequenceAxes::default()), x, vec![10., 1., 100., 1000.]),
        (graph.stack(&columns, 0), x, vec![1., 100., 10., 1000.]),
        (Ok(largest), x, vec![0., 10., 100., 1000.]),
        (Ok(largest), row, vec![202., 20.]),
        (x.argmax(1)?.cast(DType::F32), x, vec![0.; 4]),
        (x * x.stop_gradient(), x, vec![1., 20., 300., 4000.]),
        (x * 2 + copy, copy, vec![1., 10., 100., 1000.]),
    ]
    .into_iter()
    .enumerate()
    {
        let gradient = (y * weights)?.gradient(wrt)?;
        assert_eq!(gradient.shape().rank(), wrt.shape().rank());
        let outputs = graph.finish([("gradient", gradient)])?.run([("x", array![[1f32, 2.], [3., 4.]])])?;
        assert_eq!(floats(&outputs[0]), expected, "row {number}");
    }
    assert!(x.gradient(lengths).unwrap_err().to_string().contains("only by floats"));
    Ok(())
}

#[test]
fn a_gradient_flows_through_an_imported_model() -> Result<()> {
    let digits = Model::load("testdata/digits/onnx/model.onnx")?;
    let graph = Graph::new();
    let image = graph.placeholder("image", DType::F32, ("batch", 8, 8, 1))?;
    let [probabilities] = graph.import(&digits, &[("image", image)], ["probabilities"])?;
    let model = graph.finish([("saliency", probabilities.slice(1, 7, 8)?.gradient(image)?)])?;
    let image = Tensor::from(Array4::from_shape_fn((1, 8, 8, 1), |(_, y, x, _)| ((y * 3 + x) % 5) as f32 / 4.0));
    let seven = Tensor::from(Array2::from_shape_fn((1, 10), |(_, digit)| f32::from(digit == 7)));
    let direct = digits.gradient("probabilities", ["image"])?.run([("image", &image), ("upstream", &seven)])?;
    let built = model.run([("image", image)])?;
    let direct = floats(&direct[0]);
    let largest = direct.iter().fold(0f32, |largest, value| largest.max(value.abs()));
    assert!(largest > 0.0 && floats(&built[0]).iter().zip(direct).all(|(a, b)| (a - b).abs() <= 1e-4 * largest));
    Ok(())
}
