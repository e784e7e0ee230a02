//! Function names and source lines, read from the PDB only when something asks for them.

use std::error::Error;
use std::fs::File;

use pdb_addr2line::pdb::PDB;
use pdb_addr2line::{Context, ContextPdbData, Frame, TypeFormatterFlags};

use super::Image;

impl Image {
    /// A line for each function, inlined ones included, that the code at these offsets belongs to.
    pub(crate) fn describe(&self, offsets: &[u32]) -> Vec<String> {
        if offsets.is_empty() {
            return Vec::new();
        }
        let unnamed = |offset: &u32| format!("driver+{offset:#x}");
        let name_all = |symbols: &Context| {
            let name = |offset: &u32| match symbols.find_frames(*offset) {
                Ok(Some(found)) => found.frames.iter().map(describe_frame).collect(),
                _ => vec![unnamed(offset)],
            };
            offsets.iter().flat_map(name).collect()
        };
        self.with_symbols(name_all)
            .unwrap_or_else(|_| offsets.iter().map(unnamed).collect())
    }

    pub(super) fn with_symbols<R>(
        &self,
        look_up: impl FnOnce(&Context) -> R,
    ) -> Result<R, Box<dyn Error + Send + Sync>> {
        let path = self
            .0
            .pdb
            .as_ref()
            .ok_or("the image did not come from a file")?;
        let file = File::open(path).map_err(|error| format!("{}: {error}", path.display()))?;
        let data = ContextPdbData::try_from_pdb(PDB::open(file)?)?;
        let flags = TypeFormatterFlags::default() | TypeFormatterFlags::NO_ARGUMENTS;
        Ok(look_up(&data.make_context_with_formatter_flags(flags)?))
    }
}

fn describe_frame(frame: &Frame) -> String {
    let function = frame.function.as_deref().unwrap_or("?");
    match (&frame.file, frame.line) {
        (Some(file), Some(line)) => format!("{function} ({}:{line})", file.replace('\\', "/")),
        _ => function.into(),
    }
}
