//! The gradient of a model, as a model.

use std::sync::Arc;

use super::{Loaded, Model};
use crate::builder::{Builder, Value};
use crate::error::{Error, Result};
use crate::grad;
use crate::graph::{Fact, Origin};
use crate::import::{Input, Metadata, Outline, Source};
use crate::tensor::DType;

impl Model {
    /// A model that computes the gradients of the tensor `of` with respect to the tensors `wrt`, which may be inputs,
    /// inner tensors or weights.
    ///
    /// Its outputs are the gradients, under the names in `wrt`. Any other name still gives that tensor of this model, so
    /// one run can give a loss and its gradient. It takes this model's inputs, and last an optional one named `upstream`
    /// (with underscores added while that name is taken), which has the shape of `of` and is all ones by default. The
    /// gradients are those of the sum of `of * upstream`. They can be differentiated again.
    ///
    /// ```
    /// use defrost::{Model, ndarray::{Array2, Array4}};
    ///
    /// let model = Model::load("testdata/digits/onnx/model.onnx")?;
    /// let image = Array4::<f32>::ones((1, 8, 8, 1)).into_dyn();
    /// let seven = Array2::from_shape_fn((1, 10), |(_, digit)| f32::from(digit == 7)).into_dyn();
    /// let gradients = model.gradient("probabilities", ["image"])?.run([("image", image), ("upstream", seven)])?;
    /// assert_eq!(gradients[0].shape(), [1, 8, 8, 1]);
    /// # Ok::<(), defrost::Error>(())
    /// ```
    pub fn gradient(&self, of: &str, wrt: impl IntoIterator<Item = impl Into<String>>) -> Result<Self> {
        let _scope = self.scope().enter();
        let mut names = Vec::new();
        for name in wrt.into_iter().map(Into::into) {
            if !names.contains(&name) {
                names.push(name);
            }
        }
        if names.is_empty() {
            return Err(Error::input("name at least one tensor to take the gradient with respect to"));
        }
        let check = |name: &str| self.source().declared(name).map(drop).map_err(|error| self.locate(error));
        names.iter().map(String::as_str).chain([of]).try_for_each(check)?;
        let source = Gradient { model: self.clone(), of: of.to_owned(), wrt: names, upstream: self.upstream_name() };
        let metadata = Metadata { format: format!("a gradient of {}", self.format()), ..Metadata::default() };
        Ok(Self(Arc::new(Loaded {
            source: Arc::new(source),
            signature: None,
            metadata: Arc::new(metadata),
            prepared: Arc::default(),
            ..Loaded::clone(&self.0)
        })))
    }

    /// The name of the input that a gradient of this model adds.
    pub(crate) fn upstream_name(&self) -> String {
        let mut name = "upstream".to_owned();
        while self.source().declared(&name).is_ok() {
            name.push('_');
        }
        name
    }
}

struct Gradient {
    model: Model,
    of: String,
    wrt: Vec<String>,
    upstream: String,
}

impl Gradient {
    fn is_gradient(&self, name: &String) -> bool {
        self.wrt.contains(name)
    }

    /// The model's tensors that the fetches are made from: those that they name as they are, `of`, and then `wrt`.
    fn tensors_for(&self, fetches: &[String]) -> Vec<String> {
        let plain = fetches.iter().filter(|name| !self.is_gradient(name));
        plain.chain([&self.of]).chain(&self.wrt).cloned().collect()
    }

    fn without_upstream<'n>(&self, fed: &[&'n str]) -> Vec<&'n str> {
        fed.iter().copied().filter(|name| *name != self.upstream).collect()
    }

    fn differentiate<'b>(
        &self,
        of: Value<'b>,
        upstream: Option<Value<'b>>,
        wrt: &[Value<'b>],
    ) -> Result<Vec<Value<'b>>> {
        for (name, x) in self.wrt.iter().zip(wrt) {
            grad::check_type(x.dtype()).map_err(|error| error.at(format_args!("`{name}`")))?;
        }
        let origin = Origin::new(&self.of, "its gradient");
        of.builder().set_origin(origin.clone());
        let gradients = grad::gradients(of, upstream, wrt);
        of.builder().check(gradients).map_err(|error| error.at_node(origin))
    }
}

impl Source for Gradient {
    fn outputs(&self) -> Vec<String> {
        self.wrt.clone()
    }

    fn inputs(&self, fed: &[&str], fetches: &[String]) -> Result<Vec<Input>> {
        let mut inputs = self.model.source().inputs(&self.without_upstream(fed), &self.tensors_for(fetches))?;
        if !fed.contains(&self.upstream.as_str()) {
            let fact = self.declared(&self.upstream)?;
            inputs.extend(fact.map(|fact| Input { name: self.upstream.clone(), fact, has_default: true }));
        }
        Ok(inputs)
    }

    fn declared(&self, name: &str) -> Result<Option<Fact>> {
        if name != self.upstream {
            return self.model.source().declared(name);
        }
        let dtype = self.model.expected(&self.of)?.dtype;
        Ok(Some(Fact::any(if dtype.has_gradient() { dtype } else { DType::Unknown })))
    }

    fn outline(&self, fed: &[&str], fetches: &[String]) -> Result<Outline> {
        self.model.source().outline(&self.without_upstream(fed), &self.tensors_for(fetches))
    }

    fn import<'b>(
        &self,
        builder: &'b Builder,
        feeds: &[(&str, Value<'b>)],
        fetches: &[String],
        watched: &[String],
    ) -> Result<Vec<Value<'b>>> {
        let (upstream, feeds): (Vec<_>, Vec<_>) = feeds.iter().copied().partition(|(name, _)| *name == self.upstream);
        let names = self.tensors_for(fetches);
        let plain = &names[..names.len() - self.wrt.len()];
        let values = self.model.source().import(builder, &feeds, plain, &[&self.wrt[..], watched].concat())?;
        let (wrt, watched) = values[plain.len()..].split_at(self.wrt.len());
        let gradients = self.differentiate(values[plain.len() - 1], upstream.first().map(|feed| feed.1), wrt)?;
        let mut plain = values.iter();
        let fetch =
            |name| self.wrt.iter().position(|own| own == name).map_or_else(|| plain.next(), |at| gradients.get(at));
        Ok(fetches.iter().filter_map(fetch).chain(watched).copied().collect())
    }
}
