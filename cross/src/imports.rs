//! Import libraries, in place of the SDK's and the WDK's.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{files, process::Run};

const LIBRARY: &str = "imports.lib";

/// The import library of a module-definition file.
pub fn from_definition(definition: &Path) -> Result<PathBuf> {
    let folder = files::derived("imports", &[definition], |out| make(definition, out))?;
    Ok(folder.join(LIBRARY))
}

/// An import library of what mingw-w64 knows `module` to export, and of `more`.
///
/// mingw-w64's own archive will not do: it also holds code that needs its runtime.
pub fn from_mingw(module: &str, more: &[&str]) -> Result<PathBuf> {
    let stem = Path::new(module).with_extension("a");
    let archive = format!("/usr/x86_64-w64-mingw32/lib/lib{}", stem.display());
    let name = [&[module], more].concat().join("+");
    let folder = files::derived(&name, &[], |out| {
        let symbols = Command::new("llvm-nm").arg(archive).read()?;
        let names = symbols
            .lines()
            .filter_map(|line| line.split_once(" I __imp_"));
        let names = names.map(|(_, name)| name).chain(more.iter().copied());
        make_from_names(module, names, out)
    })?;
    Ok(folder.join(LIBRARY))
}

/// The import library of a DLL, under the name that its file has.
pub fn from_dll(dll: &Path) -> Result<PathBuf> {
    let folder = files::derived("imports", &[dll], |out| {
        let report = Command::new("llvm-readobj")
            .arg("--coff-exports")
            .arg(dll)
            .read()?;
        let names = report
            .lines()
            .filter_map(|line| line.trim().strip_prefix("Name: "));
        make_from_names(
            &dll.file_name().unwrap_or_default().to_string_lossy(),
            names,
            out,
        )
    })?;
    Ok(folder.join(LIBRARY))
}

fn make_from_names<'a>(
    module: &str,
    names: impl Iterator<Item = &'a str>,
    out: &Path,
) -> Result<()> {
    let names = names.collect::<Vec<_>>().join("\n");
    let definition = out.join("exports.def");
    fs::write(&definition, format!("LIBRARY {module}\nEXPORTS\n{names}\n"))?;
    make(&definition, out)
}

fn make(definition: &Path, out: &Path) -> Result<()> {
    let mut dlltool = Command::new("llvm-dlltool");
    dlltool.args(["-m", "i386:x86-64", "-d"]).arg(definition);
    dlltool.arg("-l").arg(out.join(LIBRARY)).read().map(drop)
}
