//! Decodes one file of a segment or of the journal by itself, believing nothing that it has not checked.

mod journal;

use std::fmt;
use std::io::{self, BufRead, BufReader, Read};
use std::path::{Path, PathBuf};

use crate::error::{Error, Operation, Result};
use crate::format::batch::{self, BatchHeader, Flaw};
use crate::format::codec::Compression;
use crate::format::index::{Indexes, OFFSET_ENTRY_LEN, TIME_ENTRY_LEN};
use crate::format::index_set::IndexSet;
use crate::format::legacy;
use crate::format::names::{self, SegmentFile};
use crate::partition::read::Batch;
use crate::partition::settings::LogSettings;
use crate::partition::store::StoredBatch;
use crate::units::{FilePosition, Offset};

/// A length cannot be checked until that much has been read.
const LARGEST_BATCH: usize = 128 << 20;

/// A batch, an index or journal entry, or the zeros that end a file. It displays as one line, for people.
#[derive(Clone, Debug)]
pub struct Dumped {
    line: String,
    batch: Option<Batch>,
}

impl Dumped {
    /// The batch, if it is one that has records for an application.
    pub fn batch(&self) -> Option<&Batch> {
        self.batch.as_ref()
    }
}

impl fmt::Display for Dumped {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.line)
    }
}

/// Decodes the `contents` of the `.log`, `.index`, `.timeindex` or `.journal` file at `path`, piece by piece.
/// The name says which it is and gives its base offset, and may have a suffix such as `.deleted`.
///
/// # Errors
/// [`Error::Unsupported`] for any other name. An item is [`Error::Corrupt`] at damage, and the
/// items go on after it if the batch's length can be believed.
pub fn dump(path: &Path, contents: impl Read) -> Result<impl Iterator<Item = Result<Dumped>>> {
    let name = path.file_name().unwrap_or_default().to_string_lossy();
    let is_journal = name.split('.').skip(1).any(|extension| extension == "journal");
    let (journal, segment) = match is_journal {
        true => (Some(journal::dump(path, contents)?), None),
        false => (None, Some(dump_segment_file(path, &name, contents)?)),
    };
    Ok(journal.into_iter().flatten().chain(segment.into_iter().flatten()))
}

fn dump_segment_file<Input: Read>(
    path: &Path,
    name: &str,
    contents: Input,
) -> Result<impl Iterator<Item = Result<Dumped>> + use<Input>> {
    let kind = name.split('.').skip(1).find_map(|extension| match extension {
        "log" => Some(SegmentFile::Log),
        "index" => Some(SegmentFile::OffsetIndex),
        "timeindex" => Some(SegmentFile::TimeIndex),
        _ => None,
    });
    // A log that has been renamed still has its offsets, but an index has lost them.
    let base_offset = names::parse_numbered(name).map(|(base_offset, _)| base_offset);
    let base_offset = base_offset.or((kind == Some(SegmentFile::Log)).then_some(Offset::ZERO));
    let what =
        "a file that is not a .log or .journal, or an .index or .timeindex named for its offset,"
            .into();
    let (kind, base_offset) =
        kind.zip(base_offset).ok_or(Error::Unsupported { path: path.into(), what })?;
    let input = BufReader::new(contents);
    let mut dumper = Dumper {
        path: path.into(),
        input,
        position: FilePosition::ZERO,
        offset: base_offset,
        has_ended: false,
    };
    Ok(std::iter::from_fn(move || match kind {
        _ if dumper.has_ended => None,
        SegmentFile::Log => dumper.next_batch().transpose(),
        SegmentFile::OffsetIndex => dumper.next_entry(OFFSET_ENTRY_LEN).transpose(),
        _ => dumper.next_entry(TIME_ENTRY_LEN).transpose(),
    }))
}

struct Dumper<Input> {
    path: PathBuf,
    input: BufReader<Input>,
    /// Where the batch or entry that is being decoded starts.
    position: FilePosition,
    /// The base offset, and in a log the offset after the last good batch.
    offset: Offset,
    has_ended: bool,
}

impl<Input: Read> Dumper<Input> {
    fn failed(&mut self, cause: io::Error) -> Error {
        self.has_ended = true;
        Error::io(Operation::Read, &self.path, cause)
    }

    /// Memory is found only as the file proves to be that long.
    fn read_up_to(&mut self, len: usize, bytes: &mut Vec<u8>) -> Result<()> {
        let more = len.saturating_sub(bytes.len()) as u64;
        (&mut self.input)
            .take(more)
            .read_to_end(bytes)
            .map(drop)
            .map_err(|cause| self.failed(cause))
    }

