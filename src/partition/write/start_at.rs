//! Empties a log so that it starts above its end.
//!
//! An empty segment is made at the new start, and then the mark moves to that segment. The mark
//! commits the change: until then, recovery removes the segment, since it does not follow the log's
//! end, and from then on every earlier segment lies below the start. No offset is given out again, so
//! the epoch stays.

use std::sync::Arc;

use super::active::ActiveSegment;
use super::roll::Lifetime;
use super::writer::Writer;
use crate::error::{Error, Result};
use crate::partition::edit::trim::{Excess, Trim};
use crate::partition::queue::Failure;
use crate::partition::store::IndexContents;
use crate::units::{FilePosition, Offset};

impl Writer {
    /// Gives the base offsets of the segments whose files are left to remove. It does nothing if
    /// appends have taken the log to `offset`.
    pub(super) async fn start_at(&mut self, offset: Offset) -> Result<Vec<Offset>> {
        self.advance_mark().await?;
        if offset <= self.state.active.end.offset {
            return Ok(Vec::new());
        }
        let (log, created) = (Arc::clone(&self.log), self.disk.host().wall_clock());
        let live = log.store.make_live(&IndexContents::empty(offset))?;
        let active = ActiveSegment::from_live(&live, Lifetime::new(&log.store, offset, created));
        self.create_segment(offset).await?;
        let committed = log.store.mark.amend(&self.disk, |mark| mark.start_at(offset, created));
        committed.await.map_err(|error| self.give_up(error))?;

        // The end moves into the new segment only once the list has that segment.
        let dropped = log.update_segments(|segments| {
            segments.start_offset = offset;
            let dropped = segments.take(Offset::ZERO..offset);
            segments.put(Arc::clone(&active.segment));
            dropped
        });
        let racing = Failure::not_stored(Error::truncated(&log.store.dir, offset));
        drop(log.queue.start_new_generation(racing, || log.end.raise(offset)));
        log.announce();
        self.state.active = active;
        self.state.timers.note_activity(self.disk.host().now());
        for segment in &dropped {
            segment.retire().await;
        }
        self.measure_if_limited().await;
        Ok(dropped.iter().map(|segment| segment.base_offset).collect())
    }

    /// After a failure, nothing is appended until the file is gone: the log could grow past its name.
    async fn create_segment(&mut self, base_offset: Offset) -> Result<()> {
        let (disk, store) = (&self.disk, &self.log.store);
        let created = async {
            let path = store.log_path(base_offset);
            disk.create_file(&path, async |_| Ok(())).await?;
            disk.sync_dir(&store.dir).await
        };
        let Err(error) = created.await else { return Ok(()) };
        let remove = vec![Excess::discard_from(base_offset, FilePosition::ZERO)];
        self.pending_trim = Some(Trim { remove, ..Trim::default() });
        let _tried_again_before_an_append = self.advance_mark().await;
        Err(error)
    }
}
