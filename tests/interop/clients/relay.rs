//! Stands between a producer and the endpoint, and loses chosen acknowledgements.
//!
//! A kill at a random moment seldom falls between the storing of a batch and its acknowledgement,
//! and only then does a producer send something twice.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;

const PRODUCE: [u8; 2] = [0, 0];

struct Plan {
    produced_bytes: usize,
    marks: Vec<usize>,
}

impl Plan {
    fn passes_a_mark(&mut self, bytes: usize) -> bool {
        self.produced_bytes += bytes;
        self.marks.pop_if(|mark| *mark <= self.produced_bytes).is_some()
    }
}

/// Whenever the bytes produced pass one of the rising `marks`, the answer to that request is lost,
/// with all later ones on its connection. The receiver is told once the endpoint has given it.
pub fn relay(listener: TcpListener, endpoint: String, marks: &[usize]) -> Receiver<()> {
    let marks = marks.iter().rev().copied().collect();
    let plan = Arc::new(Mutex::new(Plan { produced_bytes: 0, marks }));
    let (lost, losses) = mpsc::channel();
    thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let Ok(server) = TcpStream::connect(&endpoint) else { continue };
            let (plan, lost) = (plan.clone(), lost.clone());
            thread::spawn(move || join(&client, &server, &plan, &lost));
        }
    });
    losses
}

fn join(client: &TcpStream, server: &TcpStream, plan: &Mutex<Plan>, lost: &Sender<()>) {
    let doomed_correlation_id = OnceLock::new();
    thread::scope(|scope| {
        scope.spawn(|| {
            forward(client, server, |request| {
                if request[..2] == PRODUCE
                    && doomed_correlation_id.get().is_none()
                    && plan.lock().unwrap().passes_a_mark(request.len())
                {
                    doomed_correlation_id.set(request[4..8].to_vec()).unwrap();
                }
                true
            })
        });
        let mut passing = true;
        forward(server, client, |response| {
            if doomed_correlation_id.get().is_some_and(|id| response.starts_with(id)) {
                passing = false;
                let _test_is_over = lost.send(());
            }
            passing
        });
    });
}

/// Copies the messages that `passes`, until either side closes.
fn forward(mut from: &TcpStream, mut to: &TcpStream, mut passes: impl FnMut(&[u8]) -> bool) {
    let mut copy_one = || -> io::Result<()> {
        let mut size = [0; 4];
        from.read_exact(&mut size)?;
        let mut message = vec![0; u32::from_be_bytes(size) as usize];
        from.read_exact(&mut message)?;
        if passes(&message) { to.write_all(&[&size[..], &message].concat()) } else { Ok(()) }
    };
    while copy_one().is_ok() {}
    let _closed_already = to.shutdown(Shutdown::Both);
}
