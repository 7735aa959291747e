//! An engine in a process that may start no more threads, the kernel's workers included.

use rustix::process::{Resource, Rlimit, setrlimit};
use uringlog::{Engine, Error, TopicConfig, Wait};

use crate::rig::limits::confine;
use crate::support::child::on_every_setup_in_own_process;
use crate::support::entry::{append_each, numbered, replay};
use crate::support::site::{TOPIC, close, topic};

fn forbid_new_threads() {
    setrlimit(Resource::Nproc, Rlimit { current: Some(1), maximum: Some(1) }).unwrap();
    assert!(std::thread::Builder::new().spawn(|| ()).is_err());
}

#[test]
fn shards_that_have_no_worker_yet_go_on_without_one() {
    on_every_setup_in_own_process(|site| {
        let site = confine(site);
        // Only the first shard has had work by now.
        let engine = site.open_with(site.config().shards(2));
        forbid_new_threads();
        let topic = topic(&engine, TopicConfig::default().partitions(2).segment_bytes(1024));
        for number in 0..2 {
            let partition = topic.partition(number).unwrap();
            append_each(&partition, &numbered(0..40));
            assert_eq!(replay(&partition), numbered(0..40));
        }
        engine.delete_topic(TOPIC).wait().unwrap();
        close(&engine);
    });
}

#[test]
fn opening_with_no_thread_to_spare_is_a_clear_error() {
    on_every_setup_in_own_process(|site| {
        let site = confine(site);
        forbid_new_threads();
        let error = Engine::open(&site.dir, site.config()).unwrap_err();
        assert!(matches!(error, Error::BackendUnavailable { .. }), "{error:?}");
        assert!(error.to_string().contains("ulimit -u"), "{error}");
    });
}