    /// Ends the dump at `bytes`, which are damage unless the file has only zeros from there on.
    fn end_at(&mut self, bytes: &[u8], reason: &'static str) -> Result<Option<Dumped>> {
        self.has_ended = true;
        let (position, mut len, mut is_zeros) =
            (self.position, bytes.len(), bytes.iter().all(|&byte| byte == 0));
        while is_zeros {
            let piece = match self.input.fill_buf() {
                Ok([]) => break,
                Ok(piece) => piece,
                Err(cause) => return Err(self.failed(cause)),
            };
            let count = piece.len();
            len += count;
            is_zeros = piece.iter().all(|&byte| byte == 0);
            self.input.consume(count);
        }
        if !is_zeros {
            return Err(Error::corrupt(&self.path, position, self.offset..self.offset + 1, reason));
        }
        Ok((len > 0).then(|| Dumped {
            line: format!("zeros position={position} bytes={len}"),
            batch: None,
        }))
    }

    fn next_entry(&mut self, len: usize) -> Result<Option<Dumped>> {
        let mut bytes = Vec::new();
        self.read_up_to(len, &mut bytes)?;
        // A first entry of zeros is possible, but only if no zeros follow.
        let is_padding = bytes.iter().all(|&byte| byte == 0)
            && (self.position > FilePosition::ZERO
                || self.input.buffer().get(..len).is_some_and(|next| next == bytes));
        if bytes.len() < len || is_padding {
            return self.end_at(&bytes, "the index entry is cut short or out of place");
        }
        self.position += len as u64;
        let line = match Indexes::new(self.offset, IndexSet { offsets: &bytes, times: &bytes })
            .entries()
        {
            (_, times) if let [time] = times[..] => {
                format!("entry timestamp={} offset={}", time.timestamp, time.offset)
            }
            (offsets, _) => {
                format!("entry offset={} position={}", offsets[0].offset, offsets[0].position)
            }
        };
        Ok(Some(Dumped { line, batch: None }))
    }

    fn next_batch(&mut self) -> Result<Option<Dumped>> {
        let mut bytes = Vec::new();
        self.read_up_to(legacy::PREFIX_LEN, &mut bytes)?;
        if BatchHeader::parse_stored(&bytes) == Err(Flaw::Incomplete) {
            self.read_up_to(batch::HEADER_LEN, &mut bytes)?;
        }
        let header = match BatchHeader::parse_stored(&bytes) {
            Ok(header) if header.len > LARGEST_BATCH => {
                return self.end_at(&bytes, "the batch's length is over 128 MiB");
            }
            Ok(header) => header,
            Err(flaw) => return self.end_at(&bytes, flaw.describe()),
        };
        self.read_up_to(header.len, &mut bytes)?;
        let (path, position) = (self.path.clone(), self.position);
        self.position += bytes.len() as u64;
        if let Err(flaw) = header.verify(&bytes) {
            return Err(Error::corrupt(&path, position, header.offsets(), flaw.describe()));
        }
        self.offset = header.next_offset();
        let limit = LogSettings::default().max_uncompressed_bytes;
        let batch = StoredBatch::new(header, bytes.into(), limit, || (path, position))?;
        let line = describe(position, &header, &batch);
        let has_records = !header.is_control() && batch.header.record_count > 0;
        Ok(Some(Dumped { line, batch: has_records.then_some(Batch(batch)) }))
    }
}

fn describe(position: FilePosition, stored: &BatchHeader, batch: &StoredBatch) -> String {
    let BatchHeader { base_offset, last_offset, record_count, max_timestamp, .. } = batch.header;
    let (len, format, codec) =
        (stored.len, stored.magic, Compression::of(stored).unwrap_or_default());
    let marker = match batch::commits_transaction(&batch.header, &batch.bytes) {
        Some(true) => "commit",
        Some(false) => "abort",
        None => "control",
    };
    let notes = [
        stored.has_log_append_time().then(|| "append-time".to_owned()),
        stored.delete_horizon().map(|horizon| format!("delete-horizon={horizon}")),
        batch::producer_id(&batch.bytes).map(|id| format!("producer={id}")),
        stored
            .is_transactional()
            .then(|| if stored.is_control() { marker } else { "transactional" }.to_owned()),
    ];
    let line = format!(
        "batch position={position} bytes={len} first={base_offset} last={last_offset} records={record_count} max-timestamp={max_timestamp} format={format} codec={codec}"
    );
    notes.into_iter().flatten().fold(line, |line, note| line + " " + &note)
}
