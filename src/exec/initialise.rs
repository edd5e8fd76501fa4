//! Gives a session's variables and tables their first values, which are computed once for all sessions of a model.

use std::fmt;
use std::sync::Arc;

use bytes::Bytes;
use foldhash::{HashMap, HashSet};

use super::{Frame, Plan};
use crate::error::Result;
use crate::graph::{Context, Effect, Fact, Facts, Graph, Op, RunState, SessionState, Tensors, equal_by_identity};
use crate::ops::table::{Table, Tables};
use crate::ops::{Streams, VariableId, Variables};
use crate::sync::{Lock, Once};
use crate::tensor::Tensor;
use crate::weights::Id;

/// What a model's initialisers have computed.
#[derive(Default)]
pub(crate) struct InitialValues {
    /// `None` for initialisers that draw random numbers, whose results belong to one session.
    by_graph: Lock<HashMap<Id, Arc<Once<Option<Values>>>>>,
    /// Two graphs of initialisers may overlap. Each variable and table is kept as the first one gave it.
    variables: Lock<HashMap<VariableId, Tensor>>,
    tables: Lock<HashMap<Bytes, Arc<Table>>>,
}

struct Values {
    variables: Vec<(VariableId, Tensor)>,
    tables: Vec<(Bytes, Arc<Table>)>,
}

/// Runs a graph of initialisers in a state of its own, and gives a session those of the results that it lacks. So what
/// the session has changed is never reset, whichever graph runs next. It has no inputs and no outputs.
pub(crate) struct Initialise {
    /// Is the same for all graphs that initialise the same variables and tables.
    id: Id,
    plan: Plan,
    /// Whether the initialisers may draw random numbers.
    pub(crate) is_random: bool,
    shared: Arc<InitialValues>,
}

/// The graphs whose results a session has been given.
#[derive(Default)]
struct Installed(HashSet<Id>);

impl Initialise {
    pub(crate) fn new(id: Id, graph: &Graph, shared: Arc<InitialValues>) -> Self {
        let is_random = graph.body.has_effect(&|effect| matches!(effect, Effect::DrawsRandom | Effect::Unknown));
        Self { id, plan: Plan::new(graph), is_random, shared }
    }

    /// Gives the values, and whether they depend on the session's seed.
    fn compute(&self, cx: &Context) -> Result<(Values, bool)> {
        let mut state = RunState::default();
        Streams::restart(&state.session, cx.state.session.with(|streams: &mut Streams| streams.seed));
        self.plan.run(&mut Context::new(cx.team, &mut state), &mut Frame::default(), [], None)?;
        let variables = state.session.with(Variables::take_all);
        let tables = state.session.with(Tables::take_all);
        Ok((Values { variables, tables }, state.session.with(|streams: &mut Streams| streams.were_drawn_from())))
    }
}

impl InitialValues {
    /// Swaps each value for the one of its name that is kept already, if there is one.
    fn share(&self, mut values: Values) -> Values {
        for (id, value) in &mut values.variables {
            *value = self.variables.with(|kept| kept.entry(id.clone()).or_insert_with(|| value.clone()).clone());
        }
        for (name, table) in &mut values.tables {
            *table = self.tables.with(|kept| kept.entry(name.clone()).or_insert_with(|| table.clone()).clone());
        }
        values
    }
}

impl Values {
    fn install(&self, session: &SessionState) {
        for (id, value) in &self.variables {
            session.with(|variables: &mut Variables| variables.initialise(id, value));
        }
        for (name, table) in &self.tables {
            session.with(|tables: &mut Tables| tables.initialise(name, table));
        }
    }
}

equal_by_identity!(Initialise);

impl Op for Initialise {
    fn infer(&self, _: &[Fact]) -> Result<Facts> {
        Ok(Facts::new())
    }

    fn eval(&self, cx: &mut Context, _: &mut [Tensor]) -> Result<Tensors> {
        let session = &cx.state.session;
        if session.with(|installed: &mut Installed| installed.0.contains(&self.id)) {
            return Ok(Tensors::new());
        }
        let once = self.shared.by_graph.with(|by_graph| by_graph.entry(self.id).or_default().clone());
        let shared = once.get_or_make(|| {
            let (values, is_random) = self.compute(cx)?;
            Ok((!is_random).then(|| self.shared.share(values)))
        })?;
        match shared {
            Some(values) => values.install(session),
            None => self.compute(cx)?.0.install(session),
        }
        session.with(|installed: &mut Installed| installed.0.insert(self.id));
        Ok(Tensors::new())
    }

    fn effect(&self) -> Effect {
        Effect::ReadsState
    }
}

impl fmt::Debug for Initialise {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("Initialise")
    }
}
