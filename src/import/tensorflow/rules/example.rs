//! Parsing `Example` and `SequenceExample` records.
//!
//! The operators list their features kind by kind (sparse, dense, ragged), and give first all of a kind's first outputs,
//! then all its second ones, and so on.

use crate::builder::Value;
use crate::error::{Result, ensure};
use crate::graph::Fact;
use crate::import::attributes::fixed_shape;
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::import::tensorflow::decode_tensor;
use crate::ops::example::{Field, Form, ParseExamples};
use crate::tensor::DType;

pub(super) const RULES: &[Rule] = &[
    rule_many(&["ParseExample"], parse_example),
    rule_many(&["ParseExampleV2"], parse_example_v2),
    rule_many(&["ParseSingleExample"], parse_single_example),
    rule_many(&["ParseSequenceExample"], parse_sequence_example),
    rule_many(&["ParseSequenceExampleV2"], parse_sequence_example_v2),
    rule_many(&["ParseSingleSequenceExample"], parse_single_sequence_example),
    rule(&["ParseTensor"], parse_tensor),
];

/// The features of one kind, and for ragged ones the types of their splits.
struct Kind {
    fields: Vec<Field>,
    split_types: Vec<DType>,
}

impl Kind {
    fn new(node: Node, keys: Vec<String>, types: &str, forms: impl IntoIterator<Item = Form>) -> Result<Self> {
        let count = keys.len();
        let dtypes = node.attr_or::<Vec<DType>>(types, Vec::new())?;
        let fields = keys.into_iter().zip(dtypes).zip(forms).map(|((key, dtype), form)| Field { key, dtype, form });
        let fields: Vec<Field> = fields.collect();
        ensure!(fields.len() == count, "`{types}` and the shapes must have an entry for each of {count} keys");
        Ok(Self { fields, split_types: Vec::new() })
    }

    fn uniform(node: Node, keys: Vec<String>, types: &str, form: Form) -> Result<Self> {
        Self::new(node, keys, types, std::iter::repeat(form))
    }

    fn dense(node: Node, keys: Vec<String>, types: &str, shapes: &str) -> Result<Self> {
        let form = |shape: Vec<i64>| match shape.split_first() {
            Some((-1, rest)) => fixed_shape(Some(rest.to_vec())).map(Form::Padded),
            _ => fixed_shape(Some(shape)).map(Form::Fixed),
        };
        let forms = node.attr_or(shapes, Vec::new())?.into_iter().map(form).collect::<Result<Vec<_>>>()?;
        Self::new(node, keys, types, forms)
    }

    fn ragged(node: Node, keys: Vec<String>, prefix: &str, form: Form) -> Result<Self> {
        let split_types = node.attr_or(&format!("{prefix}ragged_split_types"), Vec::new())?;
        Ok(Self { split_types, ..Self::uniform(node, keys, &format!("{prefix}ragged_value_types"), form)? })
    }
}

/// One record with no axes gives results without the axis of the records.
fn parse<'a>(node: Node<'a>, kinds: &[Kind], defaults: &[Value<'a>]) -> Result<Values<'a>> {
    let records = node.input(0)?;
    let fields = kinds.iter().flat_map(|kind| kind.fields.clone()).collect();
    ensure!(records.rank()? <= 1, "the records must be one string or a vector of them");
    let is_single = records.rank()? == 0;
    let mut parsed =
        node.builder().emit(ParseExamples(fields), &[&[records.flatten()], defaults].concat())?.into_iter();
    let mut outputs = Vec::new();
    for kind in kinds {
        let mut slots: [Values; 3] = Default::default();
        for (index, field) in kind.fields.iter().enumerate() {
            for (slot, mut value) in parsed.by_ref().take(field.form.output_count()).enumerate() {
                if let Some(&dtype) = kind.split_types.get(index).filter(|_| slot > 0) {
                    value = value.cast(dtype);
                }
                slots[slot].push(if is_single { without_records_axis(value, &field.form, slot) } else { value });
            }
        }
        outputs.extend(slots.into_iter().flatten());
    }
    Ok(outputs)
}

fn without_records_axis<'a>(value: Value<'a>, form: &Form, slot: usize) -> Value<'a> {
    match (form, slot) {
        (Form::Fixed(_) | Form::Padded(_) | Form::FixedSteps { .. }, _) => value.squeeze(&[0]),
        (Form::Sparse | Form::SparseSteps, 0 | 2) => value.slice(-1, 1, i64::MAX),
        _ => value,
    }
}

/// Reads the inputs in order, some of them lists.
struct Inputs<'a> {
    node: Node<'a>,
    next: usize,
}

