//! Test signing, with a key that lives only as long as one build.

use std::{path::Path, process::Command};

use anyhow::Result;
use tempfile::TempDir;
use winmad_cross::{files, process::Run};

pub struct Signer(TempDir);

impl Signer {
    /// Makes a key and its certificate, and writes the certificate to `public`.
    pub fn new(public: &Path) -> Result<Self> {
        let folder = tempfile::tempdir()?;
        Command::new("openssl")
            .args([
                "req", "-x509", "-newkey", "rsa:3072", "-nodes", "-days", "3650",
            ])
            .args(["-subj", "/CN=WinMad test certificate"])
            // Users add it to their roots, so it must be good for nothing else.
            .args(["-addext", "basicConstraints=critical,CA:FALSE"])
            .args(["-addext", "extendedKeyUsage=codeSigning"])
            .args(["-keyout", "key.pem", "-out", "certificate.pem"])
            .current_dir(&folder)
            .read()?;
        files::publish(&folder.path().join("certificate.pem"), public)?;
        Ok(Self(folder))
    }

    /// Signs an image or a catalog in place.
    pub fn sign(&self, file: &Path) -> Result<()> {
        let signed = self.0.path().join(file.file_name().unwrap_or_default());
        let mut sign = Command::new("osslsigncode");
        sign.args([
            "sign",
            "-h",
            "sha256",
            "-key",
            "key.pem",
            "-certs",
            "certificate.pem",
        ]);
        sign.arg("-in").arg(file).arg("-out").arg(&signed);
        sign.current_dir(&self.0).read()?;
        files::publish(&signed, file)
    }
}
