//! Particular faults at particular moments, which random work would reach only by luck.

mod backup;
mod blocking_callers;
mod cached_mark;
mod changes;
mod compaction;
mod displacement;
mod economy;
mod failing_disk;
mod fencing;
mod format_versions;
mod journal_faults;
mod journal_replay;
mod limits;
mod operations;
mod power_cuts;
mod record_index;
mod repair;
mod retention;
mod rig;
mod slow_disk;
mod stages;
mod start_at;
mod write_modes;
