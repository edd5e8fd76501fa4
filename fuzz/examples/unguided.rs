//! Changes the models of a corpus at random, with no regard to coverage, and runs each in every way.
//!
//! libFuzzer keeps only inputs that reach new code, so it misses faults that take an odd value on a known path.

use std::error::Error;
use std::time::{Duration, Instant};
use std::{env, fs};

/// A fault often needs two or three changes that fit together, but a model of many seldom loads.
const MOST_CHANGES: usize = 4;
const SLOW: Duration = Duration::from_secs(5);

fn main() -> Result<(), Box<dyn Error>> {
    let [corpus, seconds, seed] = &env::args().skip(1).collect::<Vec<_>>()[..] else {
        return Err("usage: FINDINGS=FOLDER unguided CORPUS SECONDS SEED".into());
    };
    let findings = std::path::PathBuf::from(env::var_os("FINDINGS").ok_or("FINDINGS must name a folder")?);
    let mut paths: Vec<_> = fs::read_dir(corpus)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<_>>()?;
    paths.sort();
    let models: Vec<Vec<u8>> = paths.iter().map(fs::read).collect::<Result<_, _>>()?;
    let mut rng = fastrand::Rng::with_seed(seed.parse()?);

    // After a hang or an abort, this file holds the cause.
    let latest = findings.join(format!("latest_{seed}.input"));
    let end = Instant::now() + Duration::from_secs(seconds.parse()?);
    let mut count = 0;
    while Instant::now() < end {
        let mut model = rng.choice(&models).ok_or("the corpus is empty")?.clone();
        for _ in 0..MOST_CHANGES {
            let Some(changed) = defrost_fuzz::mutate(&model, rng.u32(..)) else { break };
            model = changed;
            count += 1;
            fs::write(&latest, &model)?;
            let start = Instant::now();
            defrost_fuzz::survey(&model, defrost_fuzz::run_in_every_way);
            if start.elapsed() > SLOW {
                fs::write(findings.join(format!("slow_{seed}_{count}.input")), &model)?;
            }
        }
    }
    fs::remove_file(latest)?;
    println!("{count} models");
    Ok(())
}
