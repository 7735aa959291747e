//! Guards the files that output goes to, so that only the generator's own are ever replaced.

use std::fs::{self, File};
use std::io::{self, ErrorKind, Read, Seek, SeekFrom};
use std::path::Path;

use anyhow::Result;
use rustix::fs::{Access, access};

use crate::failure::refuse;

/// Every output file carries this, which is how a later run knows that it may replace it.
pub const SIGNATURE: &str = concat!("Written by ", env!("CARGO_PKG_NAME"));
/// The signature is within this many bytes of a file's start or end.
const SIGNATURE_REACH: u64 = 256;

pub fn unless_pipe_closed(written: io::Result<()>) -> io::Result<()> {
    written.or_else(|error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error) })
}

/// `future_dir` is a directory that the run will make.
pub fn check_writable(path: &Path, future_dir: Option<&Path>) -> Result<()> {
    let shown = path.display();
    let must_allow_writing = match fs::metadata(path) {
        Ok(file) if file.is_dir() => refuse!("{shown} is a directory; name a file"),
        Ok(file) if file.len() > 0 && !is_signed(path).unwrap_or(false) => {
            refuse!("{shown} exists and was not written by uringlog-loadgen; name another file")
        }
        Ok(_) => path,
        Err(error) if error.kind() != ErrorKind::NotFound => {
            refuse!("cannot write {shown}: {error}")
        }
        Err(_) => match path.parent() {
            Some(parent) if Some(parent) == future_dir => return Ok(()),
            Some(parent) if !parent.as_os_str().is_empty() => parent,
            _ => Path::new("."),
        },
    };
    if let Err(error) = access(must_allow_writing, Access::WRITE_OK) {
        refuse!("cannot write {shown}: {error}");
    }
    Ok(())
}

fn is_signed(path: &Path) -> io::Result<bool> {
    let mut file = File::open(path)?;
    let mut ends = Vec::new();
    for start in [0, file.metadata()?.len().saturating_sub(SIGNATURE_REACH)] {
        file.seek(SeekFrom::Start(start))?;
        (&file).take(SIGNATURE_REACH).read_to_end(&mut ends)?;
    }
    Ok(String::from_utf8_lossy(&ends).contains(SIGNATURE))
}
