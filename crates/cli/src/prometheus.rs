//! Prometheus' text format.

use std::io::{self, Write};

use crate::text::Text;

/// The labels of a series, ready to print.
pub fn labels(pairs: &[(&str, String)]) -> String {
    let label = |(name, value): &(&str, String)| {
        let value = Text::from_field(value.as_bytes()).for_prometheus();
        format!("{name}=\"{value}\"")
    };
    pairs.iter().map(label).collect::<Vec<_>>().join(",")
}

/// Writes a metric and its samples, each of which is [`labels`] and a value.
///
/// By the format's own convention, a metric is a counter if its name ends in `_total`.
pub fn metric(
    out: &mut impl Write,
    name: &str,
    help: &str,
    samples: impl IntoIterator<Item = (String, u64)>,
) -> io::Result<()> {
    let kind = if name.ends_with("_total") {
        "counter"
    } else {
        "gauge"
    };
    writeln!(
        out,
        "# HELP winmad_{name} {help}\n# TYPE winmad_{name} {kind}"
    )?;
    for (labels, value) in samples {
        writeln!(out, "winmad_{name}{{{labels}}} {value}")?;
    }
    Ok(())
}
