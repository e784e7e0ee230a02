//! Gives the Linux library the name and the symbol versions that its callers were linked against.

use std::env;

fn main() {
    println!("cargo::rerun-if-changed=libibumad.map");
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|os| os == "linux") {
        // rustc passes a version script of its own. LLD, its default linker, takes a second one.
        println!(
            "cargo::rustc-cdylib-link-arg=-Wl,--version-script={}/libibumad.map",
            env!("CARGO_MANIFEST_DIR")
        );
        println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,libibumad.so.3");
    }
}
