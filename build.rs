//! Links the driver against the WDK. On Linux cross/ does that, and this script does nothing.

#[cfg(windows)]
fn main() -> Result<(), Box<dyn std::error::Error>> {
    const PROBE: &str = "src/kernel/probe.c";

    let config = wdk_build::Config::from_env_auto()?;
    let mut probe = cc::Build::new();
    for (name, value) in config.preprocessor_definitions() {
        probe.define(&name, value.as_deref());
    }
    probe.includes(config.include_paths()?);
    probe.flag("/kernel").file(PROBE).try_compile("probe")?;
    println!("cargo::rerun-if-changed={PROBE}");
    Ok(config.configure_binary_build()?)
}

#[cfg(not(windows))]
fn main() {
    println!("cargo::rerun-if-changed=build.rs");
}
