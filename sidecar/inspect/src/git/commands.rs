//! The pkt-lines around a pack: what the client asks to change, and what it is told.

use super::PushError;

pub const MAX_BYTES: usize = 4 << 20;
const FLUSH: &[u8] = b"0000";
/// The most that one packet of the smaller side band holds.
const BAND_BYTES: usize = 995;

/// One ref that a push changes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Update {
    pub name: String,
    pub old: String,
    pub new: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Commands {
    /// Empty in the probe by which a client learns whether it must log in.
    pub updates: Vec<Update>,
    capabilities: String,
}

/// A packet's content, of which a flush has none, and its whole length.
type Packet<'a> = (Option<&'a [u8]>, usize);

/// The packet that `bytes` start with, if it has all come.
fn packet(bytes: &[u8]) -> Result<Option<Packet<'_>>, PushError> {
    let Some(digits) = bytes.first_chunk::<4>() else { return Ok(None) };
    let hex = str::from_utf8(digits).ok().filter(|_| digits.iter().all(u8::is_ascii_hexdigit));
    match hex.and_then(|hex| usize::from_str_radix(hex, 16).ok()) {
        Some(0) => Ok(Some((None, 4))),
        Some(length @ 5..) => Ok(bytes.get(4..length).map(|content| (Some(content), length))),
        _ => Err(PushError::Commands),
    }
}

fn write_packet(out: &mut Vec<u8>, parts: &[&[u8]]) {
    out.extend(format!("{:04x}", 4 + parts.iter().map(|part| part.len()).sum::<usize>()).bytes());
    out.extend(parts.concat());
}

fn update(line: &str) -> Option<Update> {
    let mut fields = line.splitn(3, ' ');
    let is_id = |id: &&str| matches!(id.len(), 40 | 64) && id.bytes().all(|byte| byte.is_ascii_hexdigit());
    let (old, new) = (fields.next().filter(is_id)?, fields.next().filter(is_id)?);
    Some(Update { old: old.into(), new: new.into(), name: fields.next()?.into() })
}

impl Commands {
    /// Reads all that comes before the pack, and gives its length. None if more must come first.
    pub fn parse(bytes: &[u8], is_all: bool) -> Result<Option<(Self, usize)>, PushError> {
        let (mut end, mut flushes) = (0, 0);
        // Push options are a second list, which ends with a flush of its own.
        while flushes == 0 || !(bytes[end..].starts_with(b"PACK") || (is_all && end == bytes.len())) {
            match packet(&bytes[end..])? {
                _ if end > MAX_BYTES => return Err(PushError::TooManyRefs),
                _ if flushes == 2 && bytes.len() >= end + 4 => return Err(PushError::Commands),
                Some((content, length)) => (end, flushes) = (end + length, flushes + usize::from(content.is_none())),
                None if is_all => return Err(PushError::Commands),
                None => return Ok(None),
            }
        }
        Ok(Some((Self::read(&bytes[..end])?, end)))
    }

    fn read(mut rest: &[u8]) -> Result<Self, PushError> {
        let (mut commands, mut certificate) = (Self::default(), None::<String>);
        while let Some((Some(content), length)) = packet(rest)? {
            rest = &rest[length..];
            let content = String::from_utf8_lossy(content);
            let (line, capabilities) = content.split_once('\0').unwrap_or((&content, ""));
            commands.capabilities += capabilities;
            match (line.strip_suffix('\n').unwrap_or(line), &mut certificate) {
                ("push-cert", None) => certificate = Some(String::new()),
                // A signed push has its commands in the certificate, whose lines need not be its packets.
                (_, Some(text)) => *text += line,
                (line, None) if line.starts_with("shallow ") => {}
                (line, None) => commands.updates.push(update(line).ok_or(PushError::Commands)?),
            }
        }
        if let Some(text) = certificate {
            let after_end = text.split("push-cert-end\n").skip(1).any(|more| !more.is_empty());
            commands.updates.extend(text.lines().filter_map(update));
            if after_end || commands.updates.is_empty() {
                return Err(PushError::Commands);
            }
        }
        Ok(commands)
    }

    /// The length of an object's id, in bytes.
    pub fn id_bytes(&self) -> usize {
        self.updates.first().map_or(20, |update| update.new.len() / 2)
    }

    fn offers(&self, start: &str) -> bool {
        self.capabilities.split_whitespace().any(|capability| capability.starts_with(start))
    }

    /// A server's report that it has refused every ref. None for a client that takes no report.
    pub fn refusal(&self, message: &str) -> Option<Vec<u8>> {
        if self.updates.is_empty() {
            return Some(Vec::new());
        }
        let message = message.replace(char::is_control, " ");
        let (message, mut report) = (&message[..message.floor_char_boundary(2048)], Vec::new());
        write_packet(&mut report, &[b"unpack ok\n"]);
        for Update { name, .. } in &self.updates {
            let name = &name[..name.floor_char_boundary(60_000)];
            let reason = if self.updates.len() > 16 { "blocked by Outrider" } else { message };
            write_packet(&mut report, &[b"ng ", name.as_bytes(), b" ", reason.as_bytes(), b"\n"]);
        }
        report.extend(FLUSH);
        if !self.offers("side-band") {
            return self.offers("report-status").then_some(report);
        }
        let (mut out, said) = (Vec::new(), format!("{message}\n"));
        let said = said.as_bytes().chunks(BAND_BYTES).filter(|_| self.updates.len() > 16);
        said.for_each(|part| write_packet(&mut out, &[&[2], part]));
        report.chunks(BAND_BYTES).for_each(|part| write_packet(&mut out, &[&[1], part]));
        out.extend(FLUSH);
        self.offers("report-status").then_some(out)
    }
}

/// A server's list of refs, with `no-thin` among its capabilities. None if it needs no change, or is no such list.
///
/// A thin pack says how a file differs from one that only the server has. A key that replaces a like one would be
/// there only in part.
pub fn forbid_thin_packs(advertisement: &[u8]) -> Option<Vec<u8>> {
    let mut at = 0;
    // The service's name, a flush and a version may come first.
    for _ in 0..4 {
        let (content, length) = packet(&advertisement[at..]).ok()??;
        if let Some(line) = content.filter(|line| line.contains(&0) && line.len() < 65_000) {
            let mut out = advertisement[..at].to_vec();
            write_packet(&mut out, &[line.strip_suffix(b"\n").unwrap_or(line), b" no-thin\n"]);
            out.extend(&advertisement[at + length..]);
            return memchr::memmem::find(line, b" no-thin").is_none().then_some(out);
        }
        at += length;
    }
    None
}
