//! What the server adds to the library: the time of one gRPC call, and the throughput under load. All runs on 127.0.0.1.
//!
//!     cargo build --release -p defrost-serve --bins --examples
//!     target/release/examples/overhead target/release/defrost-serve MODEL...
//!
//! The inputs are ones, with a batch of 1, and 64 for other dynamic sizes. The client shares the machine, so it is a
//! bare HTTP/2 one that sends the same bytes each time.

use std::io::{BufRead, BufReader};
use std::net::{Ipv4Addr, TcpListener};
use std::process::{Child, Command, Stdio};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use bytes::Bytes;
use defrost::{DType, Model, Options, Session, Tensor};
use h2::client::SendRequest;
use prost::encoding;
use tokio::net::TcpStream;
use tokio::task::JoinSet;

const ROUNDS: usize = 9;
const ROUND: Duration = Duration::from_millis(500);
const CLIENTS_FOR_EACH_CORE: usize = 4;
const PREDICT: &str = "http://127.0.0.1/tensorflow.serving.PredictionService/Predict";

type Inputs = Vec<(String, Tensor)>;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<()> {
    let mut arguments = std::env::args().skip(1);
    let binary = arguments.next().context("usage: overhead SERVER MODEL...")?;
    println!("| model | request, kB | library, ms | gRPC adds, ms | library, runs/s | server under load |");
    println!("|---|---|---|---|---|---|");
    for path in arguments {
        race(&binary, &path).await?;
    }
    Ok(())
}

