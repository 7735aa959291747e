//! How a row is given its contenders.

use std::path::PathBuf;

use super::{Contender, Row};
use crate::job::Subject::{self, Commonware, Uringlog};
use crate::job::{Job, Work};
use crate::measure::Figure;
use crate::settings::Setting;

/// A contender's suffix, and its settings.
pub type Variant = (&'static str, Vec<Setting>);

pub fn variant(suffix: &'static str, name: &str, value: &str) -> Variant {
    (suffix, vec![(name.into(), value.into())])
}

pub fn buffered() -> Variant {
    variant("buffered", "write.mode", "buffered")
}

pub fn mapped() -> Variant {
    variant("mapped", "mapping", "all")
}

pub fn syscall() -> Variant {
    variant("syscall", "backend", "syscall")
}

pub fn two_shards() -> Variant {
    variant("2-shards", "shards", "2")
}

/// uringlog with its defaults.
pub fn job(partitions: usize, value_len: usize, work: Work) -> Job {
    Job {
        subject: Uringlog,
        settings: Vec::new(),
        dir: PathBuf::new(),
        partitions,
        value_len,
        work,
    }
}

impl Row {
    /// Its first contender is `uringlog`, whose job the others' are made from.
    pub fn new(
        name: &'static str,
        title: &'static str,
        columns: &'static [Figure],
        job: Job,
    ) -> Self {
        let contenders = vec![Contender { name: Uringlog.name().into(), job }];
        Self { name, title, columns, contenders, absent: Vec::new(), calibration: None }
    }

    pub fn base(&self) -> Job {
        self.contenders[0].job.clone()
    }

    pub fn variants(mut self, variants: impl IntoIterator<Item = Variant>) -> Self {
        for (suffix, settings) in variants {
            let job = Job { settings, ..self.base() };
            self.contenders.push(Contender { name: format!("uringlog-{suffix}"), job });
        }
        self
    }

    pub fn ours_doing(mut self, suffix: &str, work: Work) -> Self {
        let job = Job { work, ..self.base() };
        self.contenders.push(Contender { name: format!("uringlog-{suffix}"), job });
        self
    }

    pub fn peers(self, peers: &[Subject]) -> Self {
        let work = self.base().work;
        self.peers_doing(peers, work)
    }

    pub fn peers_doing(mut self, peers: &[Subject], work: Work) -> Self {
        for &subject in peers {
            let job = Job { subject, work, ..self.base() };
            self.contenders.push(Contender { name: subject.name().into(), job });
        }
        self
    }

    /// A second way to drive a peer, so that the better one counts.
    pub fn peer_variant(
        mut self,
        subject: Subject,
        (suffix, settings): Variant,
        work: Work,
    ) -> Self {
        let job = Job { subject, settings, work, ..self.base() };
        self.contenders.push(Contender { name: format!("{}-{suffix}", subject.name()), job });
        self
    }

    /// On each of its runtimes.
    pub fn commonware_doing(self, work: Work) -> Self {
        let tokio = variant("tokio", "runtime", "tokio");
        self.peers_doing(&[Commonware], work).peer_variant(Commonware, tokio, work)
    }

    /// The last contender again, with these variables in its environment.
    pub fn fio_with(mut self, suffix: &str, variables: &[(&str, &str)]) -> Self {
        let settings = variables.iter().map(|&(name, value)| (name.into(), value.into())).collect();
        let job = Job { settings, ..self.contenders[self.contenders.len() - 1].job.clone() };
        self.contenders.push(Contender { name: format!("fio-{suffix}"), job });
        self
    }

    pub fn leave_out(&mut self, peer: Subject, reason: &'static str) {
        if self.contenders.iter().any(|contender| contender.job.subject == peer) {
            self.contenders.retain(|contender| contender.job.subject != peer);
            self.absent.push((peer, reason));
        }
    }

    pub fn without(mut self, peers: &[Subject], reason: &'static str) -> Self {
        self.absent.extend(peers.iter().map(|&peer| (peer, reason)));
        self
    }
}
