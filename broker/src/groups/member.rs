//! One client in a group, and what it is told.

use std::time::{Duration, Instant};

use bytes::{Buf, Bytes};
use kafka_protocol::ResponseError;
use kafka_protocol::protocol::StrBytes;
use tokio::sync::{OwnedSemaphorePermit, oneshot};

/// An answer that may have to wait for the other members.
pub type Answer<T> = oneshot::Receiver<Result<T, ResponseError>>;
pub(super) type Waiter<T> = Option<oneshot::Sender<Result<T, ResponseError>>>;

/// Who a request says that it is from.
#[derive(Clone, Copy)]
pub struct Caller<'a> {
    pub member_id: &'a StrBytes,
    /// A static member's lasting name.
    pub instance_id: Option<&'a StrBytes>,
}

pub struct Applicant {
    /// Empty if it has none yet, and then it gets `new_id`.
    pub member_id: StrBytes,
    pub new_id: StrBytes,
    pub profile: Profile,
}

pub struct Profile {
    pub instance_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub host: StrBytes,
    pub session_timeout: Duration,
    pub rebalance_timeout: Duration,
    pub protocol_type: StrBytes,
    /// Each one's name and metadata, best first.
    pub protocols: Vec<(StrBytes, Bytes)>,
}

/// What a rebalance settled on.
#[derive(Clone, Debug, Default)]
pub struct Generation {
    pub number: i32,
    pub protocol_type: StrBytes,
    pub protocol: StrBytes,
    pub leader: StrBytes,
}

#[derive(Debug)]
pub struct Joined {
    pub generation: Generation,
    pub member_id: StrBytes,
    /// Only the leader gets them.
    pub members: Vec<MemberView>,
}

pub type Synced = (Generation, Bytes);

#[derive(Debug)]
pub struct MemberView {
    pub id: StrBytes,
    pub instance_id: Option<StrBytes>,
    pub client_id: StrBytes,
    pub host: StrBytes,
    pub metadata: Bytes,
    pub assignment: Bytes,
}

pub(super) struct Member {
    pub profile: Profile,
    pub assignment: Bytes,
    pub last_heard: Instant,
    /// Until it does, it cannot come back for its place.
    pub knows_its_id: bool,
    pub joining: Waiter<Joined>,
    pub syncing: Waiter<Synced>,
    pub _memory: OwnedSemaphorePermit,
}

impl Profile {
    pub(super) fn metadata(&self, protocol: &StrBytes) -> Option<&Bytes> {
        self.protocols.iter().find(|(name, _)| name == protocol).map(|(_, metadata)| metadata)
    }

    /// A consumer's metadata starts, in every version, with that version and a list of topics.
    pub(super) fn subscription(&self) -> Option<Vec<Bytes>> {
        let (_, metadata) = self.protocols.first().filter(|_| self.protocol_type == *"consumer")?;
        let mut rest = metadata.clone();
        let (_version, count) = (rest.try_get_i16().ok()?, rest.try_get_u32().ok()?);
        let topic = |_| {
            let len = usize::from(rest.try_get_u16().ok()?);
            (len <= rest.len()).then(|| rest.split_to(len))
        };
        (0..count).map(topic).collect()
    }

    /// With an allowance for its group and its own bookkeeping.
    pub(super) fn size(&self) -> usize {
        let texts = [Some(&self.client_id), Some(&self.protocol_type), self.instance_id.as_ref()];
        let protocols = self.protocols.iter().map(|(name, metadata)| name.len() + metadata.len());
        8192 + texts.into_iter().flatten().map(|it| it.len()).chain(protocols).sum::<usize>()
    }
}

/// A waiter whose client has disconnected does not count.
pub(super) fn is_waiting<T>(waiter: &Waiter<T>) -> bool {
    waiter.as_ref().is_some_and(|it| !it.is_closed())
}

pub(super) fn tell<T>(waiter: &mut Waiter<T>, answer: Result<T, ResponseError>) {
    let _client_may_be_gone = waiter.take().map(|it| it.send(answer));
}

impl Member {
    pub fn is_gone(&self, now: Instant) -> bool {
        let is_silent = now >= self.last_heard + self.profile.session_timeout;
        !is_waiting(&self.joining)
            && !is_waiting(&self.syncing)
            && (is_silent || !self.knows_its_id)
    }

    pub fn turn_away(&mut self, error: ResponseError) {
        tell(&mut self.joining, Err(error));
        tell(&mut self.syncing, Err(error));
    }

    pub fn view(&self, id: &StrBytes, protocol: &StrBytes) -> MemberView {
        MemberView {
            id: id.clone(),
            instance_id: self.profile.instance_id.clone(),
            client_id: self.profile.client_id.clone(),
            host: self.profile.host.clone(),
            metadata: self.profile.metadata(protocol).cloned().unwrap_or_default(),
            assignment: self.assignment.clone(),
        }
    }
}
