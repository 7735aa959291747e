//! `kcat`, which brings the system's librdkafka.

use std::process::Command;

/// The arguments are split at spaces.
pub fn kcat(address: &str, arguments: &str) -> Command {
    let mut kcat = Command::new("kcat");
    // The user's own settings might name another cluster.
    kcat.env("KCAT_CONFIG", "/dev/null").args(["-b", address]).args(arguments.split_whitespace());
    kcat
}
