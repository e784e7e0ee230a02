//! `cargo xtask build`: the packages for Linux and Windows.

mod catalog;
mod signer;
#[cfg(test)]
mod tests;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;
use winmad_cross::{
    VERSION, driver, files,
    host::{self, Profile},
    process::Run,
    root, setup, target_dir, windows,
};

use signer::Signer;

const RUST_EXAMPLE: &str = "crates/client/examples/echo.rs";
const LICENCES: [&str; 2] = ["LICENSE-APACHE", "LICENSE-MIT"];
const CERTIFICATE: &str = "winmad-test.cer";

pub fn run() -> Result<()> {
    setup::install(&[setup::PACKAGING])?;
    driver::image_verbosely()?;
    let dist = target_dir().join("dist");
    if dist.exists() {
        fs::remove_dir_all(&dist)?;
    }
    println!("{}", for_linux(&dist, Profile::Release)?.display());
    eprintln!("Building the Windows programs");
    println!("{}", for_windows(&dist, Profile::Release)?.display());
    Ok(())
}

/// Fills `dist/linux`, and returns its archive.
fn for_linux(dist: &Path, profile: Profile) -> Result<PathBuf> {
    let out = dist.join("linux");
    let built = host::build(&["winmad-cli", "winmad-sim", "winmad-umad"], profile)?;
    copy(&built, &["winmad-sim", "winmadctl"], &out)?;
    files::publish(&built.join("libibumad.so"), &out.join("libibumad.so.3"))?;
    let image = driver::image()?;
    files::publish(&image, &out.join("winmad.sys"))?;
    files::publish(&image.with_extension("pdb"), &out.join("winmad.pdb"))?;
    copy(
        &windows::wine_files(profile)?,
        &[windows::BRIDGE, windows::RANDOM],
        &out,
    )?;
    copy(root(), &LICENCES, &out)?;

    let name = format!("winmad-{VERSION}-linux-x86_64");
    let archive = dist.join(format!("{name}.tar.gz"));
    let mut tar = Command::new("tar");
    tar.args(["--owner=0", "--group=0", "--numeric-owner", "-czf"])
        .arg(&archive);
    tar.arg(format!("--transform=s,^linux,{name},"));
    tar.current_dir(dist).arg("linux").read()?;
    Ok(archive)
}

/// Fills `dist/windows`, and returns its archive.
fn for_windows(dist: &Path, profile: Profile) -> Result<PathBuf> {
    let out = dist.join("windows");
    files::mirror(&windows::programs(profile)?, &out)?;
    files::mirror(&root().join("include"), &out.join("include"))?;
    files::mirror(&root().join("examples"), &out.join("examples"))?;
    copy(root(), &LICENCES, &out)?;
    files::publish(&root().join(RUST_EXAMPLE), &out.join("examples/echo.rs"))?;
    let page = fs::read_to_string(root().join("docs/windows.md"))?;
    fs::write(
        out.join("README.md"),
        page.replace(RUST_EXAMPLE, "examples/echo.rs")
            .replace("](../", "]("),
    )?;
    files::publish(
        &driver::image()?.with_extension("pdb"),
        &out.join("winmad.pdb"),
    )?;
    driver::package(&out)?;
    sign_driver(&out)?;

    let archive = dist.join(format!("winmad-{VERSION}-windows-x64.zip"));
    Command::new("zip")
        .arg("-qr")
        .arg(&archive)
        .arg(".")
        .current_dir(&out)
        .read()?;
    Ok(archive)
}

fn sign_driver(package: &Path) -> Result<()> {
    let signer = Signer::new(&package.join(CERTIFICATE))?;
    let now = Command::new("date")
        .args(["--utc", "+%y%m%d%H%M%SZ"])
        .read()?;
    let image = package.join("winmad.sys");
    for name in driver::INFS {
        let inf_name = format!("{name}.inf");
        let inf = files::read(&package.join(&inf_name))?;
        let contents = catalog::catalog(&inf_name, &inf, &files::read(&image)?, now.trim_end())?;
        let catalog = package.join(name).with_extension("cat");
        fs::write(&catalog, contents)?;
        signer.sign(&catalog)?;
    }
    // A driver that starts at boot needs a signature of its own as well.
    signer.sign(&image)
}

fn copy(from: &Path, names: &[&str], to: &Path) -> Result<()> {
    names
        .iter()
        .try_for_each(|name| files::publish(&from.join(name), &to.join(name)))
}
