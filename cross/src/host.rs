//! Builds the workspace's own Linux programs and libraries, for a test in another package.

use std::{collections::BTreeSet, path::PathBuf, sync::Mutex};

use anyhow::{Result, ensure};

use crate::process::{self, Run};

/// How to compile.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Profile {
    Debug,
    Release,
}

impl Profile {
    /// Cargo's name for the profile.
    pub fn name(self) -> &'static str {
        match self {
            Self::Debug => "dev",
            Self::Release => "release",
        }
    }

    /// The folder that cargo fills.
    pub fn folder(self) -> &'static str {
        match self {
            Self::Debug => "debug",
            Self::Release => "release",
        }
    }
}

/// Builds `packages`, with cargo's progress on the terminal, and returns the folder of the results.
pub fn build(packages: &[&str], profile: Profile) -> Result<PathBuf> {
    let mut cargo = process::cargo();
    cargo.args(["build", "--profile", profile.name()]);
    cargo.args(packages.iter().flat_map(|name| ["--package", name]));
    cargo.run()?;
    Ok(crate::target_dir().join(profile.folder()))
}

/// The path of `file`, such as `winmadctl`, in an up-to-date debug build of `package`.
pub fn artifact(package: &str, file: &str) -> Result<PathBuf> {
    static BUILT: Mutex<BTreeSet<String>> = Mutex::new(BTreeSet::new());
    let mut built = BUILT.lock().expect("a build does not panic");
    if !built.contains(package) {
        process::cargo()
            .args(["build", "--package", package])
            .read()?;
        built.insert(package.to_owned());
    }
    let path = crate::target_dir().join("debug").join(file);
    drop(built);
    ensure!(path.exists(), "{package} does not build {file}");
    Ok(path)
}
