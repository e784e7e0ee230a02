//! Line coverage of the image itself.
//!
//! A line counts if the image's PDB has code for it, and is reached once any of that code has run.

use std::fmt;
use std::path::Path;

use winmad_sim_rig::nt::Image;

/// The least share of lines that must be reached.
pub const REQUIRED_PERCENT: f64 = 95.0;

/// The lines of this repository that are in the image: the driver's, and its two crates'.
pub struct Coverage {
    pub lines: usize,
    /// Each file, from the repository's root, and line.
    pub missed: Vec<(String, u32)>,
}

impl Coverage {
    /// What the machines of an image with breakpoints have run so far.
    pub fn of(image: &Image) -> Self {
        let root = winmad_cross::root();
        let ours = Vec::from_iter(image.coverage().into_iter().filter_map(|line| {
            let file = Path::new(&line.file).canonicalize().ok()?;
            let file = file
                .strip_prefix(root)
                .ok()
                .filter(|file| file.starts_with("src") || file.starts_with("crates"))?;
            Some((file.display().to_string(), line))
        }));
        let missed = ours
            .iter()
            .filter(|(_, line)| !line.reached)
            .map(|(file, line)| (file.clone(), line.line));
        Self {
            lines: ours.len(),
            missed: missed.collect(),
        }
    }

    pub fn percent(&self) -> f64 {
        100.0 * (self.lines - self.missed.len()) as f64 / self.lines.max(1) as f64
    }

    /// Each line that was not reached, with its text.
    pub fn listing(&self) -> impl Iterator<Item = String> {
        self.missed.iter().map(|(file, line)| {
            let source =
                std::fs::read_to_string(winmad_cross::root().join(file)).unwrap_or_default();
            format!(
                "{file}:{line}: {}",
                source
                    .lines()
                    .nth(*line as usize - 1)
                    .unwrap_or_default()
                    .trim()
            )
        })
    }
}

impl fmt::Display for Coverage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{} of {} lines ({:.1} %)",
            self.lines - self.missed.len(),
            self.lines,
            self.percent()
        )
    }
}
