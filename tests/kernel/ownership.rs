//! Who owns the files that root makes in another user's directory.

use std::fs;
use std::os::unix::fs::{MetadataExt, chown, symlink};
use std::path::{Path, PathBuf};

use uringlog::{TopicConfig, Wait};

use crate::support::entry::{append_each, numbered};
use crate::support::site::{Site, close, on_every_setup};

const OWNER: (u32, u32) = (65534, 65533);

fn make_foreign_directory(site: &Site) {
    fs::create_dir(&site.dir).unwrap();
    chown(&site.dir, Some(OWNER.0), Some(OWNER.1)).unwrap();
}

fn owned_by_others(path: &Path) -> Vec<PathBuf> {
    let info = fs::metadata(path).unwrap();
    let entries = fs::read_dir(path).into_iter().flatten();
    let within = entries.flat_map(|entry| owned_by_others(&entry.unwrap().path()));
    within.chain(((info.uid(), info.gid()) != OWNER).then(|| path.into())).collect()
}

#[test]
#[ignore = "needs root"]
fn all_that_root_creates_belongs_to_the_owner_of_the_directory() {
    on_every_setup(|site| {
        make_foreign_directory(site);
        let (engine, partition) = site.open_log(TopicConfig::default().segment_bytes(1024));
        append_each(&partition, &numbered(0..40));
        partition.truncate_from(30).wait().unwrap();
        close(&engine);
        fs::remove_file(site.log_dir().join("00000000000000000000.index")).unwrap();
        uringlog::repair(&site.dir, site.config()).unwrap();
        assert!(site.base_offsets().len() > 1 && site.dir.join(".lock").exists());
        assert_eq!(owned_by_others(&site.dir), Vec::<PathBuf>::new());
    });
}

#[test]
#[ignore = "needs root"]
fn root_does_not_give_away_a_file_that_the_lock_links_to() {
    on_every_setup(|site| {
        make_foreign_directory(site);
        let outside = site.beside("outside").dir;
        fs::write(&outside, "").unwrap();
        symlink(&outside, site.dir.join(".lock")).unwrap();
        close(&site.open());
        assert_eq!(fs::metadata(&outside).unwrap().uid(), 0);
    });
}
