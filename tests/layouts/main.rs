//! The Rust and C layouts, against figures that a compiler computed from the original headers.

/// Names every field of a structure, or does not compile.
macro_rules! layout {
    ($type:path: $($field:ident)*) => {{
        type T = $type;
        let _ = |T { $($field: _),* }: T| ();
        crate::Layout {
            name: stringify!($type),
            size: size_of::<T>(),
            align: align_of::<T>(),
            fields: vec![$((
                stringify!($field),
                std::mem::offset_of!(T, $field),
                crate::size_of_field(|value: &T| &raw const value.$field),
            )),*],
        }
    }};
}

mod abi;
mod header;
mod ibal;

use serde_json::Value;
use std::sync::LazyLock;

static FACTS: LazyLock<Value> =
    LazyLock::new(|| serde_json::from_str(include_str!("../facts/abi-x64.json")).unwrap());

struct Layout {
    name: &'static str,
    size: usize,
    align: usize,
    /// Each with its offset and size.
    fields: Vec<(&'static str, usize, usize)>,
}

fn size_of_field<T, F>(_: fn(&T) -> *const F) -> usize {
    size_of::<F>()
}

/// The original's fields, each with its offset and size.
fn original_fields(name: &str) -> impl Iterator<Item = (&'static str, usize, usize)> + use<> {
    let fields = FACTS["structs"][name]["fields"].as_object().unwrap();
    fields.iter().map(|(name, field)| {
        (
            name.as_str(),
            number(&field["offset"]),
            number(&field["size"]),
        )
    })
}

fn number(value: &Value) -> usize {
    value.as_u64().unwrap() as usize
}

/// `ServiceLevel`, `service_level` and `service.level` are one name.
fn fold(name: &str) -> String {
    name.replace(['_', '.'], "").to_lowercase()
}

impl Layout {
    /// `renamed` pairs our names with the original's.
    fn assert_fields(&self, original: &str, base: usize, renamed: &[(&str, &str)]) {
        for &(field, offset, size) in &self.fields {
            let name = renamed
                .iter()
                .find(|pair| pair.0 == field)
                .map_or(field, |pair| pair.1);
            let found = original_fields(original).find(|other| fold(other.0) == fold(name));
            assert_eq!(
                found.map(|other| (other.1, other.2)),
                Some((base + offset, size)),
                "{}.{field}",
                self.name
            );
        }
    }

    fn assert_is(&self, original: &str, renamed: &[(&str, &str)]) {
        let facts = &FACTS["structs"][original];
        assert_eq!(
            (self.size, self.align),
            (number(&facts["size"]), number(&facts["align"])),
            "{}",
            self.name
        );
        self.assert_fields(original, 0, renamed);
    }
}
