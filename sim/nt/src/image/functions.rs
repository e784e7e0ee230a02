//! What the image's unwind data says about its functions: frame sizes and `__except` scopes.

use std::ops::Range;

const HAS_HANDLER: u8 = 1;
const IS_CHAINED: u8 = 4;

/// The functions that use the stack, in order of address.
#[derive(Clone)]
pub(super) struct Functions(Vec<Function>);

#[derive(Clone)]
struct Function {
    code: Range<u32>,
    /// The bytes between the stack pointer and the return address, once the prologue has run.
    frame_size: usize,
    /// Where the scope table of `__C_specific_handler` would be.
    handler_data: Option<usize>,
}

fn word(memory: &[u8], at: usize) -> Option<u32> {
    Some(u32::from_le_bytes(*memory.get(at..)?.first_chunk()?))
}

impl Functions {
    pub(super) fn parse(memory: &[u8], table: usize, len: usize) -> Option<Self> {
        let entries = (table..table + len).step_by(12);
        entries
            .map(|entry| Function::parse(memory, entry, 0))
            .collect::<Option<_>>()
            .map(Self)
    }

    pub(super) fn frame_size(&self, offset: u32) -> usize {
        self.containing(offset)
            .map_or(0, |function| function.frame_size)
    }

    /// The `__except` block that takes every exception raised at `offset`.
    pub(super) fn except_block(&self, memory: &[u8], offset: u32) -> Option<u32> {
        /// In place of a filter function: `__except (EXCEPTION_EXECUTE_HANDLER)`.
        const TAKES_ALL: u32 = 1;
        let table = self.containing(offset)?.handler_data?;
        let scopes = (0..word(memory, table)? as usize).map_while(|index| {
            let field = |number: usize| word(memory, table + 4 + 16 * index + 4 * number);
            Some((field(0)?..field(1)?, field(2)?, field(3)?))
        });
        let mut around = scopes.filter(|(code, ..)| code.contains(&offset));
        around
            .next()
            .and_then(|(_, filter, block)| (filter == TAKES_ALL).then_some(block))
    }

    fn containing(&self, offset: u32) -> Option<&Function> {
        let index = self
            .0
            .partition_point(|function| function.code.end <= offset);
        self.0
            .get(index)
            .filter(|function| function.code.contains(&offset))
    }
}

impl Function {
    fn parse(memory: &[u8], entry: usize, links: u8) -> Option<Self> {
        let info = word(memory, entry + 8)? as usize;
        let [version_and_flags, _, count, _] = word(memory, info)?.to_le_bytes();
        let (flags, count) = (version_and_flags >> 3, usize::from(count));
        let mut frame_size = stack_taken(memory.get(info + 4..info + 4 + 2 * count)?)?;
        let trailer = info + 4 + 2 * count.next_multiple_of(2);
        if flags & IS_CHAINED != 0 {
            frame_size += Self::parse(memory, trailer, links.checked_add(1)?)?.frame_size;
        }
        Some(Self {
            code: word(memory, entry)?..word(memory, entry + 4)?,
            frame_size,
            handler_data: (flags & HAS_HANDLER != 0).then_some(trailer + 4),
        })
    }
}

/// Adds up the pushes and allocations in a list of unwind codes.
fn stack_taken(mut codes: &[u8]) -> Option<usize> {
    let mut total = 0;
    while let [_, code, operands @ ..] = codes {
        let (size, operand_len) = match (code & 15, usize::from(code >> 4)) {
            (0, _) => (8, 0),
            (1, 0) => (
                8 * usize::from(u16::from_le_bytes(*operands.first_chunk()?)),
                2,
            ),
            (1, _) => (word(operands, 0)? as usize, 4),
            (2, eighths) => (8 * eighths + 8, 0),
            (4 | 8, _) => (0, 2),
            (5 | 9, _) => (0, 4),
            _ => (0, 0),
        };
        total += size;
        codes = operands.get(operand_len..)?;
    }
    Some(total)
}
