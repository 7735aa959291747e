//! Finds where a log's last so many records start, across any gaps.

use std::ops::Range;
use std::sync::Arc;

use super::cursor::Cursor;
use crate::error::Result;
use crate::partition::log::Log;
use crate::units::Offset;

/// It counts back through stretches of offsets that double, so that its cost follows the records that
/// it passes and not the size of the log or of its gaps.
pub(super) async fn offset_of_last(log: &Arc<Log>, count: u64) -> Result<Offset> {
    let Range { start, end } = log.offsets();
    let (mut wanted, mut below, mut width) = (count, end, count);
    while below > start && wanted > 0 {
        let stretch = start.max(Offset(below.get().saturating_sub(width)))..below;
        let (found, _) = count_records(log, stretch.clone(), u64::MAX).await?;
        if let Some(skipped) = found.checked_sub(wanted) {
            return Ok(count_records(log, stretch, skipped).await?.1);
        }
        (wanted, below, width) = (wanted - found, stretch.start, width.saturating_mul(2));
    }
    Ok(below)
}

/// How many records `stretch` has, up to `most`, and the offset of the record after those.
async fn count_records(log: &Arc<Log>, stretch: Range<Offset>, most: u64) -> Result<(u64, Offset)> {
    let mut cursor = Cursor::at(log, |start, end| stretch.start.clamp(start, end))?;
    cursor.options.skips_deleted = true;
    let mut count = 0;
    while cursor.position.offset < stretch.end
        && let Some(batch) = cursor.next().await?
    {
        for record in batch.records().take_while(|record| record.offset < stretch.end) {
            if count == most {
                return Ok((count, record.offset));
            }
            count += 1;
        }
    }
    Ok((count, stretch.end))
}
