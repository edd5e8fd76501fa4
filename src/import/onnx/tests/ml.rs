//! The `ai.onnx.ml` domain. The expected values are those of ONNX Runtime 1.32.

use crate::tensor::{DType, Tensor};
use crate::testing::{Case, assert_close, onnx, tensor};

fn ml(operator: &str) -> Case {
    onnx(&format!("ai.onnx.ml.{operator}"), 5)
}

fn column<const N: usize>(values: [f32; N]) -> Tensor {
    tensor([N, 1], values)
}

/// One branch, which leads to the nodes with these numbers, and the leaves 1 and 2.
fn stump(operator: &str, [pass, fail]: [i64; 2]) -> Case {
    let nodes = ml(operator).attr("nodes_treeids", [0; 3]).attr("nodes_nodeids", [0, 1, 2]);
    let tests = nodes.attr("nodes_featureids", [0; 3]).attr("nodes_modes", ["BRANCH_LEQ", "LEAF", "LEAF"]);
    tests
        .attr("nodes_values", [0.5; 3])
        .attr("nodes_truenodeids", [pass, 0, 0])
        .attr("nodes_falsenodeids", [fail, 0, 0])
}

fn classifier(children: [i64; 2], weights: [f64; 2]) -> Case {
    let votes = stump("TreeEnsembleClassifier", children).attr("class_treeids", [0; 2]).attr("class_nodeids", [1, 2]);
    votes.attr("class_ids", [0; 2]).attr("class_weights", weights).attr("classlabels_int64s", [5, 7])
}

#[test]
fn one_score_serves_two_classes() {
    let linear = ml("LinearClassifier").attr("coefficients", [0.5]).attr("intercepts", [-0.2]);
    let vectors = ml("SVMClassifier").attr("support_vectors", [1.0, 0.5]).attr("vectors_per_class", [1, 1]);
    let svm = vectors.attr("coefficients", [0.5, -0.1]).attr("rho", [-0.2]);
    let logistic = classifier([1, 2], [-0.2, 0.3]).attr("post_transform", "LOGISTIC");
    let table: [(Case, [i64; 2], [f32; 4]); 5] = [
        (classifier([1, 2], [0.2, 0.7]), [5, 7], [0.8, 0.2, 0.3, 0.7]),
        (classifier([1, 2], [-0.2, 0.3]).attr("base_values", [0.1]), [5, 7], [0.1, -0.1, -0.4, 0.4]),
        (logistic, [5, 7], [0.549834, 0.450166, 0.425557, 0.574443]),
        (linear.attr("classlabels_ints", [5, 7]), [5, 7], [1.2, -0.2, 0.7, 0.3]),
        (svm.attr("classlabels_ints", [5, 7]), [7, 5], [0.2, -0.2, -0.25, 0.25]),
    ];
    for (case, labels, scores) in table {
        assert_classifies(case, labels, scores);
    }
}

/// A stump whose leaves both have a weight for each of two classes.
fn classifier_of_both(weights: [f64; 4]) -> Case {
    let votes = stump("TreeEnsembleClassifier", [1, 2]).attr("class_treeids", [0; 4]);
    let votes = votes.attr("class_nodeids", [1, 1, 2, 2]).attr("class_ids", [0, 1, 0, 1]);
    votes.attr("class_weights", weights).attr("classlabels_int64s", [5, 7])
}

#[track_caller]
fn assert_classifies(case: Case, labels: [i64; 2], scores: [f32; 4]) {
    let outputs = case.many(2, [column([0.0, 1.0])]).unwrap();
    assert_close(&outputs[0], &tensor([2], labels));
    assert_close(&outputs[1], &tensor([2, 2], scores));
}

#[test]
fn two_classes_may_have_two_base_values() {
    let first = |weights| classifier([1, 2], weights).attr("base_values", [0.11, -0.5]);
    assert_classifies(first([0.2, 0.7]), [5, 7], [0.31, 0.0, 0.81, 0.0]);
    assert_classifies(first([-0.2, 0.3]), [5, 7], [-0.09, 0.0, 0.41, 0.0]);
    let logistic = first([-0.2, 0.3]).attr("post_transform", "LOGISTIC");
    assert_classifies(logistic, [5, 7], [0.47752, 0.5, 0.60109, 0.5]);

    let both = classifier_of_both([0.8, 0.2, 0.3, 0.7]).attr("base_values", [0.11, -0.5]);
    assert_classifies(both.clone(), [7, 5], [-0.3, 0.3, 0.2, -0.2]);
    assert_classifies(both.attr("post_transform", "SOFTMAX"), [7, 5], [0.35434, 0.64566, 0.59869, 0.40131]);
}

