//! Reads the ends that a writer in another process publishes, and hands them to the followers.

use std::path::{Path, PathBuf};
use std::time::Duration;

use bytes::Bytes;
use futures_lite::future::{or, zip};

use crate::error::Result;
use crate::format::names::ACKNOWLEDGED_FILE;
use crate::format::publication::{ID_LEN, PublishedEnd, take_frame};
use crate::io::{Disk, File, OpenMode, Remote, Role, if_found};
use crate::partition::acknowledged::Subscriptions;
use crate::units::FilePosition;

/// Finds what no event tells of: a writer's death, retention, or a writer that does not publish.
const SLOW_POLL: Duration = Duration::from_secs(1);
/// Where the host has no inotify instance to spare.
const POLL_WITHOUT_EVENTS: Duration = Duration::from_millis(20);
const LARGEST_READ: u64 = 64 << 20;

/// Asks the writer of a data directory to publish, and reads what it does.
pub(crate) struct Feed {
    path: PathBuf,
    _following: File,
    open: Option<OpenFeed>,
}

struct OpenFeed {
    file: File,
    id: Vec<u8>,
    position: FilePosition,
}

impl Feed {
    pub async fn new(disk: &Disk, dir: &Path) -> Result<Self> {
        let _following = disk.take_role(dir, Role::Following).await?;
        Ok(Self { path: dir.join(ACKNOWLEDGED_FILE), _following, open: None })
    }

    pub fn is_live(&self) -> bool {
        self.open.is_some()
    }

    /// Moves to the file that a running writer is publishing in, if that is another.
    pub async fn reopen(&mut self, disk: &Disk) -> Result<()> {
        let known = self.open.take();
        // The lock is asked about first, so the file that is then opened is that one or a later one.
        if !disk.is_role_taken(&self.path, Role::Writing).await? {
            return Ok(());
        }
        let Some(file) = if_found(disk.open(&self.path, OpenMode::Read).await)? else {
            return Ok(());
        };
        let position = FilePosition(ID_LEN as u64);
        let id = disk.read(&file, FilePosition::ZERO..position, Vec::new()).await?;
        self.open = known.filter(|it| it.id == id).or(Some(OpenFeed { file, id, position }));
        Ok(())
    }

    /// The frames that have been written since the last call.
    pub async fn read(&mut self, disk: &Disk) -> Result<Vec<Vec<PublishedEnd>>> {
        let Some(OpenFeed { file, position, .. }) = &mut self.open else { return Ok(Vec::new()) };
        let (mut bytes, mut wanted) = (Vec::new(), 16 << 10);
        while wanted <= LARGEST_READ {
            bytes =
                disk.read(file, *position + bytes.len() as u64..*position + wanted, bytes).await?;
            wanted = if (bytes.len() as u64) < wanted { u64::MAX } else { 8 * wanted };
        }
        let (len, mut bytes) = (bytes.len(), Bytes::from(bytes));
        let frames = Vec::from_iter(std::iter::from_fn(|| take_frame(&mut bytes)));
        *position += (len - bytes.len()) as u64;
        Ok(frames)
    }
}

pub(super) struct Subscriber {
    feed: Feed,
    listener: Option<File>,
}

impl Subscriber {
    /// It has delivered what was published before this call.
    pub async fn start(disk: &Disk, dir: &Path, subscriptions: &Subscriptions) -> Result<Self> {
        let listener = disk.listen(dir).await;
        let listener =
            listener.inspect_err(|error| tracing::warn!(%error, "polling the writer")).ok();
        let mut subscriber = Self { feed: Feed::new(disk, dir).await?, listener };
        subscriber.catch_up(disk, subscriptions).await.map(|()| subscriber)
    }

    /// It runs on the maintenance thread, since waiting takes up a worker that a shard would miss.
    pub async fn run(mut self, disk: &Disk, thread: &Remote, subscriptions: &Subscriptions) {
        let listener = self.listener.clone();
        let interrupt = async {
            thread.stopping().await;
            if let Some(listener) = &listener {
                let _the_wait_times_out = disk.stop_listening(listener).await;
            }
        };
        let follow = async {
            let mut polled_at = disk.host().now();
            while !thread.is_stopping() {
                let has_waited = match &listener {
                    Some(listener) => disk.await_change(listener, SLOW_POLL).await.is_ok(),
                    None => false,
                };
                if !has_waited {
                    or(thread.stopping(), disk.sleep(POLL_WITHOUT_EVENTS)).await;
                }
                let was_live = self.feed.is_live();
                if let Err(error) = self.catch_up(disk, subscriptions).await {
                    tracing::debug!(%error, "cannot read the acknowledged ends");
                    subscriptions.set_live(false);
                }
                let now = disk.host().now();
                if now >= polled_at + SLOW_POLL || (was_live && !self.feed.is_live()) {
                    polled_at = now;
                    subscriptions.wake_all();
                }
            }
        };
        zip(interrupt, follow).await;
    }

    /// The file that is open comes first, since it almost always has what is new.
    async fn catch_up(&mut self, disk: &Disk, subscriptions: &Subscriptions) -> Result<()> {
        let deliver = |frames: Vec<Vec<_>>| {
            frames.into_iter().flatten().for_each(|end| subscriptions.deliver(end))
        };
        deliver(self.feed.read(disk).await?);
        self.feed.reopen(disk).await?;
        deliver(self.feed.read(disk).await?);
        subscriptions.set_live(self.feed.is_live());
        Ok(())
    }
}
