//! Moves messages between client and server, through inspection. Each direction has a thread that blocks on its pipe:
//! a message then costs one wake-up, and a slow reader slows its writer just as it would with no wrapper.

use std::fs::File;
use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio::sync::{mpsc, oneshot};

use super::guard::Guard;
use super::message::{Delivery, Envelope, Message, REFUSED, Side, read_line};
use super::relay::Relay;

const BUFFER_BYTES: usize = 64 << 10;

/// One side's messages; it ends when that side closes.
pub type Source = Box<dyn Iterator<Item = Message> + Send>;
/// Takes a line for one side. Dropping it closes that side's input.
pub type Sink = Box<dyn FnMut(Bytes) -> io::Result<()> + Send>;

/// Where messages are inspected.
pub enum Inspector {
    Here(Handle, Guard),
    Sidecar(Relay),
    /// The messages go on to the sidecar as HTTP, and are judged there.
    Downstream,
}

pub struct Pump {
    inspector: Inspector,
    client: Mutex<Option<Sink>>,
    server: Mutex<Option<Sink>>,
    later: mpsc::Sender<Delivery>,
    /// Counts up as each of the server's messages is taken, and again as it has been delivered.
    progress: AtomicU64,
}

impl Pump {
    /// `later` is the channel on which `inspector` gives the outcomes of calls that awaited approval.
    pub fn new(
        inspector: Inspector,
        client: Sink,
        server: Sink,
        later: (mpsc::Sender<Delivery>, mpsc::Receiver<Delivery>),
    ) -> io::Result<Arc<Self>> {
        let (later, mut outcomes) = later;
        let (client, server) = (Mutex::new(Some(client)), Mutex::new(Some(server)));
        let pump = Arc::new(Self { inspector, client, server, later, progress: AtomicU64::new(0) });
        let shared = pump.clone();
        std::thread::Builder::new().spawn(move || {
            while let Some(delivery) = outcomes.blocking_recv() {
                shared.deliver(delivery);
            }
        })?;
        Ok(pump)
    }

    /// Starts one direction. The receiver has an error if messages could no longer be judged.
    pub fn start(self: &Arc<Self>, from: Side, source: Source) -> io::Result<oneshot::Receiver<io::Result<()>>> {
        let (pump, (done, ended)) = (self.clone(), oneshot::channel());
        std::thread::Builder::new().spawn(move || {
            let outcome = pump.run(from, source);
            if from == Side::Client {
                pump.abandon();
                pump.server.lock().take();
            }
            let _ = done.send(outcome);
        })?;
        Ok(ended)
    }

    /// How many of the server's messages have been dealt with; `None` in the middle of one.
    pub fn delivered(&self) -> Option<u64> {
        let progress = self.progress.load(Relaxed);
        progress.is_multiple_of(2).then_some(progress / 2)
    }

    fn run(&self, from: Side, source: Source) -> io::Result<()> {
        for message in source {
            if from == Side::Client {
                self.judge(from, message)?.into_iter().for_each(|delivery| self.deliver(delivery));
                continue;
            }
            self.progress.fetch_add(1, Relaxed);
            for delivery in self.judge(from, message)? {
                match delivery.0 {
                    Side::Client => self.deliver(delivery),
                    // Waiting here could deadlock with a server that reads no more until its output is taken.
                    Side::Server => drop(self.later.try_send(delivery)),
                }
            }
            self.progress.fetch_add(1, Relaxed);
            if self.client.lock().is_none() {
                break;
            }
        }
        Ok(())
    }

    fn judge(&self, from: Side, message: Message) -> io::Result<Vec<Delivery>> {
        match (&self.inspector, message) {
            (Inspector::Here(executor, guard), message) => Ok(executor.block_on(guard.judge(from, message))),
            (Inspector::Sidecar(relay), message) => relay.judge(from, &message),
            (Inspector::Downstream, Message::Whole(line)) => Ok(vec![(from.other(), line)]),
            (Inspector::Downstream, Message::Outline(outline)) => {
                let reason = format!("the message is past the limit set by {}", super::LIMIT_FLAG);
                Ok(Envelope::of(&outline).error(from, REFUSED, &reason).into_iter().collect())
            }
        }
    }

    fn abandon(&self) {
        match &self.inspector {
            Inspector::Here(_, guard) => guard.abandon(),
            Inspector::Sidecar(relay) => relay.abandon(),
            Inspector::Downstream => {}
        }
    }

    fn deliver(&self, (to, line): Delivery) {
        let mut sink = if to == Side::Client { self.client.lock() } else { self.server.lock() };
        sink.take_if(|sink| sink(line).is_err());
    }
}

pub fn pipe_source(pipe: OwnedFd, limit: usize) -> Source {
    let mut reader = BufReader::with_capacity(BUFFER_BYTES, Blocking(pipe.into()));
    Box::new(std::iter::from_fn(move || read_line(&mut reader, limit).ok().flatten()))
}

pub fn pipe_sink(pipe: OwnedFd) -> Sink {
    let mut writer = BufWriter::with_capacity(BUFFER_BYTES, Blocking(pipe.into()));
    Box::new(move |line| {
        writer.write_all(&line)?;
        writer.write_all(b"\n")?;
        writer.flush()
    })
}

/// An inherited pipe may be non-blocking, and its mode is shared with other processes, so it is not ours to change.
struct Blocking(File);

impl Blocking {
    fn retry(
        &mut self,
        events: libc::c_short,
        mut act: impl FnMut(&mut File) -> io::Result<usize>,
    ) -> io::Result<usize> {
        loop {
            match act(&mut self.0) {
                Err(error) if error.kind() == ErrorKind::WouldBlock => {}
                outcome => return outcome,
            }
            let mut wanted = libc::pollfd { fd: self.0.as_raw_fd(), events, revents: 0 };
            // SAFETY: the pointer is to one live `pollfd`, as the count says.
            unsafe { libc::poll(&raw mut wanted, 1, -1) };
        }
    }
}

impl Read for Blocking {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.retry(libc::POLLIN, |file| file.read(buffer))
    }
}

impl Write for Blocking {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.retry(libc::POLLOUT, |file| file.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
