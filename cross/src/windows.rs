//! Builds the workspace's Windows programs and DLLs, without Microsoft's C runtime.

use std::{fs, path::PathBuf, process::Command};

use anyhow::Result;

use crate::{TARGET, files, host::Profile, imports, process::Run, root, setup, sysroot, work_dir};

/// The DLLs that Rust's standard library links by name.
const SYSTEM: [&str; 7] = [
    "advapi32", "bcrypt", "dbghelp", "kernel32", "shell32", "userenv", "ws2_32",
];

/// Cargo, set up to run `subcommand` on user-mode code for Windows.
pub fn cargo(subcommand: &str) -> Result<Command> {
    let libraries = format!("-Lnative={}", libraries()?.display());
    sysroot::cargo(subcommand, &target_dir(), &[&libraries])
}

/// Builds `packages`, and returns the folder of the results.
pub fn build(packages: &[&str], profile: Profile) -> Result<PathBuf> {
    let mut build = cargo("build")?;
    build.args(["--profile", profile.name()]);
    build.args(packages.iter().flat_map(|name| ["--package", name]));
    build.read()?;
    Ok(target_dir().join(TARGET).join(profile.folder()))
}

fn target_dir() -> PathBuf {
    work_dir().join("windows")
}

/// A folder with each library that rustc hands to the linker.
fn libraries() -> Result<PathBuf> {
    setup::require(&[setup::DRIVER])?;
    let sources = root().join("cross/crt");
    files::derived("crt", &[&sources], |out| {
        for name in SYSTEM {
            let library = imports::from_mingw(&format!("{name}.dll"), &[])?;
            fs::copy(library, out.join(name).with_extension("lib"))?;
        }
        fs::copy(
            imports::from_mingw("ntdll.dll", &["__chkstk"])?,
            out.join("ntdll.lib"),
        )?;
        fs::write(out.join("legacy_stdio_definitions.lib"), "!<arch>\n")?;

        let mut clang = Command::new("clang");
        clang
            .arg(format!("--target={TARGET}"))
            .args(["-O2", "-fno-builtin", "-c"]);
        clang.args(["runtime.c", "program.c"].map(|name| sources.join(name)));
        clang.current_dir(out).read()?;

        let mut archiver = Command::new("llvm-lib");
        archiver.args(["/out:msvcrt.lib", "runtime.o", "program.o"]);
        archiver.arg(imports::from_mingw("ucrtbase.dll", &[])?);
        archiver.current_dir(out).read().map(drop)
    })
}
