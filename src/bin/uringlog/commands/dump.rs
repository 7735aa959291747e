//! `dump`.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use uringlog::RecordRef;

use crate::excerpt::path_excerpt;
use crate::failure::{Quiet, wrong_call};
use crate::terminal::note;

/// Anything but printable text is escaped, wherever the output goes.
fn quoted(bytes: Option<&[u8]>) -> String {
    let Some(bytes) = bytes else { return "null".into() };
    let chunks = bytes
        .utf8_chunks()
        .map(|it| format!("{}{}", it.valid().escape_debug(), it.invalid().escape_ascii()));
    format!("\"{}\"", chunks.collect::<String>())
}

fn write_record(out: &mut impl Write, record: &RecordRef<'_>) -> io::Result<()> {
    let (key, value) = (quoted(record.key()), quoted(record.value()));
    write!(
        out,
        "  offset={} timestamp={} key={key} value={value}",
        record.offset(),
        record.timestamp()
    )?;
    for header in record.headers() {
        write!(out, " header={}:{}", quoted(Some(header.name_bytes())), quoted(header.value()))?;
    }
    writeln!(out)
}

pub fn run(path: &Path, batches_only: bool) -> Result<()> {
    let file = File::open(path).with_context(|| format!("cannot open {}", path_excerpt(path)))?;
    let (mut out, mut is_damaged) = (BufWriter::new(io::stdout().lock()), false);
    let mut items = uringlog::unstable_dump::dump(path, file).map_err(wrong_call)?;
    let said = items.try_for_each(|item| match item {
        Ok(item) => {
            writeln!(out, "{item}")?;
            let batch = item.batch().filter(|_| !batches_only);
            batch
                .iter()
                .flat_map(|it| it.records())
                .try_for_each(|record| write_record(&mut out, &record))
        }
        Err(error) => {
            let flushed = out.flush();
            note(format_args!("error: {error}"));
            is_damaged = true;
            flushed
        }
    });
    let said = said.and_then(|()| out.flush());
    // A closed pipe must not hide damage from the exit code.
    if is_damaged { Err(Quiet.into()) } else { Ok(said?) }
}
