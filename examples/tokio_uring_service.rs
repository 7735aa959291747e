//! A `tokio-uring` service that stores each line that it is sent, and answers with its offset.
//!
//! ```sh
//! cargo run --example tokio_uring_service -- data 127.0.0.1:3001
//! seq 3 | nc -N localhost 3001
//! ```
//!
//! The sockets are on the service's ring, and the files on the engine's own.

use std::error::Error;

use tokio::signal::unix::{SignalKind, signal};
use tokio_uring::net::{TcpListener, TcpStream};
use uringlog::{Engine, EngineConfig, Producer, Record, TopicConfig};

const LONGEST_LINE: usize = 64 << 10;

async fn serve(socket: TcpStream, mut producer: Producer) -> Result<(), Box<dyn Error>> {
    let mut unfinished = Vec::new();
    while unfinished.len() <= LONGEST_LINE {
        let (len, bytes) = socket.read(Vec::with_capacity(4096)).await;
        if len? == 0 {
            return Ok(());
        }
        unfinished.extend(bytes);

        // All are sent before any is awaited, so that they share a sync.
        let mut acks = Vec::new();
        while let Some(end) = unfinished.iter().position(|&byte| byte == b'\n') {
            acks.push(producer.send(Record::new(&unfinished[..end])).await?);
            unfinished.drain(..=end);
        }
        let mut answer = String::new();
        for ack in acks {
            answer += &format!("{}\n", ack.await?.offset);
        }
        socket.write_all(answer.into_bytes()).await.0?;
    }
    Err("a line is too long".into())
}

fn main() -> Result<(), Box<dyn Error>> {
    let dir = std::env::args().nth(1).ok_or("usage: tokio_uring_service DIR [ADDRESS]")?;
    let address = std::env::args().nth(2).unwrap_or("127.0.0.1:3001".into()).parse()?;
    let engine = Engine::open(dir, EngineConfig::default())?;

    tokio_uring::start(async {
        let lines = engine.topic_or_create("lines", TopicConfig::default()).await?.partition(0)?;
        let (mut interrupt, mut terminate) =
            (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
        let listener = TcpListener::bind(address)?;
        println!("listening on {}", listener.local_addr()?);
        loop {
            let (socket, peer) = tokio::select! {
                accepted = listener.accept() => accepted?,
                _ = interrupt.recv() => break,
                _ = terminate.recv() => break,
            };
            let served = serve(socket, lines.producer());
            tokio_uring::spawn(async move {
                served.await.unwrap_or_else(|error| eprintln!("{peer}: {error}"))
            });
        }
        Ok(engine.close().await?)
    })
}
