//! A TCP relay in front of each node, which can cut one node off from the others.

use std::net::SocketAddr;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

/// Relays to the address that `target` has at the time. While `cut_off` names the node at either end of
/// a connection, nothing passes, and neither end is told.
pub async fn start(
    id: u64,
    target: watch::Receiver<String>,
    cut_off: watch::Receiver<Option<u64>>,
) -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    tokio::spawn(async move {
        loop {
            let (caller, _) = listener.accept().await.unwrap();
            tokio::spawn(relay(id, caller, target.clone(), cut_off.clone()));
        }
    });
    address
}

async fn relay(
    id: u64,
    mut caller: TcpStream,
    target: watch::Receiver<String>,
    mut cut_off: watch::Receiver<Option<u64>>,
) -> std::io::Result<()> {
    let mut head = Vec::new();
    while !head.windows(4).any(|it| it == b"\r\n\r\n") && caller.read_buf(&mut head).await? > 0 {}
    let text = String::from_utf8_lossy(&head);
    let from = text.lines().find_map(|line| line.strip_prefix("user-agent: node-")?.parse().ok());
    let is_cut = |cut: &Option<u64>| from.is_some() && (*cut == from || *cut == Some(id));
    let target = target.borrow().clone();
    let pass = async {
        let mut node = TcpStream::connect(target).await?;
        node.set_nodelay(true).and(caller.set_nodelay(true))?;
        node.write_all(&head).await?;
        copy_bidirectional(&mut caller, &mut node).await.map(drop)
    };
    tokio::select! {
        biased;
        () = async { drop(cut_off.wait_for(is_cut).await) } => {}
        ended = pass => return ended,
    }
    drop(cut_off.wait_for(|cut| !is_cut(cut)).await);
    Ok(())
}
