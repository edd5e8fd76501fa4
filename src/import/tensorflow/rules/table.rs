//! Lookup tables. A handle is a string constant with no axes: the table's name in the run state.

use super::control::container;
use crate::builder::Value;
use crate::error::{Error, Result, bail, ensure};
use crate::import::node::Node;
use crate::import::rule::{Rule, Values, rule, rule_many};
use crate::ops::table::{Field, TableForm, TableOp, TextLayout};
use crate::tensor::Tensor;

pub(super) const RULES: &[Rule] = &[
    rule(&["HashTable", "HashTableV2", "AnonymousHashTable"], |node| handle(node, false)),
    rule(&["MutableHashTable", "MutableHashTableV2", "AnonymousMutableHashTable"], |node| handle(node, true)),
    rule(&["MutableHashTableOfTensors", "MutableHashTableOfTensorsV2"], |node| handle(node, true)),
    rule(&["AnonymousMutableHashTableOfTensors"], |node| handle(node, true)),
    rule(&["MutableDenseHashTable", "MutableDenseHashTableV2", "AnonymousMutableDenseHashTable"], dense_handle),
    rule_many(&["InitializeTable", "InitializeTableV2"], |node| emit(node, TableOp::Import)),
    rule_many(&["InitializeTableFromTextFile", "InitializeTableFromTextFileV2"], initialize_from_text),
    rule_many(&["LookupTableImport", "LookupTableImportV2"], |node| emit(node, TableOp::Import)),
    rule_many(&["LookupTableInsert", "LookupTableInsertV2"], |node| emit(node, TableOp::Insert)),
    rule_many(&["LookupTableRemoveV2"], |node| emit(node, TableOp::Remove)),
    rule_many(&["LookupTableFind", "LookupTableFindV2"], |node| emit(node, TableOp::Find)),
    rule_many(&["LookupTableSize", "LookupTableSizeV2"], |node| emit(node, TableOp::Size)),
    rule_many(&["LookupTableExport", "LookupTableExportV2"], export),
];

fn handle(node: Node, is_mutable: bool) -> Result<Value> {
    node.ignore("use_node_name_sharing");
    let name = node.attr_optional::<String>("shared_name")?.filter(|name| !name.is_empty());
    let name = name.as_deref().unwrap_or(node.name());
    let name =
        container(node.attr_optional("container")?).map_or_else(|| name.to_owned(), |outer| format!("{outer}:{name}"));
    let handle = node.constant(Tensor::from_strings(&[], [name])?);
    let keys = node.attr("key_dtype")?;
    let values = node.attr("value_dtype")?;
    let form = TableForm { keys, values, value_shape: node.attr_or("value_shape", Vec::new())?, is_mutable };
    // Only a dense table has inputs: its empty key and its deleted key.
    let inputs = [vec![handle], node.all_inputs()?].concat();
    node.builder().emit(TableOp::Declare { form, fresh: node.operator().starts_with("Anonymous") }, &inputs)?;
    Ok(handle)
}

fn dense_handle(node: Node) -> Result<Value> {
    node.ignore("initial_num_buckets|max_load_factor");
    if node.input(0)?.rank()? > 0 {
        return Err(Error::unsupported("keys that are vectors are not supported"));
    }
    handle(node, true)
}

fn emit(node: Node, op: TableOp) -> Result<Values> {
    node.ignore("Tout");
    node.builder().emit(op, &node.all_inputs()?)
}

fn export(node: Node) -> Result<Values> {
    emit(node, TableOp::Export(node.attr("Tkeys")?, node.attr("Tvalues")?))
}

/// No rule opens files: the walk adds the contents of the asset that input 1 names as input 2, a string with no axes.
fn initialize_from_text(node: Node) -> Result<Values> {
    let Some(contents) = node.optional(2) else {
        return Err(Error::unsupported("it reads a file, and only the assets of a SavedModel are opened"));
    };
    let field = |name| {
        Ok(match node.attr::<i64>(name)? {
            -2 => Field::WholeLine,
            -1 => Field::LineNumber,
            column @ 0.. => Field::Column(column as usize),
            other => bail!("`{name}` can't be {other}"),
        })
    };
    let delimiter = node.attr_or("delimiter", "\t".to_owned())?;
    ensure!(delimiter.len() == 1, "the delimiter must be one byte, but it is {delimiter:?}");
    let lines = node.attr_count("vocab_size", -1)?;
    let key = field("key_index")?;
    let value = field("value_index")?;
    let delimiter = delimiter.as_bytes()[0];
    let layout = TextLayout { key, value, delimiter, lines, offset: node.attr_or("offset", 0)? };
    node.builder().emit(TableOp::ImportText(layout), &[node.input(0)?, contents])
}
