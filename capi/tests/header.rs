//! After a change to the API, this test rewrites the header and fails once.

use std::path::Path;

#[test]
fn the_header_is_up_to_date() -> Result<(), Box<dyn std::error::Error>> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR"));
    let config = cbindgen::Config::from_file(folder.join("cbindgen.toml"))?;
    let header = cbindgen::Builder::new().with_config(config).with_src(folder.join("src/lib.rs")).generate()?;
    assert!(!header.write_to_file(folder.join("include/defrost.h")), "the header was outdated, and has been rewritten");
    Ok(())
}