/// These are the standard's results. ONNX Runtime gives the other class for each row.
#[test]
fn two_base_values_do_not_reverse_a_model_that_scores_each_class() {
    let mirrored = classifier_of_both([0.8, -0.8, -0.3, 0.3]).attr("base_values", [-0.1, 0.1]);
    assert_classifies(mirrored, [5, 7], [0.7, -0.7, -0.4, 0.4]);
    let apart = stump("TreeEnsembleClassifier", [1, 2]).attr("class_treeids", [0; 2]).attr("class_nodeids", [1, 2]);
    let apart = apart.attr("class_ids", [0, 1]).attr("class_weights", [0.4, 0.7]).attr("classlabels_int64s", [5, 7]);
    assert_classifies(apart.attr("base_values", [-0.1, -0.1]), [5, 7], [0.3, -0.1, -0.1, 0.6]);
}

#[test]
fn broken_trees_are_refused() {
    let table = [([0, 2], 1, "leads back"), ([1, 9], 1, "has no node 9"), ([1, 2], 0, "read 1 features")];
    for (children, features, cause) in table {
        let x = Tensor::zeros(DType::F32, &[1, features]).unwrap();
        let message = classifier(children, [0.2, 0.7]).one([x]).unwrap_err().to_string();
        assert!(message.contains(cause), "{message}");
    }
}

#[test]
fn each_mode_agrees_with_its_comparison() {
    let values = [f32::NEG_INFINITY, -1.0, -0.0, 0.0, 1f32.next_down(), 1.0, 2.0, 3.0, 4.0, f32::INFINITY, f32::NAN];
    let modes: [fn(f32, f32) -> bool; 7] = [
        |x, split| x <= split,
        |x, split| x < split,
        |x, split| x >= split,
        |x, split| x > split,
        |x, split| x == split,
        |x, split| x != split,
        |x, _| [3.0, 0.0, 1.0, f32::NEG_INFINITY].contains(&x),
    ];
    let leaves =
        ml("TreeEnsemble").attr("leaf_targetids", [0, 0]).attr("leaf_weights", [1.0, 0.0]).attr("n_targets", 1);
    let links = leaves.attr("nodes_truenodeids", [0]).attr("nodes_falsenodeids", [1]).attr("tree_roots", [0]);
    let tree = links.attr("nodes_trueleafs", [1]).attr("nodes_falseleafs", [1]).attr("nodes_featureids", [0]);
    let tree = tree.attr("membership_values", [3.0, 0.0, 1.0, f64::NEG_INFINITY, f64::NAN]);
    for (passes, mode) in modes.into_iter().zip(0..) {
        for (split, missing_passes) in [(0.0, false), (1.0, true), (f32::NEG_INFINITY, false), (f32::NAN, true)] {
            let case = tree.clone().attr("nodes_modes", [mode]).attr("nodes_splits", [f64::from(split)]);
            let scores = case.attr("nodes_missing_value_tracks_true", [missing_passes]).one([column(values)]).unwrap();
            assert_close(&scores, &column(values.map(|x| (passes(x, split) || (missing_passes && x.is_nan())).into())));
        }
    }
}

#[test]
fn encoders_match_nan_and_fall_back_on_defaults() {
    let encoder = ml("LabelEncoder").attr("keys_floats", [f64::NAN, 0.0]).attr("values_int64s", [1, 2]);
    assert_close(&encoder.one([column([-f32::NAN, -0.0, 3.0])]).unwrap(), &tensor([3, 1], [1i64, 2, -1]));
    let one_hot = ml("OneHotEncoder").attr("cats_int64s", [1, 2]);
    assert_close(&one_hot.one([tensor([2], [1.5f32, 3.0])]).unwrap(), &tensor([2, 2], [1f32, 0.0, 0.0, 0.0]));
    assert!(one_hot.attr("zeros", false).one([tensor([1], [3i64])]).is_err());
}

#[test]
fn maps_become_rows_and_rows_maps() {
    let map = Tensor::container(DType::Map, vec![tensor([2], [3i64, 1]), tensor([2], [0.5f32, 2.0])]);
    let table = [
        (ml("DictVectorizer").attr("int64_vocabulary", [1, 2, 3]), tensor([1, 3], [2f32, 0.0, 0.5])),
        (ml("CastMap"), tensor([1, 2], [2f32, 0.5])),
        (
            ml("CastMap").attr("map_form", "SPARSE").attr("max_map", 3).attr("cast_to", "TO_INT64"),
            tensor([1, 3], [0i64, 2, 0]),
        ),
    ];
    for (case, expected) in table {
        assert_close(&case.one([map.clone()]).unwrap(), &expected);
    }
    let maps = ml("ZipMap").attr("classlabels_int64s", [3, 1]).one([tensor([1, 2], [0.5f32, 2.0])]).unwrap();
    assert_eq!(maps.items().unwrap(), [map]);
}
