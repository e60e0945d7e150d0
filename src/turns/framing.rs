//! Cuts a stream of bytes into its JSON messages.

/// A longer message is passed over. OpenAI's last event repeats the request's tools and instructions.
pub const LARGEST_MESSAGE: usize = 2 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    /// Server-sent events, each with one JSON value.
    Events,
    /// One JSON value, or an array of them.
    Json,
    /// The caller says where each message ends.
    WebSocket,
}

/// Gets each whole message, or `None` for one that is too long.
pub type Sink<'a> = &'a mut dyn FnMut(Option<&[u8]>);

pub enum Splitter {
    Events(Events),
    Json(Json),
    WebSocket(Message),
}

impl Splitter {
    pub fn new(framing: Framing) -> Self {
        match framing {
            Framing::Events => Self::Events(Events::default()),
            Framing::Json => Self::Json(Json::default()),
            Framing::WebSocket => Self::WebSocket(Message::default()),
        }
    }

    pub fn push(&mut self, bytes: &[u8], sink: Sink<'_>) {
        match self {
            Self::Events(events) => events.push(bytes, sink),
            Self::Json(json) => json.push(bytes, sink),
            Self::WebSocket(message) => message.extend(bytes),
        }
    }

    pub fn end_message(&mut self, sink: Sink<'_>) {
        if let Self::WebSocket(message) = self {
            message.deliver(sink);
        }
    }

    pub fn held(&self) -> usize {
        match self {
            Self::Events(events) => events.line.bytes.len() + events.data.bytes.len(),
            Self::Json(json) => json.value.bytes.len(),
            Self::WebSocket(message) => message.bytes.len(),
        }
    }
}

#[derive(Default)]
pub struct Message {
    bytes: Vec<u8>,
    is_lost: bool,
}

impl Message {
    fn extend(&mut self, bytes: &[u8]) {
        self.is_lost |= self.bytes.len() + bytes.len() > LARGEST_MESSAGE;
        if !self.is_lost {
            self.bytes.extend_from_slice(bytes);
        }
    }

    fn deliver(&mut self, sink: Sink<'_>) {
        let Self { bytes, is_lost } = std::mem::take(self);
        if is_lost {
            sink(None);
        } else if !bytes.is_empty() {
            sink(Some(&bytes));
        }
    }
}

#[derive(Default)]
pub struct Events {
    line: Message,
    data: Message,
}

impl Events {
    fn push(&mut self, mut bytes: &[u8], sink: Sink<'_>) {
        while let Some(end) = memchr::memchr(b'\n', bytes) {
            self.line.extend(&bytes[..end]);
            bytes = &bytes[end + 1..];
            let line = std::mem::take(&mut self.line);
            if line.is_lost {
                self.data.is_lost = true;
            } else if matches!(&line.bytes[..], b"" | b"\r") {
                self.data.deliver(sink);
            } else if let Some(data) = line.bytes.strip_prefix(b"data:") {
                self.data.extend(data);
            }
        }
        self.line.extend(bytes);
    }
}

/// Finds each outermost object by its braces, so that an array of them is read as it arrives.
#[derive(Default)]
pub struct Json {
    value: Message,
    depth: usize,
    in_string: bool,
    after_backslash: bool,
}

impl Json {
    fn push(&mut self, bytes: &[u8], sink: Sink<'_>) {
        for &byte in bytes {
            if self.depth == 0 && byte != b'{' {
                continue;
            }
            self.value.extend(&[byte]);
            match byte {
                _ if self.after_backslash => self.after_backslash = false,
                b'\\' => self.after_backslash = self.in_string,
                b'"' => self.in_string = !self.in_string,
                b'{' if !self.in_string => self.depth += 1,
                b'}' if !self.in_string => self.depth -= 1,
                _ => {}
            }
            if self.depth == 0 {
                self.value.deliver(sink);
            }
        }
    }
}
