//! Continues a text with a language model, whose KV cache stays in the session.
//!
//!     optimum-cli export onnx --model HuggingFaceTB/SmolLM2-135M-Instruct smol
//!     cargo run --release --example generate -- smol "The capital of France is"
//!
//! The folder has `model.onnx` and a `tokenizer.json` of bytes, as GPT-2 and most later models do.

use std::collections::HashMap;
use std::error::Error;
use std::io::Write;
use std::path::Path;

use defrost::{Model, Options, Tensor};

const NEW_TOKENS: usize = 64;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

fn main() -> Result<()> {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let [folder, prompt] = &arguments[..] else { return Err("usage: generate FOLDER PROMPT".into()) };
    let vocabulary = Vocabulary::read(&Path::new(folder).join("tokenizer.json"))?;
    let model = Model::load(Path::new(folder).join("model.onnx"))?;
    let takes_positions = model.inputs()?.iter().any(|port| port.name() == "position_ids");

    // `present.0.key` goes to `past_key_values.0.key`, and so on. The cache starts empty.
    let outputs = model.outputs();
    let caches = outputs.iter().map(|port| port.name()).filter(|name| name.starts_with("present"));
    let mut session =
        model.session(Options::default().carry(caches.map(|name| (name, name.replace("present", "past_key_values")))));

    print!("{prompt}");
    let mut tokens = vocabulary.encode(prompt.as_bytes())?;
    let mut seen = 0;
    for _ in 0..NEW_TOKENS {
        let total = seen + tokens.len();
        let mut inputs = vec![("input_ids", row(tokens)?), ("attention_mask", row(vec![1; total])?)];
        if takes_positions {
            inputs.push(("position_ids", row((seen as i64..total as i64).collect())?));
        }
        let logits = &session.fetch(inputs, ["logits"])?[0];
        let last = logits.as_slice::<f32>()?.rchunks(logits.shape()[2]).next().ok_or("the prompt is empty")?;
        let next = (0..last.len()).max_by(|&a, &b| last[a].total_cmp(&last[b])).unwrap_or(0) as i64;
        // The special tokens, such as the end of a text, have no bytes.
        let Some(bytes) = vocabulary.0.get(&next) else { break };
        std::io::stdout().write_all(bytes)?;
        std::io::stdout().flush()?;
        tokens = vec![next];
        seen = total;
    }
    println!();
    Ok(())
}

fn row(numbers: Vec<i64>) -> defrost::Result<Tensor> {
    Tensor::from_vec(&[1, numbers.len()], numbers)
}

/// The bytes of each ordinary token. A real program would use a tokenizer's library.
struct Vocabulary(HashMap<i64, Vec<u8>>);

impl Vocabulary {
    fn read(path: &Path) -> Result<Self> {
        let file: serde_json::Value = serde_json::from_slice(&std::fs::read(path)?)?;
        // A printable byte is written as its own character, and the others as those from 256 on.
        let (printable, others): (Vec<u8>, Vec<u8>) =
            (0..=255).partition(|byte| matches!(byte, 33..=126 | 161..=172 | 174..));
        let bytes: HashMap<u32, u8> =
            printable.into_iter().map(|byte| (byte.into(), byte)).chain((256..).zip(others)).collect();
        let mut tokens = HashMap::new();
        for (text, number) in file["model"]["vocab"].as_object().ok_or("the tokenizer has no vocabulary")? {
            let spelt: Option<Vec<u8>> = text.chars().map(|character| bytes.get(&character.into()).copied()).collect();
            tokens.extend(number.as_i64().zip(spelt));
        }
        for special in file["added_tokens"].as_array().into_iter().flatten() {
            tokens.remove(&special["id"].as_i64().unwrap_or(-1));
        }
        Ok(Self(tokens))
    }

    /// Takes the longest token each time, which is mostly what the model's own tokenizer does.
    fn encode(&self, mut text: &[u8]) -> Result<Vec<i64>> {
        let mut tokens = Vec::new();
        while !text.is_empty() {
            let matches = self.0.iter().filter(|(_, bytes)| !bytes.is_empty() && text.starts_with(bytes));
            let (&token, bytes) =
                matches.max_by_key(|(_, bytes)| bytes.len()).ok_or("a byte of the prompt has no token")?;
            tokens.push(token);
            text = &text[bytes.len()..];
        }
        Ok(tokens)
    }
}
