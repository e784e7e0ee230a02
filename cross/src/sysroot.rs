//! Rust's standard library for Windows.

use std::{
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::{
    TARGET, files,
    process::{self, Run, find},
};

/// Cargo, set up to run `subcommand` for Windows with `rustflags`, in a target folder of its own.
pub fn cargo(subcommand: &str, target_dir: &Path, rustflags: &[&str]) -> Result<Command> {
    let sysroot = format!("--sysroot={}", sysroot()?.display());
    let rustflags = [&[&sysroot, "-Clinker=rust-lld"], rustflags].concat();
    let mut cargo = process::cargo();
    cargo.args([subcommand, "--target", TARGET, "--target-dir"]);
    cargo.arg(target_dir);
    cargo.env("CARGO_ENCODED_RUSTFLAGS", rustflags.join("\x1f"));
    Ok(cargo)
}

/// The toolchain's own if it has the library, else one from conda-forge, else by way of rustup.
fn sysroot() -> Result<PathBuf> {
    let toolchain = PathBuf::from(rustc("--print=sysroot")?);
    if toolchain.join("lib/rustlib").join(TARGET).exists() {
        return Ok(toolchain);
    }

    // The library must be of exactly the compiler's version.
    let version = rustc("--version")?;
    let version = version.split(' ').nth(1).context("rustc gave no version")?;
    let cached = crate::cache_dir().join(format!("rust-std-{version}"));
    if cached.exists() || find("micromamba").is_some() {
        return crate::setup::conda(&format!("rust-std-{TARGET}={version}"), &cached);
    }

    let _lock = files::lock(&crate::cache_dir())?;
    eprintln!("Installing with rustup: the standard library for {TARGET}");
    let mut rustup = Command::new("rustup");
    rustup
        .current_dir(crate::root())
        .args(["target", "add", TARGET]);
    rustup
        .read()
        .with_context(|| format!("install Rust's standard library for {TARGET}"))?;
    Ok(toolchain)
}

/// The linker that comes with Rust, taking the arguments of Microsoft's.
pub fn linker() -> Result<Command> {
    let libraries = PathBuf::from(rustc("--print=target-libdir")?);
    let mut linker = Command::new(libraries.with_file_name("bin").join("rust-lld"));
    linker.args(["-flavor", "link"]);
    Ok(linker)
}

fn rustc(question: &str) -> Result<String> {
    let answer = Command::new("rustc")
        .current_dir(crate::root())
        .arg(question)
        .read()?;
    Ok(answer.trim_end().to_owned())
}
