//! What a method and a path ask for.

use hyper::Method;
use percent_encoding::percent_decode_str;
use tonic::Status;

use crate::error::{Result, invalid};
use crate::examples::Task;
use crate::proto::model_spec::VersionChoice;
use crate::proto::{Int64Value, ModelSpec};

pub(crate) enum Route {
    Live,
    Ready,
    Metrics,
    Model(Action, ModelSpec),
}

#[derive(Clone, Copy)]
pub(crate) enum Action {
    Status,
    Metadata,
    Predict,
    OnExamples(Task),
}

impl Action {
    /// As in gRPC.
    pub(crate) fn name(self) -> &'static str {
        match self {
            Self::Status => "GetModelStatus",
            Self::Metadata => "GetModelMetadata",
            Self::Predict => "Predict",
            Self::OnExamples(task) => task.name(),
        }
    }
}

impl Route {
    pub(crate) fn of(method: &Method, path: &str) -> Result<Self> {
        match path {
            "/healthz" => Ok(Self::Live),
            "/readyz" => Ok(Self::Ready),
            "/metrics" | "/monitoring/prometheus/metrics" => Ok(Self::Metrics),
            _ if path.to_ascii_lowercase().starts_with("/v1/") => {
                of_model(method, path).ok_or_else(|| invalid(format_args!("Malformed request: {method} {path}")))
            }
            _ => Err(Status::not_found(format!("there is no page {path}"))),
        }
    }
}

/// `/v1/models/NAME[/versions/N | /labels/LABEL][/metadata | :predict | :classify | :regress]`, in any letter case.
fn of_model(method: &Method, path: &str) -> Option<Route> {
    let is = |segment: &str, word: &str| segment.eq_ignore_ascii_case(word);
    let decoded = |segment: &str| Some(percent_decode_str(segment).decode_utf8().ok()?.into_owned());

    let (resource, verb) = path.split_once(':').map_or((path, None), |(resource, verb)| (resource, Some(verb)));
    let segments: Vec<&str> = resource.split('/').skip(2).collect();
    let [models, name, rest @ ..] = &segments[..] else { return None };
    let (version_choice, rest) = match rest {
        [kind, number, rest @ ..] if is(kind, "versions") && number.bytes().all(|byte| byte.is_ascii_digit()) => {
            (Some(VersionChoice::Version(Int64Value { value: number.parse().ok()? })), rest)
        }
        [kind, label, rest @ ..] if is(kind, "labels") => (Some(VersionChoice::VersionLabel(decoded(label)?)), rest),
        _ => (None, rest),
    };
    let action = match (method, rest, verb) {
        (&Method::GET, [], None) => Action::Status,
        (&Method::GET, [last], None) if is(last, "metadata") => Action::Metadata,
        (&Method::POST, [], Some(verb)) if is(verb, "predict") => Action::Predict,
        (&Method::POST, [], Some(verb)) if is(verb, "classify") => Action::OnExamples(Task::Classify),
        (&Method::POST, [], Some(verb)) if is(verb, "regress") => Action::OnExamples(Task::Regress),
        _ => return None,
    };
    let spec = ModelSpec { name: decoded(name)?, version_choice, signature_name: String::new() };
    is(models, "models").then_some(Route::Model(action, spec))
}
