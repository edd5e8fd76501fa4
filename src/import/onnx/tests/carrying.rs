//! Sessions that carry a KV cache, against runs that pass it back and forth.

use super::*;
use crate::testing::{assert_close, random, tensor};

const CARRIED: [(&str, &str); 2] = [("new_keys", "keys"), ("new_values", "values")];

/// The graphs declare no shapes, so a reshape tells the sizes of the heads.
fn shape(sizes: &[i64]) -> NodeProto {
    node("Constant -> shape").ints("value_ints", sizes)
}

/// Takes `x`, `[batch, length, 32]`, for four heads of queries and two each of keys and values.
fn grouped() -> Model {
    let attention =
        node("com.microsoft.GroupQueryAttention packed _ _ keys values lengths total -> y new_keys new_values");
    let nodes =
        [shape(&[0, 0, 32]), node("Reshape x shape -> packed"), attention.int("num_heads", 4).int("kv_num_heads", 2)];
    let mut proto = model(21, graph("x keys values lengths total", nodes, "y new_keys new_values"));
    proto.opset_import.push(OperatorSetIdProto { domain: "com.microsoft".into(), version: 1 });
    Model::from_bytes(proto.encode_to_vec()).unwrap()
}

/// Takes `x`, `[batch, 2, length, 4]`, and attends to its cache in one branch only, as merged decoders do.
fn merged() -> Model {
    let attend = |suffix: &str, keys: NodeProto, values: NodeProto| {
        let attention = node(&format!("Attention new k{suffix} v{suffix} -> y{suffix}"));
        graph("", [keys, values, attention], &format!("y{suffix} k{suffix} v{suffix}"))
    };
    let later =
        attend("1", node("Concat keys new -> k1").int("axis", 2), node("Concat values new -> v1").int("axis", -2));
    let first = attend("0", node("Neg new -> k0"), node("Abs new -> v0"));
    let choice = node("If has_past -> y new_keys new_values").graph("then_branch", later).graph("else_branch", first);
    Model::from_bytes(
        model(
            23,
            graph(
                "x keys values has_past",
                [shape(&[0, 2, -1, 4]), node("Reshape x shape -> new"), choice],
                "y new_keys new_values",
            ),
        )
        .encode_to_vec(),
    )
    .unwrap()
}

fn empty_cache(batch: usize) -> Vec<(&'static str, Tensor)> {
    CARRIED.map(|(_, input)| (input, empty(DType::F32, &[batch, 2, 0, 4]))).into()
}

/// The inputs of [`grouped`] for sequences that have these lengths afterwards.
fn tokens(new: usize, lengths: &[i32]) -> Vec<(&'static str, Tensor)> {
    let total = lengths.iter().copied().max().unwrap();
    let last: Vec<i32> = lengths.iter().map(|length| length - 1).collect();
    let x = random([lengths.len(), new, 32], total as u64);
    vec![("x", x), ("lengths", tensor([lengths.len()], last)), ("total", Tensor::scalar(total))]
}

