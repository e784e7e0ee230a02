//! Puts faults into a copy of the driver, one at a time, and sees the search catch each.

mod list;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail, ensure};
use winmad_cross::{driver, files, root, target_dir};

pub use list::FAULTS;

/// The most schedules that a fault is given to show in.
const SCHEDULES: u64 = 100_000;
/// A driver that spins without a kernel call never returns to the scheduler.
const PATIENCE: Duration = Duration::from_secs(600);

/// A change to one place in `src/`.
pub struct Fault {
    pub name: &'static str,
    pub file: &'static str,
    /// It must occur once. Any run of white space matches any other.
    pub find: &'static str,
    pub replace: &'static str,
}

impl Fault {
    /// The file as the fault leaves it.
    pub fn apply(&self) -> Result<String> {
        let source = fs::read_to_string(root().join("src").join(self.file))?;
        let first_word = self
            .find
            .split_whitespace()
            .next()
            .context("nothing to find")?;
        let rest_after = |start: usize| {
            self.find
                .split_whitespace()
                .try_fold(&source[start..], |rest, word| {
                    rest.trim_start().strip_prefix(word)
                })
        };
        let matches = source
            .match_indices(first_word)
            .filter_map(|(start, _)| Some((start, rest_after(start)?)));
        match Vec::from_iter(matches)[..] {
            [(start, rest)] => Ok([&source[..start], self.replace, rest].concat()),
            ref all => bail!(
                "the fault '{}' matches src/{} {} times: update it",
                self.name,
                self.file,
                all.len()
            ),
        }
    }

    /// Builds the faulty image.
    pub fn build(&self) -> Result<PathBuf> {
        let (copy, faulty) = (folder().join("src"), self.apply()?);
        files::mirror(&root().join("src"), &copy)?;
        fs::write(copy.join(self.file), faulty)?;
        driver::image_from(&copy, &folder())
            .with_context(|| format!("cannot build the fault '{}'", self.name))
    }

    /// Has `searcher`, the `winmad-chaos` program, look for the fault. Returns what caught it.
    ///
    /// It takes a process of its own because a run that fails leaks its machine.
    pub fn hunt(&self, searcher: &Path, seed: u64) -> Result<String> {
        let _lock = files::lock(&folder())?;
        let (image, log) = (self.build()?, folder().join("search.log"));
        let mut search = Command::new(searcher);
        search
            .args(["failure-points", "schedules", "--image"])
            .arg(image);
        search.args([
            "--seed",
            &seed.to_string(),
            "--seconds",
            "0",
            "--schedules",
            &SCHEDULES.to_string(),
        ]);
        let output = File::create(&log)?;
        let mut child = search.stdout(output.try_clone()?).stderr(output).spawn()?;
        let start = Instant::now();
        while child.try_wait()?.is_none() {
            if start.elapsed() > PATIENCE {
                child.kill()?;
                child.wait()?;
                bail!("the search hung on the fault '{}'", self.name);
            }
            std::thread::sleep(Duration::from_millis(50));
        }
        ensure!(
            !child.wait()?.success(),
            "the search missed the fault '{}'",
            self.name
        );
        let log = fs::read_to_string(log)?;
        let verdict = log.lines().find_map(|line| line.strip_prefix(crate::FOUND));
        Ok(verdict
            .with_context(|| format!("the search broke on the fault '{}':\n{log}", self.name))?
            .into())
    }
}

fn folder() -> PathBuf {
    target_dir().join("chaos/fault")
}