async fn race(binary: &str, path: &str) -> Result<()> {
    let model = Model::load(path)?;
    let inputs = ones(&model)?;
    let server = Server::start(binary, path)?;
    let client = Client::connect(server.port, request(&inputs)?).await?;
    let cores = thread::available_parallelism()?.get();
    let mut wide = model.session(Options::default());
    // The library's best throughput is with one run on each core.
    let mut narrow: Vec<Session> = (0..cores).map(|_| model.session(Options::default().threads(1))).collect();

    // The two take turns, so that a slow spell of the machine falls on both.
    let mut figures = [const { Vec::new() }; 4];
    for _ in 0..ROUNDS {
        let alone = median(local_times(&mut wide, &inputs)?);
        let added = median(client.clone().times().await?) - alone;
        let most = local_throughput(&mut narrow, &inputs)?;
        let reached = client.throughput(cores * CLIENTS_FOR_EACH_CORE).await?;
        for (list, figure) in figures.iter_mut().zip([alone * 1e3, added * 1e3, most, reached / most * 100.0]) {
            list.push(figure);
        }
    }
    let [alone, added, most, share] = figures.map(median);
    println!("| {path} | {} | {alone:.2} | {added:.2} | {most:.0} | {share:.0}% |", client.message.len() / 1000);
    Ok(())
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

fn ones(model: &Model) -> Result<Inputs> {
    let mut inputs = Vec::new();
    for port in model.inputs()?.into_iter().filter(|port| !port.has_default()) {
        let declared = port.shape();
        let sizes = declared.sizes().context("an input's rank is unknown")?.iter().enumerate();
        let shape: Vec<usize> =
            sizes.map(|(axis, size)| size.known().unwrap_or(if axis == 0 { 1 } else { 64 })).collect();
        let len = shape.iter().product();
        let tensor = match port.dtype() {
            DType::F32 => Tensor::from_vec(&shape, vec![1f32; len])?,
            DType::I64 => Tensor::from_vec(&shape, vec![1i64; len])?,
            other => bail!("the benchmark has no inputs of {other}"),
        };
        inputs.push((port.name().to_owned(), tensor));
    }
    Ok(inputs)
}

/// A `PredictRequest` with gRPC's prefix. The numbers are those of `proto/api.proto`.
fn request(inputs: &Inputs) -> Result<Bytes> {
    fn field(number: u32, contents: &[u8]) -> Vec<u8> {
        let mut bytes = Vec::new();
        encoding::bytes::encode(number, &contents.to_vec(), &mut bytes);
        bytes
    }
    fn integer(number: u32, value: usize) -> Vec<u8> {
        let mut bytes = Vec::new();
        encoding::uint64::encode(number, &(value as u64), &mut bytes);
        bytes
    }
    let mut message = field(1, &field(1, b"default"));
    for (name, tensor) in inputs {
        let dtype = if tensor.dtype() == DType::F32 { 1 } else { 9 };
        let shape: Vec<u8> = tensor.shape().iter().flat_map(|&size| field(2, &integer(1, size))).collect();
        let proto = [integer(1, dtype), field(2, &shape), field(4, tensor.as_bytes()?)].concat();
        message.extend(field(2, &[field(1, name.as_bytes()), field(2, &proto)].concat()));
    }
    Ok([&[0][..], &u32::try_from(message.len())?.to_be_bytes(), &message].concat().into())
}

/// The seconds of each run in one round.
fn local_times(session: &mut Session, inputs: &Inputs) -> Result<Vec<f64>> {
    let end = Instant::now() + ROUND;
    let mut times = Vec::new();
    while Instant::now() < end {
        let start = Instant::now();
        session.run(inputs.iter().map(|(name, tensor)| (name, tensor.clone())))?;
        times.push(start.elapsed().as_secs_f64());
    }
    Ok(times)
}

fn local_throughput(sessions: &mut [Session], inputs: &Inputs) -> Result<f64> {
    let start = Instant::now();
    let runs: Result<usize> = thread::scope(|scope| {
        let threads: Vec<_> = sessions.iter_mut().map(|session| scope.spawn(|| local_times(session, inputs))).collect();
        threads.into_iter().map(|thread| Ok(thread.join().expect("a run does not panic")?.len())).sum()
    });
    Ok(runs? as f64 / start.elapsed().as_secs_f64())
}

struct Server {
    process: Child,
    port: u16,
}

impl Server {
    fn start(binary: &str, model: &str) -> Result<Self> {
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?.local_addr()?.port();
        let process = Command::new(binary).args([model, &format!("--port={port}")]).stderr(Stdio::piped()).spawn()?;
        let mut server = Self { process, port };
        let log = BufReader::new(server.process.stderr.as_mut().context("the server has no log")?);
        ensure!(log.lines().map_while(Result::ok).any(|line| line.contains("listening")), "the server has failed");
        Ok(server)
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill().and_then(|()| self.process.wait());
    }
}

#[derive(Clone)]
struct Client {
    connection: SendRequest<Bytes>,
    message: Bytes,
}

impl Client {
    async fn connect(port: u16, message: Bytes) -> Result<Self> {
        const WINDOW_BYTES: u32 = 1 << 24;
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).await?;
        stream.set_nodelay(true)?;
        let mut builder = h2::client::Builder::new();
        builder.initial_window_size(WINDOW_BYTES).initial_connection_window_size(WINDOW_BYTES).max_frame_size(1 << 22);
        let (connection, driver) = builder.handshake(stream).await?;
        tokio::spawn(driver);
        Ok(Self { connection, message })
    }

    async fn call(&self) -> Result<()> {
        let head = hyper::Request::post(PREDICT).header("content-type", "application/grpc").body(())?;
        let (response, mut sending) = self.connection.clone().ready().await?.send_request(head, false)?;
        sending.send_data(self.message.clone(), true)?;
        let (head, mut body) = response.await?.into_parts();
        while let Some(data) = body.data().await {
            body.flow_control().release_capacity(data?.len())?;
        }
        let trailers = body.trailers().await?.unwrap_or(head.headers);
        ensure!(trailers.get("grpc-status").is_some_and(|status| status == "0"), "a call has failed: {trailers:?}");
        Ok(())
    }

    /// The seconds of each call in one round.
    async fn times(self) -> Result<Vec<f64>> {
        let end = Instant::now() + ROUND;
        let mut times = Vec::new();
        while Instant::now() < end {
            let start = Instant::now();
            self.call().await?;
            times.push(start.elapsed().as_secs_f64());
        }
        Ok(times)
    }

    async fn throughput(&self, clients: usize) -> Result<f64> {
        let start = Instant::now();
        let tasks: JoinSet<_> = (0..clients).map(|_| self.clone().times()).collect();
        let calls: Result<usize> = tasks.join_all().await.into_iter().map(|times| Ok(times?.len())).sum();
        Ok(calls? as f64 / start.elapsed().as_secs_f64())
    }
}
