//! Names the build by a checksum of its source. Only binaries of one build talk to each other.

use std::error::Error;

fn main() -> Result<(), Box<dyn Error>> {
    let mut checksum = crc32fast::Hasher::new();
    for entry in walkdir::WalkDir::new("src").sort_by_file_name() {
        let path = entry?.into_path();
        if path
            .extension()
            .is_some_and(|extension| ["rs", "py", "sh"].iter().any(|own| extension == *own))
        {
            checksum.update(&std::fs::read(path)?);
        }
    }
    println!("cargo::rustc-env=RANKTABLE_SOURCE={:08x}", checksum.finalize());
    println!("cargo::rerun-if-changed=src");
    Ok(())
}
