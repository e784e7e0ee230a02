//! Wine starts a driver at its image's entry point.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if std::env::var_os("CARGO_CFG_WINDOWS").is_some() {
        println!("cargo::rustc-cdylib-link-arg=/ENTRY:bridge_entry");
    }
}
