//! The wrapper's end of the stdio socket: has the pod's sidecar judge each message.

use std::io::{self, BufReader, BufWriter, ErrorKind, Read, Write};
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::{Duration, Instant};

use bytes::Bytes;
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::frame::{Frame, HEADER_BYTES};
use super::message::{Delivery, Message, Side};

/// How long a restarting sidecar is waited for. Nothing passes meanwhile.
const RECONNECT_TIMEOUT: Duration = Duration::from_secs(60);

pub struct Relay {
    socket: PathBuf,
    server: String,
    later: mpsc::Sender<Delivery>,
    link: Mutex<Link>,
}

struct Link {
    writer: BufWriter<UnixStream>,
    answers: Receiver<Vec<Delivery>>,
    limit: usize,
}

impl Relay {
    pub fn connect(socket: &Path, server: &str, later: mpsc::Sender<Delivery>) -> io::Result<Self> {
        // A socket that is there but refuses belongs to a sidecar that is restarting.
        socket.metadata()?;
        let link = Link::open(socket, server, &later)?;
        Ok(Self { socket: socket.to_owned(), server: server.to_owned(), later, link: Mutex::new(link) })
    }

    /// The largest message that the sidecar takes.
    pub fn limit(&self) -> usize {
        self.link.lock().limit
    }

    /// Blocks. A message that was under way when the sidecar stopped has reached nobody, so it is judged again.
    pub fn judge(&self, from: Side, message: &Message) -> io::Result<Vec<Delivery>> {
        let (frame, bytes) = match message {
            Message::Whole(bytes) => (Frame::WholeFrom(from), bytes),
            Message::Outline(bytes) => (Frame::OutlineFrom(from), bytes),
        };
        let mut link = self.link.lock();
        link.ask(frame, bytes).or_else(|_| {
            tracing::warn!("the sidecar has gone; holding messages until it is back");
            *link = Link::open(&self.socket, &self.server, &self.later)?;
            link.ask(frame, bytes)
        })
    }

    pub fn abandon(&self) {
        let _ = self.link.lock().ask(Frame::Abandon, &[]);
    }
}

impl Link {
    fn open(socket: &Path, server: &str, later: &mpsc::Sender<Delivery>) -> io::Result<Self> {
        let deadline = Instant::now() + RECONNECT_TIMEOUT;
        loop {
            match Self::try_open(socket, server, later.clone()) {
                Err(error) if error.kind() != ErrorKind::PermissionDenied && Instant::now() < deadline => {
                    std::thread::sleep(Duration::from_millis(200));
                }
                outcome => return outcome,
            }
        }
    }

    fn try_open(socket: &Path, server: &str, later: mpsc::Sender<Delivery>) -> io::Result<Self> {
        let stream = UnixStream::connect(socket)?;
        let (mut reader, mut writer) = (BufReader::new(stream.try_clone()?), BufWriter::new(stream));
        write(&mut writer, Frame::Hello, server.as_bytes())?;
        let (Frame::Welcome, limit) = read(&mut reader)? else { return Err(ErrorKind::InvalidData.into()) };
        let limit = String::from_utf8_lossy(&limit).parse().map_err(io::Error::other)?;
        let (answered, answers) = channel();
        std::thread::Builder::new().spawn(move || sort(reader, &answered, &later))?;
        Ok(Self { writer, answers, limit })
    }

    fn ask(&mut self, frame: Frame, bytes: &[u8]) -> io::Result<Vec<Delivery>> {
        write(&mut self.writer, frame, bytes)?;
        self.answers.recv().map_err(|_| ErrorKind::ConnectionReset.into())
    }
}

/// Parts the answer to the message under way from the outcomes of held calls.
fn sort(
    mut reader: BufReader<UnixStream>,
    answered: &Sender<Vec<Delivery>>,
    later: &mpsc::Sender<Delivery>,
) -> io::Result<()> {
    let mut answer = Vec::new();
    loop {
        match read(&mut reader)? {
            (Frame::For(side), line) => answer.push((side, line)),
            (Frame::Done, _) => drop(answered.send(std::mem::take(&mut answer))),
            (Frame::LaterFor(side), line) => drop(later.blocking_send((side, line))),
            _ => return Err(ErrorKind::InvalidData.into()),
        }
    }
}

fn read(reader: &mut impl Read) -> io::Result<(Frame, Bytes)> {
    let mut header = [0; HEADER_BYTES];
    reader.read_exact(&mut header)?;
    let (frame, length) = Frame::parse(header)?;
    let mut bytes = vec![0; length];
    reader.read_exact(&mut bytes)?;
    Ok((frame, bytes.into()))
}

fn write(writer: &mut impl Write, frame: Frame, bytes: &[u8]) -> io::Result<()> {
    writer.write_all(&frame.header(bytes.len()))?;
    writer.write_all(bytes)?;
    writer.flush()
}
