//! What the build scripts of wdk, wdk-sys, wdk-alloc and wdk-panic need from wdk-build, for one
//! configuration: x64 KMDF 1.15 on the headers that `WINMAD_KIT_INCLUDE` lists.

use std::{
    borrow::Borrow,
    env, io,
    path::{Path, PathBuf},
};

use bindgen::callbacks::{ItemInfo, ParseCallbacks};

const INCLUDE_VARIABLE: &str = "WINMAD_KIT_INCLUDE";
const FUNCTION_TABLE: &str = "WdfFunctions_01015";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiSubset {
    Base,
    Wdf,
}

#[derive(Clone, Copy, Debug)]
pub struct KmdfConfig {
    pub kmdf_version_major: u8,
    pub target_kmdf_version_minor: u8,
}

#[derive(Clone, Copy, Debug)]
pub struct UmdfConfig {
    pub umdf_version_major: u8,
    pub target_umdf_version_minor: u8,
}

#[derive(Clone, Copy, Debug)]
pub enum DriverConfig {
    Wdm,
    Kmdf(KmdfConfig),
    Umdf(UmdfConfig),
}

#[derive(Debug, thiserror::Error)]
#[error("{path}: {source}")]
pub struct IoError {
    path: PathBuf,
    source: io::Error,
}

impl IoError {
    pub fn with_path(path: impl AsRef<Path>, source: io::Error) -> Self {
        let path = path.as_ref().to_owned();
        Self { path, source }
    }
}

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error(transparent)]
    Io(#[from] IoError),
    #[error("{INCLUDE_VARIABLE} is not set: build the driver with `cargo xtask image`")]
    NoKit,
}

#[derive(Debug)]
pub struct Config {
    pub driver_config: DriverConfig,
}

impl Config {
    pub fn include_paths(&self) -> Result<impl Iterator<Item = PathBuf>, ConfigError> {
        let paths = env::var_os(INCLUDE_VARIABLE).ok_or(ConfigError::NoKit)?;
        Ok(env::split_paths(&paths).collect::<Vec<_>>().into_iter())
    }

    pub fn preprocessor_definitions(&self) -> impl Iterator<Item = (String, Option<String>)> {
        ["_WIN64", "_AMD64_", "_KERNEL_MODE"]
            .into_iter()
            .map(|name| (name.to_owned(), None))
    }

    pub fn bindgen_header_contents(
        &self,
        subsets: impl IntoIterator<Item = ApiSubset>,
    ) -> Result<String, ConfigError> {
        let include = |subset| match subset {
            ApiSubset::Base => "#include <ntddk.h>\n",
            ApiSubset::Wdf => "#include <wdf.h>\n",
        };
        Ok(subsets.into_iter().map(include).collect())
    }

    pub fn bindgen_library_link_raw_lines(&self, _: ApiSubset) -> Option<String> {
        None
    }

    pub fn compute_wdffunctions_symbol_name(&self) -> Option<String> {
        Some(FUNCTION_TABLE.to_owned())
    }
}

/// wdk-macros knows the function table by its unversioned name.
#[derive(Debug)]
struct UnversionedTable;

impl ParseCallbacks for UnversionedTable {
    fn generated_name_override(&self, item: ItemInfo) -> Option<String> {
        (item.name == FUNCTION_TABLE).then(|| "WdfFunctions".to_owned())
    }
}

pub trait BuilderExt {
    fn wdk_default(config: impl Borrow<Config>) -> Result<bindgen::Builder, ConfigError>;
}

impl BuilderExt for bindgen::Builder {
    fn wdk_default(config: impl Borrow<Config>) -> Result<Self, ConfigError> {
        let config = config.borrow();
        let includes = config.include_paths()?;
        let definitions = config.preprocessor_definitions();
        Ok(Self::default()
            .use_core()
            .derive_default(true)
            .generate_cstr(true)
            .detect_include_paths(false)
            .clang_args(["-fno-builtin", "-fms-extensions", "-fms-compatibility"])
            .clang_arg("-w")
            .clang_args(includes.map(|path| format!("-I{}", path.display())))
            .clang_args(definitions.map(|(name, _)| format!("-D{name}")))
            // Microsoft's wdk-build hides the allocators older than ExAllocatePool2.
            .blocklist_item("ExAllocatePool(WithTag|WithQuotaTag|WithTagPriority)?")
            // Packed types with aligned members, which Rust cannot express.
            .opaque_type("_K[GI]DTENTRY64")
            .blocklist_item(".*(MCG_CAP|WHEA_XPF_MCA_SECTION).*")
            .must_use_type("NTSTATUS")
            .default_enum_style(bindgen::EnumVariation::ModuleConsts)
            .parse_callbacks(Box::new(UnversionedTable))
            .formatter(bindgen::Formatter::Prettyplease)
            .rust_edition(bindgen::RustEdition::Edition2024))
    }
}

pub fn configure_wdk_library_build() -> Result<(), ConfigError> {
    configure_wdk_library_build_and_then(|_| Ok(()))
}

pub fn configure_wdk_library_build_and_then<E>(
    then: impl FnOnce(Config) -> Result<(), E>,
) -> Result<(), E> {
    println!(
        r#"cargo::rustc-check-cfg=cfg(driver_model__driver_type, values("WDM", "KMDF", "UMDF"))"#
    );
    println!(r#"cargo::rustc-cfg=driver_model__driver_type="KMDF""#);
    // The first folder is named after the headers' contents, so new headers mean new bindings.
    println!("cargo::rerun-if-env-changed={INCLUDE_VARIABLE}");
    then(Config {
        driver_config: DriverConfig::Kmdf(KmdfConfig {
            kmdf_version_major: 1,
            target_kmdf_version_minor: 15,
        }),
    })
}