impl<'a> Inputs<'a> {
    fn take<T>(&mut self, count: &str, read: impl Fn(Node<'a>, usize) -> Result<T>) -> Result<Vec<T>> {
        let first = self.next;
        self.next += self.node.attr_or(count, 0)?;
        (first..self.next).map(|index| read(self.node, index)).collect()
    }

    fn keys(&mut self, count: &str) -> Result<Vec<String>> {
        self.take(count, Node::known)
    }
}

fn inputs_from(node: Node, first: usize) -> Result<Values> {
    Ok(node.all_inputs()?.into_iter().skip(first).collect())
}

fn parse_example(node: Node) -> Result<Values> {
    let mut inputs = Inputs { node, next: 2 };
    let sparse = Kind::uniform(node, inputs.keys("Nsparse")?, "sparse_types", Form::Sparse)?;
    let dense = Kind::dense(node, inputs.keys("Ndense")?, "Tdense", "dense_shapes")?;
    parse(node, &[sparse, dense], &inputs_from(node, inputs.next)?)
}

fn parse_example_v2(node: Node) -> Result<Values> {
    node.ignore("num_sparse");
    let sparse = Kind::uniform(node, node.known(2)?, "sparse_types", Form::Sparse)?;
    let dense = Kind::dense(node, node.known(3)?, "Tdense", "dense_shapes")?;
    parse(node, &[sparse, dense, Kind::ragged(node, node.known(4)?, "", Form::Ragged)?], &inputs_from(node, 5)?)
}

fn parse_single_example(node: Node) -> Result<Values> {
    node.ignore("num_sparse");
    let sparse = Kind::uniform(node, node.attr("sparse_keys")?, "sparse_types", Form::Sparse)?;
    let dense = Kind::dense(node, node.attr("dense_keys")?, "Tdense", "dense_shapes")?;
    parse(node, &[sparse, dense], &inputs_from(node, 1)?)
}

/// The keys are those of the context's sparse, dense and ragged features, and then those of the lists.
fn sequence_kinds(node: Node, keys: [Vec<String>; 6], optional: &[String]) -> Result<[Kind; 6]> {
    node.ignore("Ncontext_sparse|Ncontext_dense|Nfeature_list_sparse|Nfeature_list_dense");
    let [sparse, dense, ragged, sparse_lists, dense_lists, ragged_lists] = keys;
    let shapes = node.attr_or::<Vec<Vec<usize>>>("feature_list_dense_shapes", Vec::new())?.into_iter();
    let form = |(shape, key)| Form::FixedSteps { shape, is_optional: optional.contains(key) };
    let forms: Vec<Form> = shapes.zip(&dense_lists).map(form).collect();
    Ok([
        Kind::uniform(node, sparse, "context_sparse_types", Form::Sparse)?,
        Kind::dense(node, dense, "Tcontext_dense", "context_dense_shapes")?,
        Kind::ragged(node, ragged, "context_", Form::Ragged)?,
        Kind::uniform(node, sparse_lists, "feature_list_sparse_types", Form::SparseSteps)?,
        Kind::new(node, dense_lists, "feature_list_dense_types", forms)?,
        Kind::ragged(node, ragged_lists, "feature_list_", Form::RaggedSteps)?,
    ])
}

fn parse_sequence_example(node: Node) -> Result<Values> {
    let list = |name| node.attr_or(name, Vec::new());
    let [sparse, dense] = [list("context_sparse_keys")?, list("context_dense_keys")?];
    let keys = [sparse, dense, vec![], list("feature_list_sparse_keys")?, list("feature_list_dense_keys")?, vec![]];
    let kinds = sequence_kinds(node, keys, &list("feature_list_dense_missing_assumed_empty")?)?;
    parse(node, &kinds, &inputs_from(node, 2)?)
}

fn parse_sequence_example_v2(node: Node) -> Result<Values> {
    let keys: [Vec<String>; 6] =
        [node.known(2)?, node.known(3)?, node.known(4)?, node.known(5)?, node.known(6)?, node.known(7)?];
    let flags = keys[4].iter().zip(node.known::<Vec<bool>>(8)?);
    let optional: Vec<String> = flags.filter(|(_, is_optional)| *is_optional).map(|(key, _)| key.clone()).collect();
    parse(node, &sequence_kinds(node, keys, &optional)?, &inputs_from(node, 9)?)
}

fn parse_single_sequence_example(node: Node) -> Result<Values> {
    let mut inputs = Inputs { node, next: 2 };
    let [sparse, dense] = [inputs.keys("Ncontext_sparse")?, inputs.keys("Ncontext_dense")?];
    let keys =
        [sparse, dense, vec![], inputs.keys("Nfeature_list_sparse")?, inputs.keys("Nfeature_list_dense")?, vec![]];
    let kinds = sequence_kinds(node, keys, &node.known::<Vec<String>>(1)?)?;
    parse(node, &kinds, &inputs.take("Ncontext_dense", Node::input)?)
}

fn parse_tensor(node: Node) -> Result<Value> {
    let dtype = node.attr("out_type")?;
    node.declare(Fact::any(dtype));
    Ok(node.constant(decode_tensor(node.known(0)?)?.expect(dtype)?.clone()))
}
