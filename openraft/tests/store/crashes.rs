//! Kills and power cuts under load. Each group must then be as it was after some step, and no earlier
//! than the last step that it was told is durable.

use std::fs;
use std::time::Duration;

use fastrand::Rng;
use futures_util::future::join_all;
use openraft::storage::RaftLogStorage;
use rustix::time::{ClockId, clock_gettime};

use crate::image::{FileSystem, Image};
use crate::kit::{Store, begin_append, block_on};
use crate::model::{Model, Step};
use crate::support::child::{Child, tell_parent, with_children};
use crate::support::site::Site;

const GROUPS: usize = 3;
/// For each of the four set-ups.
const CRASHES: usize = 12;
/// The most appends that a group has in flight.
const WINDOW: usize = 8;

fn now() -> Duration {
    clock_gettime(ClockId::Monotonic).try_into().unwrap()
}

async fn open_groups(engine: &uringlog::Engine) -> Vec<(Store, Model)> {
    let open = async |group| {
        let mut store = Store::open(engine, &format!("group-{group}")).await.unwrap();
        let model = Model::of(&mut store).await;
        (store, model)
    };
    join_all((0..GROUPS).map(open)).await
}

/// The child. It stops at the first error, which a power cut brings, and waits to be killed.
fn work(site: &Site) {
    let run = async |(group, (mut store, mut model)): (usize, (Store, Model))| {
        let seed = fastrand::u64(..);
        let (mut rng, mut in_flight) = (Rng::with_seed(seed), Vec::new());
        let tell =
            |steps: usize| tell_parent(&format!("{group} {seed} {steps} {}", now().as_nanos()));
        tell(0);
        for steps in 1.. {
            match model.step(&mut rng) {
                Step::Append(entry) => {
                    in_flight.push(begin_append(&mut store, vec![entry]).await?);
                    if in_flight.len() < fastrand::usize(..=WINDOW) {
                        continue;
                    }
                    in_flight.pop().unwrap().await?;
                }
                Step::Vote(vote) => store.save_vote(&vote).await?,
                Step::TruncateAfter(last) => store.truncate_after(last).await?,
                Step::Purge(last) => store.purge(last).await?,
            }
            in_flight.clear();
            tell(steps);
        }
        std::io::Result::Ok(())
    };
    block_on(async {
        let engine = site.open();
        join_all(open_groups(&engine).await.into_iter().enumerate().map(run)).await;
        std::future::pending().await
    })
}

/// Gives each group's seed, and how many of its steps were durable.
fn run_and_crash(site: &Site, image: Option<&Image>) -> [(u64, usize); GROUPS] {
    let (mut child, mut told) = (Child::start(site), [None; GROUPS]);
    let mut enter = |line: String, before: Duration| {
        let fields = Vec::from_iter(line.split(' ').map(|it| it.parse::<u64>().unwrap()));
        if Duration::from_nanos(fields[3]) < before {
            told[fields[0] as usize] = Some((fields[1], fields[2] as usize));
        }
        !told.contains(&None)
    };
    let mut left = fastrand::usize(1..200);
    while left > 0 {
        left -= usize::from(enter(child.next_message().expect("the child ended"), Duration::MAX));
    }
    // What a file system tells the child while it shuts down is no promise.
    let crashed_at = image.map_or(Duration::MAX, |_| now());
    image.inspect(|image| image.cut_power());
    child.kill();
    while let Some(line) = child.next_message() {
        enter(line, crashed_at);
    }
    image.inspect(|image| image.remount());
    told.map(Option::unwrap)
}

fn crash_repeatedly(site: &Site, image: Option<&Image>) {
    let (mut models, mut journals) = (vec![Model::default(); GROUPS], 0);
    for _ in 0..CRASHES {
        let told = run_and_crash(site, image);
        journals += usize::from(fs::exists(site.dir.join("uringlog.journal")).unwrap());
        let engine = site.open();
        let found = block_on(open_groups(&engine));
        for ((model, (_, found)), (seed, durable)) in models.iter_mut().zip(found).zip(told) {
            let mut rng = Rng::with_seed(seed);
            (0..durable).for_each(|_| drop(model.step(&mut rng)));
            let promised = model.outline();
            for later in 0.. {
                if *model == found {
                    break;
                }
                assert!(later < 1000, "promised {promised}; found {}", found.outline());
                model.step(&mut rng);
            }
        }
        block_on(engine.close()).unwrap();
    }
    assert!(journals > 0, "no crash left a journal");
}

#[test]
fn votes_entries_truncations_and_purges_survive_kills() {
    with_children(|site| crash_repeatedly(site, None), work);
}

#[test]
#[ignore = "needs root, to mount images"]
fn votes_entries_truncations_and_purges_survive_power_cuts() {
    let parent = |site: &Site| {
        let is_xfs = site.backend == uringlog::Backend::Syscall;
        let image =
            Image::new(site, if is_xfs { FileSystem::Xfs } else { FileSystem::Ext4 }, 1 << 30);
        crash_repeatedly(&image.site, Some(&image));
    };
    with_children(parent, work);
}
