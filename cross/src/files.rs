//! Files that concurrent builds can share.

use std::{
    fs::{self, File},
    hash::{DefaultHasher, Hash, Hasher},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result};

/// Keeps other threads and processes out of `folder`, which it creates, until the result drops.
pub fn lock(folder: &Path) -> Result<File> {
    let locked = fs::create_dir_all(folder)
        .and_then(|()| File::open(folder))
        .and_then(|file| file.lock().map(|()| file));
    locked.with_context(|| format!("cannot lock {}", folder.display()))
}

pub fn read(path: &Path) -> Result<Vec<u8>> {
    fs::read(path).with_context(|| format!("cannot read {}", path.display()))
}

/// Makes `to` equal to `from`. An equal file keeps its time, and no reader sees half of a new one.
pub fn publish(from: &Path, to: &Path) -> Result<()> {
    let contents = read(from)?;
    if fs::read(to).is_ok_and(|old| old == contents) {
        return Ok(());
    }
    let draft = to.with_added_extension("new");
    fs::create_dir_all(to.parent().context("no folder")?)
        .and_then(|()| fs::write(&draft, contents))
        .and_then(|()| fs::set_permissions(&draft, fs::metadata(from)?.permissions()))
        .and_then(|()| fs::rename(&draft, to))
        .with_context(|| format!("cannot write {}", to.display()))
}

/// Every file at or under `path`, in order.
pub fn walk(path: &Path) -> Result<Vec<PathBuf>> {
    if !path.is_dir() {
        return Ok(vec![path.to_owned()]);
    }
    let mut files = Vec::new();
    for entry in fs::read_dir(path)? {
        files.extend(walk(&entry?.path())?);
    }
    files.sort();
    Ok(files)
}

/// Makes the files under `to` those under `from`, touching only the ones that differ.
pub fn mirror(from: &Path, to: &Path) -> Result<()> {
    fs::create_dir_all(to)?;
    for old in walk(to)? {
        if !from.join(old.strip_prefix(to)?).exists() {
            fs::remove_file(old)?;
        }
    }
    for file in walk(from)? {
        publish(&file, &to.join(file.strip_prefix(from)?))?;
    }
    Ok(())
}

/// The folder `name`, which `make` fills once for each state of the files under `inputs`.
///
/// Its path changes with their contents, which is how cargo learns that a header or a linker
/// input has changed.
pub fn derived(
    name: &str,
    inputs: &[&Path],
    make: impl FnOnce(&Path) -> Result<()>,
) -> Result<PathBuf> {
    let mut hasher = DefaultHasher::new();
    for input in inputs {
        for file in walk(input)? {
            (file.file_name(), read(&file)?).hash(&mut hasher);
        }
    }
    let parent = crate::work_dir().join("derived").join(name);
    let folder = parent.join(format!("{:016x}", hasher.finish()));
    fill_once(&folder, make)?;
    Ok(folder)
}

/// Has `make` fill `folder`, unless an earlier call did so to the end.
pub fn fill_once(folder: &Path, make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
    let _lock = lock(folder.parent().context("no folder")?)?;
    let stamp = folder.join(".complete");
    if !stamp.exists() {
        if folder.exists() {
            fs::remove_dir_all(folder)?;
        }
        fs::create_dir(folder)?;
        make(folder)?;
        File::create(stamp)?;
    }
    Ok(())
}
