//! What the bytes of an HTTP/1 request's head show, and hyper does not.
//!
//! Given both a length and chunks, hyper drops the length and goes by the chunks. A proxy in front
//! may have gone by the length, so such a request is refused.

const LENGTH: &[u8] = b"content-length:";
const HTTP2: &[u8] = b"PRI * HTTP/2.0\r";

#[derive(Default)]
pub struct Head {
    size: usize,
    lines: usize,
    /// The start of the present line.
    start: [u8; LENGTH.len()],
    line_size: usize,
    has_length: bool,
    is_http2_preface: bool,
    is_whole: bool,
}

impl Head {
    pub fn add(&mut self, mut bytes: &[u8]) {
        while !self.is_whole && !bytes.is_empty() {
            let end = memchr::memchr(b'\n', bytes);
            let (part, rest) = bytes.split_at(end.map_or(bytes.len(), |end| end + 1));
            let free = self.start.iter_mut().skip(self.line_size);
            free.zip(part).for_each(|(kept, byte)| *kept = *byte);
            self.line_size += part.len();
            self.size += part.len();
            if end.is_some() {
                self.end_line();
            }
            bytes = rest;
        }
    }

    fn end_line(&mut self) {
        let start = &self.start[..std::mem::take(&mut self.line_size).min(LENGTH.len())];
        if start == b"\r\n" || start == b"\n" {
            self.is_whole = self.lines > 0;
            return;
        }
        self.is_http2_preface |= self.lines == 0 && start == HTTP2;
        self.has_length |= start.eq_ignore_ascii_case(LENGTH);
        self.lines += 1;
    }

    pub fn size(&self) -> usize {
        self.size
    }

    pub fn is_whole(&self) -> bool {
        self.is_whole
    }

    pub fn has_length(&self) -> bool {
        self.has_length
    }

    pub fn is_http2_preface(&self) -> bool {
        self.is_http2_preface
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_length_is_found_however_the_head_is_split_and_not_in_the_body() {
        let with = "\r\nPOST / HTTP/1.1\r\nHost: a\r\ncontent-LENGTH: 3\r\n\r\nabc";
        let without = "POST / HTTP/1.1\r\nX-Content-Length: 1\r\n\r\nContent-Length: 3\r\n";
        for (text, has_length) in [(with, true), (without, false)] {
            for size in 1..text.len() {
                let mut head = Head::default();
                text.as_bytes().chunks(size).for_each(|piece| head.add(piece));
                assert_eq!((head.has_length(), head.is_whole()), (has_length, true), "{size}");
            }
        }
    }
}
