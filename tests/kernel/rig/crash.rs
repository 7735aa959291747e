//! Crashes the workload again and again, and checks what is left.

use std::fs;
use std::time::Duration;

use super::image::Image;
use super::ledger::Ledger;
use super::setups::{EVERY_SETUP, label};
use super::workload::{Event, Message, STREAMS, now, open_after_crash};
use crate::support::child::Child;
use crate::support::disk::file_names;
use crate::support::site::{Site, close};

/// Over all set-ups.
const CRASHES: usize = 100;
/// Each check reads all that is stored, so a directory is used for only so many crashes.
const CRASHES_PER_DIRECTORY: usize = 5;
/// The most acknowledgements before a crash, once each stream has had a synced one.
const LONGEST_RUN: usize = 600;

#[derive(Clone, Copy)]
pub enum Crash<'a> {
    Kill,
    PowerCut(&'a Image),
}

/// Starts the workload, crashes it under load, and enters all that it was promised.
pub fn run_and_crash(site: &Site, crash: Crash<'_>, ledger: &mut Ledger) {
    let mut child = Child::start(site);
    let mut has_synced = STREAMS.each_ref().map(|_| false);
    let mut remaining = fastrand::usize(1..=LONGEST_RUN);
    while remaining > 0 {
        let message = Message::parse(&child.next_message().expect("the child ended by itself"));
        has_synced[message.stream] |= matches!(message.event, Event::Synced { .. });
        remaining -= usize::from(!has_synced.contains(&false));
        ledger.enter(message);
    }

    let mut crashed_at = Duration::MAX;
    if let Crash::PowerCut(image) = crash {
        // The child outlives the cut by a moment, as no real one would. What a file system tells
        // it while shutting down is no promise.
        crashed_at = now();
        image.cut_power();
    }
    child.kill();
    while let Some(line) = child.next_message() {
        let message = Message::parse(&line);
        if message.time < crashed_at {
            ledger.enter(message);
        }
    }
    if let Crash::PowerCut(image) = crash {
        ledger.forget_unsynced();
        image.remount();
    }
}

/// Runs one set-up's share of the crashes.
pub fn crash_repeatedly(site: &Site, crash: Crash<'_>) {
    let (mut crashes, mut records, mut rolls, mut torn_tails, mut journals) = (0, 0, 0, 0, 0);
    while crashes < CRASHES / EVERY_SETUP.len() {
        let mut ledger = Ledger::new();
        for round in 1..=CRASHES_PER_DIRECTORY {
            run_and_crash(site, crash, &mut ledger);
            crashes += 1;
            journals += usize::from(site.dir.join("uringlog.journal").exists());
            // In the other rounds the next child recovers, with no clean close between crashes.
            if round % 2 == 1 || round == CRASHES_PER_DIRECTORY {
                let engine = open_after_crash(site);
                ledger.check(&engine);
                ledger.append_to_each(&engine);
                close(&engine);
            }
        }
        records += ledger.records();
        rolls += ledger.check_files(site);
        torn_tails += count_torn_tails(site);
        fs::remove_dir_all(&site.dir).unwrap();
    }
    assert!(rolls >= crashes, "the load caused only {rolls} rolls");
    assert!(journals >= crashes / 3, "only {journals} crashes left a journal");
    let (test, setup) = (&site.test, label(site));
    println!(
        "{test} ({setup}): {crashes} crashes, {records} records, {rolls} rolls, \
         {torn_tails} torn tails, {journals} journals"
    );
}

fn count_torn_tails(site: &Site) -> usize {
    let dirs = STREAMS.iter().map(|stream| site.dir.join(format!("{}-0", stream.topic)));
    dirs.flat_map(|dir| file_names(&dir)).filter(|name| name.ends_with(".cut")).count()
}
