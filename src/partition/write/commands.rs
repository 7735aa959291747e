//! The commands that the writer carries out between pipelines, when all that was admitted is stored.

use std::sync::Arc;

use super::active::ActiveSegment;
use super::roll::Lifetime;
use super::writer::Writer;
use crate::error::{Error, Result};
use crate::format::truncation::Truncation;
use crate::partition::edit::truncation;
use crate::partition::log::Log;
use crate::partition::queue::{Command, CommandReceiver, Failure, Request};
use crate::partition::settings::UNLIMITED;
use crate::partition::store::{FileState, IndexContents, LiveSegment};
use crate::units::Offset;

/// Carries out a command that needs no file work, and refuses any other.
pub(crate) fn handle_without_files(log: &Log, command: Command) -> Result<()> {
    match command {
        Command::AdvanceMark
        | Command::Roll
        | Command::Truncate(_)
        | Command::StartAt { .. }
        | Command::JoinAtomic { .. } => log.health().check_writable()?,
        Command::Reconfigure(settings) => {
            log.queue.set_limits(&settings);
            log.store.set_settings(settings);
        }
        Command::Abandon(error) => {
            log.health().mark_deleted();
            log.shut(error);
        }
        Command::Measure | Command::Refresh(_) => {}
    }
    Ok(())
}

/// For a partition that cannot be written. It runs until the partition is deleted or the engine closes.
pub(crate) async fn serve_without_files(log: &Log, commands: &mut CommandReceiver) {
    while !log.health().is_deleted()
        && let Some(request) = commands.next_until_stopping(&log.store.resources.remote).await
    {
        drop(request.reply.send(handle_without_files(log, request.command)));
    }
}

impl Writer {
    pub(super) async fn handle(&mut self, Request { command, reply }: Request) {
        self.drain().await;
        let outcome = match command {
            Command::AdvanceMark => self.advance_mark().await,
            Command::Roll => self.roll().await,
            Command::Truncate(offset) => {
                let truncated = self.truncate(offset).await;
                self.log.announce();
                self.measure_if_limited().await;
                truncated
            }
            Command::StartAt { offset, dropped } => {
                self.start_at(offset).await.map(|segments| drop(dropped.send(segments)))
            }
            Command::Measure => self.measure().await,
            Command::JoinAtomic { full_segment } => match self.make_room(full_segment).await {
                Ok(()) => {
                    self.state.route.prefer_atomic_journal();
                    return self.invitation = Some(reply);
                }
                failed => failed,
            },
            Command::Reconfigure(ref settings) => {
                self.is_unmeasured =
                    settings.max_bytes != UNLIMITED && self.measure().await.is_err();
                handle_without_files(&self.log, command)
                    .map(|()| self.state.active.apply_settings(&self.log.store))
            }
            Command::Abandon(_) | Command::Refresh(_) => handle_without_files(&self.log, command),
        };
        drop(reply.send(self.log.health().explain(outcome)));
    }

    /// Each pipeline ends by moving the mark, so only a trim that failed can have left it behind.
    pub(super) async fn advance_mark(&mut self) -> Result<()> {
        self.log.health().check_writable()?;
        self.trim_and_advance_mark().await
    }

    /// Rolls if the active segment is the full one, or is so old that the tail would end at once.
    async fn make_room(&mut self, full_segment: Option<Offset>) -> Result<()> {
        self.log.health().check_writable()?;
        let (active, host) = (&self.state.active, self.disk.host());
        let is_due =
            self.state.timers.roll_deadline(active.lifetime, host.now(), host) <= host.now();
        if is_due || full_segment == Some(active.end.segment) { self.roll().await } else { Ok(()) }
    }

    async fn measure(&self) -> Result<()> {
        self.log.store.size(&self.disk).await.map(|bytes| self.log.queue.set_stored_bytes(bytes))
    }

    /// After a failure, the size that admission goes by stays as it was until the next call.
    pub(super) async fn measure_if_limited(&mut self) {
        let is_limited = self.log.store.settings().max_bytes != UNLIMITED;
        self.is_unmeasured = is_limited && self.measure().await.is_err();
    }