fn check_steps(model: &Model, batch: usize, steps: impl Iterator<Item = Vec<(&'static str, Tensor)>>) {
    let mut plain = model.session(Options::default().optimize(false));
    let mut sessions =
        [false, true].map(|optimize| model.session(Options::default().optimize(optimize).carry(CARRIED)));
    let mut cache = empty_cache(batch);
    for (step, inputs) in steps.enumerate() {
        let with_cache = [inputs.clone(), cache].concat();
        let expected = plain.run(with_cache.clone()).unwrap();
        cache = CARRIED.map(|(output, input)| (input, expected.get(output).unwrap().clone())).into();
        for session in &mut sessions {
            // Now and then the cache is fed, or asked for.
            let fed = if step % 50 == 0 { with_cache.clone() } else { inputs.clone() };
            let asked: &[&str] = if step % 7 == 3 { &["y", "new_keys"] } else { &[] };
            let outputs = session.fetch(fed, asked).unwrap();
            assert_eq!(outputs.len(), asked.len().max(1));
            for (name, output) in &outputs {
                assert_close(output, expected.get(name).unwrap());
            }
            for (input, value) in &cache {
                assert!(session.carried(input).unwrap() == *value, "`{input}` differs after step {step}");
            }
        }
    }
}

#[test]
fn a_carried_cache_gives_the_results_of_a_passed_one() {
    let later = |lengths: [i32; 2]| (1..70).map(move |step| tokens(1, &lengths.map(|length| length + step)));
    check_steps(&grouped(), 2, [tokens(6, &[6, 6])].into_iter().chain(later([6, 6])));
    check_steps(&grouped(), 2, [tokens(6, &[3, 6])].into_iter().chain(later([3, 6])));
    let step =
        |step: usize| vec![("x", random([2, 2, 1 + step % 6, 4], step as u64)), ("has_past", Tensor::scalar(step > 0))];
    check_steps(&merged(), 2, (0..60).map(step));
}

#[cfg(feature = "cli")]
#[test]
fn a_carried_cache_is_neither_copied_nor_transposed() {
    let address_after = |session: &mut crate::Session, inputs: Vec<(&str, Tensor)>| {
        let inputs: Vec<_> = inputs.into_iter().map(|(name, tensor)| (name.to_owned(), tensor)).collect();
        let mut addresses = Vec::new();
        let mut observer = |_: &_, op: &dyn crate::graph::Op, outputs: &[Tensor], _| {
            if outputs.first().is_some_and(|output| output.len() >= 100 * 8) {
                addresses.push((op.name(), outputs[0].bytes().as_ptr()));
            }
            Ok(())
        };
        session.run_observed(&inputs, &mut observer).unwrap();
        addresses
    };
    let mut session = grouped().session(Options::default().carry(CARRIED));
    session.run([tokens(100, &[100]), empty_cache(1)].concat()).unwrap();
    let first = address_after(&mut session, tokens(1, &[101]));
    assert_eq!(first.len(), 2, "{first:?}");
    assert_eq!(address_after(&mut session, tokens(1, &[102])), first);

    let mut session = merged().session(Options::default().carry(CARRIED));
    let step = |new, has_past: bool| vec![("x", random([1, 2, new, 4], 0)), ("has_past", Tensor::scalar(has_past))];
    session.run([step(100, false), empty_cache(1)].concat()).unwrap();
    let first = address_after(&mut session, step(1, true));
    assert_eq!(first.len(), 2, "{first:?}");
    assert_eq!(address_after(&mut session, step(1, true)), first);
}

#[test]
fn a_failed_run_names_its_node_and_leaves_the_cache_as_it_was() {
    let mut sessions = [(); 2].map(|()| grouped().session(Options::default().carry(CARRIED)));
    assert_fails(sessions[0].run(tokens(1, &[1])), "has no first value");
    for session in &mut sessions {
        session.run([tokens(3, &[3]), empty_cache(1)].concat()).unwrap();
    }
    let [failing, other] = &mut sessions;
    assert_fails(failing.run(tokens(1, &[9])), "(com.microsoft.GroupQueryAttention): a past length of 8 does not fit");
    assert_fails(failing.run(tokens(1, &[4, 4])), "does not fit the new tokens");
    // The keys have been appended to by the time that the values turn out not to fit.
    let misfit = vec![("values", random([1, 3, 3, 4], 0))];
    assert_fails(failing.run([tokens(1, &[4]), misfit].concat()), "GroupQueryAttention");
    let mut next = tokens(1, &[4]);
    next[0].1 = random([1, 1, 32], 99);
    assert_eq!(failing.run(next.clone()).unwrap()[0], other.run(next).unwrap()[0]);
    assert_eq!(failing.carried("keys").unwrap(), other.carried("keys").unwrap());
    failing.reset_carried();
    assert_fails(failing.carried("keys"), "no run has given");
    assert_fails(failing.carried("x"), "does not carry");
}
