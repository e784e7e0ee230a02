//! What stands in for the WDK: the files in cross/kit, over mingw-w64's DDK headers.

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::Result;

use crate::{TARGET, files, process::Run, setup};

const MINGW_INCLUDE: &str = "/usr/share/mingw-w64/include";
const MINGW_KERNEL: &str = "/usr/x86_64-w64-mingw32/lib/libntoskrnl.a";

/// Makes the linker's output a kernel image.
pub(crate) const LINK_FLAGS: [&str; 6] = [
    "/DRIVER",
    "/NODEFAULTLIB",
    "/SUBSYSTEM:NATIVE,10.0",
    "/ENTRY:FxDriverEntry",
    "/RELEASE",
    "/INTEGRITYCHECK",
];

fn source(name: &str) -> PathBuf {
    crate::root().join("cross/kit").join(name)
}

/// The folders to search for headers. The first is named after its contents.
pub(crate) fn include_paths() -> Result<[PathBuf; 3]> {
    setup::require(&[setup::DRIVER])?;
    let headers = source("include");
    let copy = files::derived("include", &[&headers], |out| files::mirror(&headers, out))?;
    Ok([
        copy,
        MINGW_INCLUDE.into(),
        Path::new(MINGW_INCLUDE).join("ddk"),
    ])
}

/// clang, set up to compile kernel-mode C against the kit.
pub fn compiler() -> Result<Command> {
    let mut clang = Command::new("clang");
    clang.arg(format!("--target={TARGET}"));
    clang.args([
        "-O2",
        "-gcodeview",
        "-gline-tables-only",
        "-fno-builtin",
        "-nostdinc",
    ]);
    clang.args([
        "-D_WIN64",
        "-D_AMD64_",
        "-D_KERNEL_MODE",
        "-Wall",
        "-Wno-multichar",
    ]);
    for folder in include_paths()? {
        clang.arg("-isystem").arg(folder);
    }
    Ok(clang)
}

/// Compiles one kernel-mode C file, which may include the kit's headers, to an object.
pub(crate) fn object(c_file: &Path) -> Result<PathBuf> {
    let folder = files::derived("objects", &[c_file, &source("include")], |out| {
        let mut clang = compiler()?;
        clang.arg("-c").arg(c_file).arg("-o").arg(out.join("c.obj"));
        clang.read().map(drop)
    })?;
    Ok(folder.join("c.obj"))
}

/// Makes an import library of a module definition.
pub(crate) fn import_library(definition: &Path) -> Result<PathBuf> {
    let folder = files::derived("imports", &[definition], |out| {
        let mut dlltool = Command::new("llvm-dlltool");
        dlltool.args(["-m", "i386:x86-64", "-d"]).arg(definition);
        dlltool.arg("-l").arg(out.join("imports.lib"));
        dlltool.read().map(drop)
    })?;
    Ok(folder.join("imports.lib"))
}

/// What every KMDF driver links: the entry stub and the import libraries.
pub(crate) fn link_inputs() -> Result<Vec<PathBuf>> {
    Ok(vec![
        object(&source("entry.c"))?,
        import_library(&source("ntoskrnl.def"))?,
        import_library(&source("wdfldr.def"))?,
    ])
}

/// Builds a KMDF driver from one C file that defines `DriverEntry`, with its PDB beside it.
///
/// The file includes `<ntddk.h>` and `<wdf.h>`. Unlike the real driver, it may import any kernel
/// export that mingw-w64 knows.
pub fn fixture(c_file: &Path) -> Result<PathBuf> {
    let name = Path::new(c_file.file_name().unwrap_or_default());
    let image = name.with_extension("sys");
    let folder = files::derived("fixtures", &[c_file, &source("")], |out| {
        Command::new("lld-link")
            .args(LINK_FLAGS)
            .args(["/DEBUG", "/OPT:REF,NOICF"])
            .arg(object(c_file)?)
            .args(link_inputs()?)
            .arg(whole_kernel(out)?)
            .arg(format!("/OUT:{}", out.join(&image).display()))
            .read()
            .map(drop)
    })?;
    Ok(folder.join(image))
}

/// mingw-w64's import library for the kernel, remade in the format of the others.
fn whole_kernel(scratch: &Path) -> Result<PathBuf> {
    let symbols = Command::new("llvm-nm").arg(MINGW_KERNEL).read()?;
    let names = symbols
        .lines()
        .filter_map(|line| Some(line.split_once(" I __imp_")?.1));
    let names = names.collect::<Vec<_>>().join("\n");
    let definition = scratch.join("ntoskrnl.def");
    fs::write(
        &definition,
        format!("LIBRARY ntoskrnl.exe\nEXPORTS\n{names}\n"),
    )?;
    import_library(&definition)
}
