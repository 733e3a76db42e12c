//! S3's `aws-chunked`: lines that give a size, each followed by that much content, and then trailers.

/// What has a longer line is not framed so, and is all content from there on.
const MAX_LINE: usize = 4096;

#[derive(Default)]
pub struct Dechunker {
    /// What is left of the current chunk.
    left: usize,
    line: Vec<u8>,
}

impl Dechunker {
    /// Adds the next bytes' content to `content`, and gives their framing.
    pub fn feed(&mut self, mut rest: &[u8], is_last: bool, content: &mut Vec<u8>) -> Vec<u8> {
        let mut framing = Vec::new();
        while !rest.is_empty() {
            let length = match self.left {
                0 => memchr::memchr(b'\n', rest).map_or(rest.len(), |at| at + 1),
                left => left.min(rest.len()),
            };
            let piece;
            (piece, rest) = rest.split_at(length);
            if self.left > 0 {
                content.extend_from_slice(piece);
                self.left -= length;
                continue;
            }
            self.line.extend_from_slice(piece);
            if self.line.len() > MAX_LINE || self.line.ends_with(b"\n") {
                self.end_line(content, &mut framing);
            }
        }
        if is_last && !self.line.is_empty() {
            self.end_line(content, &mut framing);
        }
        framing
    }

    pub fn is_between_chunks(&self) -> bool {
        self.left == 0
    }

    fn end_line(&mut self, content: &mut Vec<u8>, framing: &mut Vec<u8>) {
        let line = str::from_utf8(&self.line).ok().filter(|line| line.len() <= MAX_LINE).map(str::trim);
        let size = line.and_then(|line| usize::from_str_radix(line.split(';').next()?, 16).ok());
        let is_framing = size.is_some() || line.is_some_and(|line| line.is_empty() || line.starts_with("x-amz-"));
        self.left = if is_framing { size.unwrap_or(0) } else { usize::MAX };
        if is_framing { framing } else { content }.append(&mut self.line);
    }
}
