//! Which topics there are: in memory, and in the data directory.

mod backup_plan;
mod catalog;
mod changes;
mod data_dir;
mod discovery;
mod placement;
mod reserve;
mod sticky;
mod stored_topic;
mod topic_files;

pub(crate) use backup_plan::{BackupPlan, Step};
pub(crate) use catalog::{Catalog, Layout, OpenTopic};
pub(crate) use changes::{TopicListener, Topics};
pub(crate) use data_dir::{DataDir, claim, sync_ancestors};
pub(crate) use discovery::{FoundTopics, find_topics};
pub(crate) use placement::Placement;
pub(crate) use sticky::{STICKY_BYTES, Sticky};
pub(crate) use stored_topic::StoredTopic;
