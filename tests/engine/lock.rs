//! One writer to a directory.

use std::io::{Read, stdin};

use uringlog::{Engine, Error, TopicConfig};

use crate::support::child::{Child, tell_parent, with_children};
use crate::support::entry::{Entry, append, numbered, replay};
use crate::support::site::{Site, close, on_every_setup};

#[track_caller]
fn assert_locked(site: &Site) {
    match Engine::open(&site.dir, site.config()) {
        Err(Error::Locked { path, .. }) => assert!(path.starts_with(&site.dir)),
        other => panic!("{other:?}"),
    }
}

#[test]
fn a_second_engine_in_the_process_is_refused_until_the_first_closes() {
    on_every_setup(|site| {
        let (engine, partition) = site.open_log(TopicConfig::default());
        assert_locked(site);
        append(&partition, &Entry::numbered(0));
        close(&engine);
        assert_eq!(replay(&site.reopen_log().1), numbered(0..1));
    });
}

#[test]
fn another_process_is_refused_until_the_holder_dies() {
    let parent = |site: &Site| {
        let mut holder = Child::start(site);
        assert_eq!(holder.next_message().as_deref(), Some("holding"));
        assert_locked(site);
        holder.kill();
        assert_eq!(replay(&site.reopen_log().1), numbered(0..1));
    };
    let holder = |site: &Site| {
        let (_engine, partition) = site.open_log(TopicConfig::default());
        append(&partition, &Entry::numbered(0));
        // With a process-wide lock, closing the refused open's descriptor would release it.
        assert_locked(site);
        tell_parent("holding");
        stdin().read_to_end(&mut Vec::new()).unwrap();
    };
    with_children(parent, holder);
}