    async fn roll(&mut self) -> Result<()> {
        self.advance_mark().await?;
        if self.state.active.has_records() {
            self.write(true, async {}).await?;
        }
        self.advance_mark().await
    }

    async fn truncate(&mut self, offset: Offset) -> Result<()> {
        self.advance_mark().await?;
        let (disk, store, valid) = (&self.disk, &self.log.store, self.log.offsets());
        if !valid.contains(&offset) {
            return if offset == valid.end { Ok(()) } else { Err(self.log.out_of_range(offset)) };
        }
        let (plan, indexes) =
            truncation::plan(disk, store, self.indexes_at(offset).await?, offset).await?;
        let live = store.make_live(&indexes)?;
        // After a kill, the mark's last advance may be only cached. The mark before it could already be at
        // `offset`, and recovery would then take the epoch for raised.
        store.mark.amend(disk, |_| ()).await?;
        truncation::prepare(disk, &store.dir, &plan).await?;
        if let Err(error) = truncation::commit(disk, &store.dir, &plan).await {
            // After a failed sync the withdrawal fails too, since the file may be durable after all.
            let is_withdrawn = truncation::withdraw(disk, &store.dir).await.is_ok();
            return Err(if is_withdrawn { error } else { self.give_up(error) });
        }
        self.apply_truncation(&plan, live).await.map_err(|error| self.give_up(error))
    }

    /// The indexes of the segment that holds `offset`.
    async fn indexes_at(&self, offset: Offset) -> Result<IndexContents> {
        let (store, active) = (&self.log.store, &self.state.active);
        let segment = store.segments().holding(offset).cloned();
        let segment = segment.ok_or_else(|| store.missing(self.log.offsets().start..offset + 1))?;
        match active.live.as_ref().filter(|_| segment.base_offset == active.end.segment) {
            Some(live) => Ok(live.contents(live.acknowledged())),
            None => store.load_indexes(&self.disk, &segment).await?.intact(),
        }
    }

    /// Tells readers and senders of a committed truncation, and only then changes the files.
    async fn apply_truncation(&mut self, plan: &Truncation, live: Arc<LiveSegment>) -> Result<()> {
        let (log, store, offset) = (&self.log, &self.log.store, plan.end_offset);
        let created = match plan.kept.segment == self.state.active.end.segment {
            true => self.state.active.lifetime.created,
            false => self.disk.host().wall_clock(),
        };
        let active =
            ActiveSegment::from_live(&live, Lifetime::new(store, plan.kept.segment, created));
        debug_assert_eq!(active.end, plan.end());

        // Readers of the shortened segment wait on this lock until its file is ready.
        let mut files = active.segment.lock_files().await;
        let (dropped, failed_senders) = log.update_segments(|segments| {
            let racing = Failure::not_stored(Error::truncated(&store.dir, offset));
            store.mark.announce_truncation(plan.end());
            let failed_senders = log.queue.start_new_generation(racing, || log.end.lower(offset));
            store.set_gapless_from(offset.min(store.gaps().gapless_from));
            let dropped = segments.take(plan.kept.segment..Offset::MAX);
            segments.put(Arc::clone(&active.segment));
            segments.note_truncation(offset);
            (dropped, failed_senders)
        });
        drop(failed_senders);
        for segment in dropped {
            segment.retire().await;
        }
        let applied = truncation::apply(&self.disk, &store.dir, plan, Some((&store.mark, created)));
        applied.await.inspect_err(|_| *files = FileState::Gone)?;
        drop(files);
        self.state.active = active;
        self.state.timers.note_activity(self.disk.host().now());
        Ok(())
    }

    /// Only the next open can say what the log holds, so reads stop too.
    pub(super) fn give_up(&mut self, cause: Error) -> Error {
        let error = self.log.health().fence(cause);
        self.fail_appends(Failure::not_stored(error.clone()));
        self.log.shut(error.clone());
        error
    }
}
