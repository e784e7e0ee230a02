//! Runs the tools.

use std::{
    env,
    path::PathBuf,
    process::{Command, Stdio},
};

use anyhow::{Context, Result, ensure};

/// Two ways to run a command that must succeed.
pub trait Run {
    /// Lets it write to the terminal.
    fn run(&mut self) -> Result<()>;
    /// Returns its standard output. If it fails, the error holds all that it wrote.
    fn read(&mut self) -> Result<String>;
}

impl Run for Command {
    fn run(&mut self) -> Result<()> {
        let status = self.status().with_context(|| cannot_start(self))?;
        ensure!(status.success(), "`{}` failed ({status})", summary(self));
        Ok(())
    }

    fn read(&mut self) -> Result<String> {
        let output = self.stdin(Stdio::null()).output();
        let output = output.with_context(|| cannot_start(self))?;
        let stdout = String::from_utf8_lossy(&output.stdout);
        let stderr = String::from_utf8_lossy(&output.stderr);
        ensure!(
            output.status.success(),
            "`{}` failed ({})\n{stdout}{stderr}",
            summary(self),
            output.status,
        );
        Ok(stdout.into_owned())
    }
}

fn cannot_start(command: &Command) -> String {
    let program = command.get_program().display();
    format!("cannot run {program}; `cargo xtask setup` installs what is missing")
}

fn summary(command: &Command) -> String {
    let words = [command.get_program()].into_iter();
    let words = words.chain(command.get_args().take(3));
    let words: Vec<_> = words.map(|word| word.to_string_lossy()).collect();
    words.join(" ")
}

/// Cargo, at the repository's root.
///
/// What an outer cargo told this process about its own package is left out: build scripts watch
/// those variables, and would run again each time that the caller changed.
pub fn cargo() -> Command {
    let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
    for (name, _) in env::vars_os() {
        let about_caller = [
            "CARGO_PKG_",
            "CARGO_MANIFEST_",
            "CARGO_BIN_",
            "CARGO_CFG_",
            "CARGO_FEATURE_",
            "OUT_DIR",
        ]
        .iter()
        .any(|prefix| name.as_encoded_bytes().starts_with(prefix.as_bytes()));
        if about_caller {
            cargo.env_remove(name);
        }
    }
    cargo.current_dir(crate::root());
    cargo
}

/// Looks for a program on the path, and where Debian keeps those for administrators.
pub fn find(program: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH").unwrap_or_default())
        .chain(["/usr/sbin".into()])
        .map(|folder| folder.join(program))
        .find(|path| path.is_file())
}
