//! The command line. Flags that TensorFlow Serving has keep its names and defaults.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use clap::{ArgAction, ArgGroup, Parser};
use defrost::{Limits, LoadOptions};

const GRPC_PORT: u16 = 8500;
const REST_PORT: u16 = 8501;

/// Serves TensorFlow and ONNX models to the clients of TensorFlow Serving
#[derive(Clone, Parser)]
#[command(name = "defrost-serve", version, rename_all = "snake_case", arg_required_else_help = true)]
#[command(group(ArgGroup::new("models").required(true).multiple(true)))]
pub(crate) struct Flags {
    /// A model's file or folder, or a folder of numbered versions
    #[arg(group = "models", conflicts_with_all = ["model_base_path", "model_config_file"])]
    pub(crate) model: Option<PathBuf>,
    /// A folder of numbered versions, of which the highest is served
    #[arg(long, value_name = "DIR", group = "models")]
    pub(crate) model_base_path: Option<PathBuf>,
    /// The name by which clients ask for that model
    #[arg(long, value_name = "NAME", default_value = "default")]
    pub(crate) model_name: String,
    /// A ModelServerConfig as text, with models, version policies and labels. It overrides the two flags above
    #[arg(long, value_name = "FILE", group = "models")]
    pub(crate) model_config_file: Option<PathBuf>,
    /// How often to read that file again; 0 is never
    #[arg(long, value_name = "SECONDS", default_value = "0", value_parser = seconds, allow_negative_numbers = true)]
    pub(crate) model_config_file_poll_wait_seconds: Duration,
    /// How often to look for new versions; 0 is only at the start
    #[arg(long, value_name = "SECONDS", default_value = "1", value_parser = seconds, allow_negative_numbers = true)]
    pub(crate) file_system_poll_wait_seconds: Duration,
    /// The tags of the SavedModels' graphs [default: serve]
    #[arg(long, value_name = "TAGS", value_delimiter = ',')]
    saved_model_tags: Vec<String>,

    /// The address to listen on; 0.0.0.0 is every interface
    #[arg(long, default_value = "127.0.0.1")]
    pub(crate) host: String,
    /// The port for gRPC; 0 is none [default: 8500]
    #[arg(long)]
    port: Option<u16>,
    /// The port for REST, health and metrics [default: 8501 with MODEL and no --port, or else none]
    #[arg(long, value_name = "PORT")]
    rest_api_port: Option<u16>,

    /// Join waiting requests into one run, where the graph proves them independent
    #[arg(long, value_name = "BOOL", action = ArgAction::Set, num_args = 0..=1, require_equals = true)]
    #[arg(default_value_t = false, default_missing_value = "true", value_parser = clap::builder::BoolishValueParser::new())]
    pub(crate) enable_batching: bool,
    /// BatchingParameters as text
    #[arg(long, value_name = "FILE")]
    pub(crate) batching_parameters_file: Option<PathBuf>,

    /// The cores that all requests share [default: all]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..))]
    threads: Option<u16>,
    /// The most requests that may wait for a core [default: 128 for each core]
    #[arg(long, value_name = "N")]
    pub(crate) max_queue: Option<usize>,
    /// The largest body of a request
    #[arg(long, value_name = "SIZE", default_value = "128MiB", value_parser = bytes)]
    pub(crate) max_request_bytes: usize,
    /// The longest that a request may take, from its header to its answer
    #[arg(long, value_name = "MS", default_value_t = 30_000, visible_alias = "rest_api_timeout_in_ms")]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    timeout_in_ms: u32,
    /// The memory for one version's weights and runs [default: 3/4 of the machine's]
    #[arg(long, value_name = "SIZE", value_parser = bytes)]
    max_memory: Option<usize>,
    /// Log every request
    #[arg(short, long)]
    pub(crate) verbose: bool,
}

impl Flags {
    pub(crate) fn port(&self) -> Option<u16> {
        Some(self.port.unwrap_or(GRPC_PORT)).filter(|&port| port != 0)
    }

    pub(crate) fn rest_api_port(&self) -> Option<u16> {
        let default = (self.model.is_some() && self.port.is_none()).then_some(REST_PORT);
        self.rest_api_port.or(default).filter(|&port| port != 0)
    }

    pub(crate) fn cores(&self) -> usize {
        self.threads.map_or_else(|| std::thread::available_parallelism().map_or(1, NonZeroUsize::get), usize::from)
    }

    pub(crate) fn timeout(&self) -> Duration {
        Duration::from_millis(self.timeout_in_ms.into())
    }

    pub(crate) fn load_options(&self) -> LoadOptions {
        let mut options = LoadOptions::default();
        if !self.saved_model_tags.is_empty() {
            options = options.tags(self.saved_model_tags.clone());
        }
        if let Some(bytes) = self.max_memory {
            options = options.limits(Limits::default().memory(bytes));
        }
        options
    }
}

/// TensorFlow Serving takes a negative wait for "never" too.
fn seconds(text: &str) -> anyhow::Result<Duration> {
    Ok(Duration::try_from_secs_f64(text.parse::<f64>()?.max(0.0))?)
}

fn bytes(text: &str) -> anyhow::Result<usize> {
    Ok(parse_size::parse_size(text)?.try_into()?)
}
