//! When a directory's format version rises, and what a release does with a version that it lacks.

use std::path::{Path, PathBuf};

use super::rig::{Rig, append, rigs};
use crate::Error;
use crate::format::names::FORMAT_FILE;
use crate::format::version::FormatVersion;
use crate::io::DirectoryFormat;
use crate::simulation::world::DATA_DIR;
use crate::topics::DataDir;

fn in_data_dir(name: &str) -> PathBuf {
    Path::new(DATA_DIR).join(name)
}

fn says(rig: &Rig, version: FormatVersion) -> bool {
    let format = DirectoryFormat { version, has_journal: false };
    rig.machine().contents(&in_data_dir(FORMAT_FILE)) == Some(format.encode())
}

#[test]
fn opening_and_appending_leave_the_version_as_it_is() {
    for rig in rigs(0..2) {
        rig.fill(3);
        let (engine, partition) = rig.open();
        rig.run(append(&partition, 3..30)).unwrap();
        rig.run(engine.close()).unwrap();
        assert!(says(&rig, FormatVersion::V1));
    }
}

#[test]
fn after_a_power_cut_at_any_step_a_file_of_a_newer_version_is_only_in_a_directory_that_is_refused()
{
    let (next, mut outcomes) = (FormatVersion::NEWEST.next(), Vec::new());
    for operations in 0..40 {
        for rig in rigs(5 * operations..5 * operations + 5) {
            rig.fill(3);
            let next_release = rig.launch(&rig.config, 1);
            let write_something_new = next_release.0.on_control_shard(async move |disk, path| {
                let dir = DataDir::establish(disk, path.into(), &Default::default()).await?;
                dir.format.require(disk, next).await?;
                disk.replace_file(&path.join("something.new"), vec![1]).await?;
                disk.sync_dir(path).await
            });
            rig.run_for(operations, write_something_new);
            rig.cut_power();

            let has_new_file = rig.machine().contents(&in_data_dir("something.new")).is_some();
            let is_refused = match rig.run(rig.start()) {
                Ok((_engine, partition)) => rig.numbers(&partition) != [0, 1, 2],
                Err(error) => matches!(error, Error::Unsupported { .. }),
            };
            assert_eq!(is_refused, says(&rig, next));
            outcomes.push((is_refused, has_new_file));
        }
    }
    outcomes.sort_unstable();
    outcomes.dedup();
    assert_eq!(outcomes, [(false, false), (true, false), (true, true)]);
}
