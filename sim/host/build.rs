//! Packs the driver and the simulator's other files into the program, where `cargo install` would
//! otherwise leave them behind: with the `bundled` feature, and in a checkout that cargo made.

use std::{env, fmt::Write, fs, path::PathBuf};

use anyhow::{Context, Result};
use winmad_cross::{
    host::{self, Profile},
    root, windows,
};

fn main() -> Result<()> {
    println!("cargo::rerun-if-changed=build.rs");
    let out = PathBuf::from(env::var_os("OUT_DIR").context("cargo sets OUT_DIR")?);
    let mut table = String::new();
    if cfg!(feature = "bundled") || root().join(".cargo-ok").exists() {
        // SAFETY: no other thread exists. The outer cargo has its own target folder locked.
        unsafe { env::set_var("CARGO_TARGET_DIR", out.join("target")) };
        for (name, path) in build_files()? {
            write!(table, "({name:?}, include_bytes!({path:?})),")?;
        }
        for sources in [
            "crates",
            "cross/kit",
            "cross/crt",
            "inf",
            "sim/protocol",
            "sim/wine",
            "src",
        ] {
            println!("cargo::rerun-if-changed={}", root().join(sources).display());
        }
    }
    Ok(fs::write(out.join("bundle.rs"), format!("&[{table}]"))?)
}

fn build_files() -> Result<[(&'static str, PathBuf); 5]> {
    let image = winmad_cross::image()?;
    let linux = host::build(&["winmad-umad"], Profile::Release)?;
    let wine = windows::wine_files(Profile::Release)?;
    Ok([
        ("winmad.pdb", image.with_extension("pdb")),
        ("winmad.sys", image),
        ("libibumad.so.3", linux.join("libibumad.so")),
        (windows::BRIDGE, wine.join(windows::BRIDGE)),
        (windows::RANDOM, wine.join(windows::RANDOM)),
    ])
}
