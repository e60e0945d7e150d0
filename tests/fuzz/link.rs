//! What must hold of the reader of a guest's port, for any bytes.

use std::io::Read;

use agentbox::vm::link::{Link, MAX_STREAMS, Side, WINDOW};
use agentbox::vm::messages::{self, Call, MAX_MESSAGE, ToHost};

pub fn link(bytes: &[u8]) {
    let (link, mut streams) = (Link::new(std::io::sink(), Side::Host), Vec::new());
    let own = link.open().unwrap();
    link.serve(bytes, |stream| streams.push(stream));
    assert!(streams.len() <= MAX_STREAMS);
    for mut stream in streams.iter().chain([&own]) {
        let mut kept = Vec::new();
        stream.abort();
        let _ = stream.read_to_end(&mut kept);
        assert!(kept.len() <= WINDOW.min(bytes.len()));
        let mut rest = kept.as_slice();
        let _ = messages::receive::<ToHost>(&mut rest, MAX_MESSAGE);
        let _ = messages::receive::<Call>(rest, WINDOW);
    }
}
