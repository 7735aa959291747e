//! The writer is killed under load. Both acknowledgement levels must survive that.

use crate::rig::crash::{Crash, crash_repeatedly};
use crate::rig::setups::{EVERY_SETUP, on_each_with_children};
use crate::rig::workload::write_until_killed;
use crate::support::site::Site;

#[test]
#[ignore = "slow"]
fn every_acknowledged_record_survives_a_hundred_kills() {
    let parent = |site: &Site| crash_repeatedly(site, Crash::Kill);
    on_each_with_children(&EVERY_SETUP, parent, write_until_killed);
}
