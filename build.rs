//! Links the driver against the WDK. On Linux cross/ does that, and this script does nothing.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=build.rs");
    #[cfg(windows)]
    wdk::configure()?;
    Ok(())
}

#[cfg(windows)]
mod wdk {
    use std::{env, path::PathBuf, process::Command};

    type Result = std::result::Result<(), Box<dyn std::error::Error>>;

    pub fn configure() -> Result {
        let config = wdk_build::Config::from_env_auto()?;
        compile_probe(&config)?;
        compile_resources()?;
        Ok(config.configure_binary_build()?)
    }

    fn compile_probe(config: &wdk_build::Config) -> Result {
        const PROBE: &str = "src/kernel/probe.c";
        println!("cargo::rerun-if-changed={PROBE}");
        let mut build = cc::Build::new();
        for (name, value) in config.preprocessor_definitions() {
            build.define(&name, value.as_deref());
        }
        build.includes(config.include_paths()?);
        Ok(build.file(PROBE).try_compile("probe")?)
    }

    fn compile_resources() -> Result {
        println!("cargo::rerun-if-changed=inf");
        let out = PathBuf::from(env::var("OUT_DIR")?);
        let resources = out.join("winmad.res");

        let mut mc = Command::new("mc");
        mc.arg("-h").arg(&out).arg("-r").arg(&out);
        run(mc.arg(r"inf\winmad.mc"))?;

        let mut rc = Command::new("rc");
        for part in ["MAJOR", "MINOR", "PATCH"] {
            let number = env::var(format!("CARGO_PKG_VERSION_{part}"))?;
            rc.arg(format!("/dVERSION_{part}={number}"));
        }
        rc.arg("/i").arg(&out).arg("/fo").arg(&resources);
        run(rc.arg(r"inf\winmad.rc"))?;

        println!("cargo::rustc-cdylib-link-arg={}", resources.display());
        Ok(())
    }

    fn run(tool: &mut Command) -> Result {
        match tool.status() {
            Ok(status) if status.success() => Ok(()),
            Ok(status) => Err(format!("{tool:?} failed: {status}").into()),
            Err(error) => {
                Err(format!("{tool:?}: {error}; `cargo make` finds the SDK's tools").into())
            }
        }
    }
}
