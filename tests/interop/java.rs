//! Apache Kafka's classes, from Maven Central.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::LazyLock;

use crate::process::run;

/// A file under the workspace's `tests/`, whichever of its crates is being tested.
pub fn source(name: &str) -> PathBuf {
    let roots = Path::new(env!("CARGO_MANIFEST_DIR")).ancestors();
    let mut candidates = roots.map(|root| root.join("tests"));
    candidates.find(|tests| tests.join("interop").is_dir()).unwrap().join(name)
}

/// Fills a directory of this name with the dependencies of `pom`.
pub fn fetch_jars(pom: &str, name: &str) -> PathBuf {
    let jars = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    // Another version's must not stay on the class path.
    let _absent = fs::remove_dir_all(&jars);
    let mut maven = Command::new("mvn");
    maven.args([
        "-q",
        "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies",
        "-f",
    ]);
    maven.arg(source(pom)).arg(format!("-DoutputDirectory={}", jars.display()));
    assert!(maven.status().expect("Maven is needed").success());
    jars
}

/// Tuned to start quickly.
pub fn java_with(jars: &Path) -> Command {
    let mut java = Command::new("java");
    java.args(["-Xmx512m", "-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC"]);
    java.args(["-Dorg.slf4j.simpleLogger.defaultLogLevel=warn", "-cp"]).arg(jars.join("*"));
    java
}

/// With the broker and the tools on its class path.
pub fn java() -> Command {
    static JARS: LazyLock<PathBuf> = LazyLock::new(|| fetch_jars("interop/pom.xml", "kafka-jars"));
    java_with(&JARS)
}

/// Runs a class or a source file, and gives its output and its diagnostics.
#[track_caller]
pub fn tool(arguments: &[&str], input: &str) -> (String, String) {
    run(java().args(arguments), input)
}

/// One of `org.apache.kafka.tools`. The arguments are split at spaces.
pub fn kafka_tool(class: &str, address: &str, arguments: &str) -> Command {
    let mut java = java();
    java.arg(format!("org.apache.kafka.tools.{class}")).args(["--bootstrap-server", address]);
    java.args(arguments.split_whitespace());
    java
}
