//! The files that an installed program carries inside it. See build.rs.

use std::fs;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::path::PathBuf;

use anyhow::Result;
use winmad_cross::{cache_dir, files};

static FILES: &[(&str, &[u8])] = include!(concat!(env!("OUT_DIR"), "/bundle.rs"));

/// If the program carries `file`, the folder of the user's cache in which it is unpacked.
pub fn folder_of(file: &str) -> Result<Option<PathBuf>> {
    if !FILES.iter().any(|(name, _)| *name == file) {
        return Ok(None);
    }
    let hash = BuildHasherDefault::<DefaultHasher>::new().hash_one(FILES);
    let folder = cache_dir().join(format!("bundle-{hash:016x}"));
    files::fill_once(&folder, |folder| {
        FILES
            .iter()
            .try_for_each(|(name, contents)| Ok(fs::write(folder.join(name), contents)?))
    })?;
    Ok(Some(folder))
}
