//! Size-prefixed frames, within the budget.

use std::io;

use bytes::{BufMut, Bytes};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use crate::budget::{Budget, Lease};
use crate::wire::malformed;

/// A client has to send each of these lengths before memory is set aside for the next, so a claim
/// alone takes little. Growing in more steps would have ordinary requests wait for each other.
const INSTALMENTS: [usize; 3] = [16 << 10, 2 << 20, usize::MAX];

pub struct Frame {
    pub bytes: Bytes,
    pub lease: Lease,
}

async fn fill(
    input: &mut (impl AsyncRead + Unpin),
    bytes: &mut Vec<u8>,
    len: usize,
) -> io::Result<()> {
    bytes.reserve_exact(len - bytes.len());
    while let missing @ 1.. = len - bytes.len() {
        if input.read_buf(&mut bytes.limit(missing)).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    Ok(())
}

pub async fn read(
    input: &mut (impl AsyncRead + Unpin),
    largest: usize,
    budget: &Budget,
) -> io::Result<Frame> {
    let len = input.read_u32().await? as usize;
    if len > largest {
        return Err(malformed(format_args!(
            "a request claims {len} bytes, and {largest} are allowed; check security.protocol \
             and socket.request.max.bytes"
        )));
    }
    let (mut bytes, mut lease) = (Vec::new(), budget.lease());
    for until in INSTALMENTS.map(|until| until.min(len)) {
        if bytes.len() < until {
            lease.grow_to(until).await?;
            lease.unless_overstayed(fill(input, &mut bytes, until)).await?;
        }
    }
    Ok(Frame { bytes: bytes.into(), lease })
}

pub async fn write(output: &mut (impl AsyncWrite + Unpin), frame: &[u8]) -> io::Result<()> {
    output.write_all(frame).await?;
    output.flush().await
}
