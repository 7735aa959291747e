//! `confluent-kafka`, from PyPI, driven by `confluent.py`.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::java::source;

static PYTHON: LazyLock<PathBuf> = LazyLock::new(|| {
    let venv = Path::new(env!("CARGO_TARGET_TMPDIR")).join("confluent-venv");
    let python = venv.join("bin/python");
    // pip is the last thing that goes into it.
    if !(python.exists() && venv.join("bin/pip").exists()) {
        let made = Command::new("python3").args(["-m", "venv", "--clear"]).arg(&venv).status();
        assert!(made.expect("Python is needed").success(), "Python's venv module is needed");
    }
    let mut pip = Command::new(&python);
    pip.args(["-m", "pip", "install", "--quiet", "--disable-pip-version-check", "--requirement"]);
    assert!(pip.arg(source("interop/clients/requirements.txt")).status().unwrap().success());
    python
});

/// The arguments are split at spaces.
pub fn confluent(address: &str, arguments: &str) -> Command {
    let mut python = Command::new(&*PYTHON);
    python.arg(source("interop/clients/confluent.py")).args(arguments.split_whitespace());
    python.arg(format!("-Xbootstrap.servers={address}"));
    python
}
