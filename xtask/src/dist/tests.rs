//! The packages, made of debug builds to save a second compilation.

use std::env;

use super::*;

#[test]
fn the_linux_archive_runs_wherever_it_is_unpacked() {
    let (dist, elsewhere) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    let archive = for_linux(dist.path(), Profile::Debug).unwrap();
    let folder = elsewhere.path().join("a folder");
    fs::create_dir(&folder).unwrap();
    let mut tar = Command::new("tar");
    tar.args(["--strip-components=1", "-xzf"]).arg(archive);
    tar.current_dir(&folder).read().unwrap();
    drop(dist);

    let discover = || {
        Command::new("timeout")
            .arg("120")
            .arg(folder.join("winmad-sim"))
            .args(["--", "winmadctl", "discover"])
            .env_clear()
            .env("PATH", env::join_paths(["/usr/bin", "/bin"]).unwrap())
            .current_dir(&elsewhere)
            .read()
    };
    let topology = discover().unwrap();
    assert_eq!(topology.matches("\nCa\t").count(), 2, "{topology}");

    // It is the archive's own image that runs, not the one in the source tree.
    fs::write(folder.join("winmad.sys"), "not an image").unwrap();
    discover().unwrap_err();
}

#[test]
fn the_windows_archive_is_signed_and_holds_no_key() {
    let dist = tempfile::tempdir().unwrap();
    let archive = for_windows(dist.path(), Profile::Debug).unwrap();
    assert!(archive.exists());
    let package = dist.path().join("windows");
    let verify = |arguments: &[&str]| {
        let mut verify = Command::new("osslsigncode");
        verify
            .args(["verify", "-CAfile", CERTIFICATE])
            .args(arguments);
        verify.current_dir(&package).read()
    };

    verify(&["-in", "winmad.sys"]).unwrap();
    for name in driver::INFS {
        let catalog = format!("{name}.cat");
        verify(&["-catalog", &catalog, "-in", "winmad.sys"]).unwrap();
        verify(&["-catalog", &catalog, "-in", "winmadctl.exe"]).unwrap_err();

        let inf = package.join(name).with_extension("inf");
        let hash = Command::new("sha1sum").arg(inf).read().unwrap()[..40].to_uppercase();
        let mut parse = Command::new("openssl");
        parse.args(["asn1parse", "-inform", "DER", "-in", &catalog]);
        assert!(parse.current_dir(&package).read().unwrap().contains(&hash));
    }

    let page = fs::read_to_string(package.join("README.md")).unwrap();
    for (link, _) in page
        .split("](")
        .skip(1)
        .filter_map(|rest| rest.split_once(')'))
    {
        assert!(
            link.starts_with('#') || package.join(link).exists(),
            "{link}"
        );
    }

    for file in files::walk(&package).unwrap() {
        let text = String::from_utf8_lossy(&fs::read(&file).unwrap()).into_owned();
        assert!(!text.contains("PRIVATE KEY"), "{}", file.display());
    }
}
