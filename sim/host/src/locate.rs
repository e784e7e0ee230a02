//! Finding the files that go with this program: beside it, in its build tree, or inside it.

use std::env;
use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};

use crate::bundle;

/// The folders to look in, best first.
fn folders() -> Result<Vec<PathBuf>> {
    let program = env::current_exe().context("cannot tell where this program is")?;
    let beside = program.parent().context("this program is in no folder")?;
    let mut folders = vec![beside.to_owned()];
    let is_profile = beside.ends_with("debug") || beside.ends_with("release");
    if let Some(target) = beside.parent().filter(|_| is_profile) {
        folders.extend(["cross", "release", "debug"].map(|name| target.join(name)));
    }
    Ok(folders)
}

/// The first folder that holds `file`.
pub fn folder_of(file: &str) -> Result<Option<PathBuf>> {
    match folders()?
        .into_iter()
        .find(|folder| folder.join(file).is_file())
    {
        None => bundle::folder_of(file),
        found => Ok(found),
    }
}

/// The image to load.
pub fn driver(given: Option<&Path>) -> Result<PathBuf> {
    const IMAGE: &str = "winmad.sys";
    if let Some(path) = given {
        return Ok(path.to_owned());
    }
    let advice = "winmad.sys is not beside this program: name it with --driver, or build it with `cargo xtask image`";
    Ok(folder_of(IMAGE)?.context(advice)?.join(IMAGE))
}

/// The command's `PATH`: the caller's, with this program and `winmadctl` in front if it lacks them.
pub fn search_path() -> Result<OsString> {
    let inherited = env::var_os("PATH").unwrap_or_else(|| "/usr/local/bin:/usr/bin:/bin".into());
    let mut path: Vec<PathBuf> = env::split_paths(&inherited).collect();
    for folder in [folder_of("winmadctl")?, folders()?.into_iter().next()]
        .into_iter()
        .flatten()
    {
        if !path.contains(&folder) {
            path.insert(0, folder);
        }
    }
    // Debian keeps OpenSM and the diagnostics there, off an ordinary user's path.
    let administration = PathBuf::from("/usr/sbin");
    if !path.contains(&administration) {
        path.push(administration);
    }
    env::join_paths(path).context(
        "cannot put this program's folder on PATH; move it to one with no colon in its name",
    )
}
