//! Follows one response, or one WebSocket, as its bytes pass.

use serde_json::Value;

use super::answer::{Answer, LARGEST_INPUT, MAX_CALLS};
use super::framing::{Framing, LARGEST_MESSAGE, Sink, Splitter};
use crate::audit::Turn;

/// The most bytes that a reader keeps between two pieces.
pub const MEMORY_BOUND: usize = 2 * LARGEST_MESSAGE + MAX_CALLS * LARGEST_INPUT;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Api {
    Anthropic,
    OpenAiResponses,
    OpenAiChat,
    Gemini,
}

impl Api {
    /// By the path alone, since a gateway can serve any of them under any name.
    pub fn at(path: &str) -> Option<Self> {
        let endings = [
            ("/v1/messages", Self::Anthropic),
            (":streamRawPredict", Self::Anthropic),
            ("/responses", Self::OpenAiResponses),
            ("/chat/completions", Self::OpenAiChat),
            (":streamGenerateContent", Self::Gemini),
        ];
        endings.into_iter().find(|(ending, _)| path.ends_with(ending)).map(|(_, api)| api)
    }
}

pub struct Reader {
    api: Api,
    splitter: Splitter,
    answer: Answer,
    has_bytes: bool,
    has_understood: bool,
    has_missed: bool,
}

impl Reader {
    pub fn new(api: Api, framing: Framing) -> Self {
        let (splitter, answer) = (Splitter::new(framing), Answer::default());
        Self { api, splitter, answer, has_bytes: false, has_understood: false, has_missed: false }
    }

    /// Returns the turns that these bytes complete.
    pub fn push(&mut self, bytes: &[u8]) -> Vec<Turn> {
        self.has_bytes |= !bytes.is_empty();
        self.read(|splitter, sink| splitter.push(bytes, sink))
    }

    /// The same at the end of a WebSocket's message.
    pub fn end_message(&mut self) -> Vec<Turn> {
        self.read(Splitter::end_message)
    }

    fn read(&mut self, split: impl FnOnce(&mut Splitter, Sink<'_>)) -> Vec<Turn> {
        let mut turns = Vec::new();
        split(&mut self.splitter, &mut |message| {
            let is_last = match message.map(|text| (text.trim_ascii(), serde_json::from_slice::<Value>(text)))
            {
                Some((b"[DONE]", _)) => true,
                Some((_, Ok(message))) => {
                    self.has_understood |= message.get("error").is_some();
                    match self.api {
                        Api::Anthropic => self.answer.read_anthropic(&message),
                        Api::OpenAiResponses => self.answer.read_responses(&message),
                        Api::OpenAiChat => self.answer.read_chat(&message),
                        Api::Gemini => self.answer.read_gemini(&message),
                    }
                }
                _ => {
                    self.has_missed = true;
                    false
                }
            };
            self.has_understood |= self.answer.has_begun;
            if is_last {
                turns.extend(std::mem::take(&mut self.answer).into_turn());
            }
        });
        turns
    }

    /// The turn that the stream ended in the middle of. The harness may have acted on it.
    pub fn finish(&mut self) -> Option<Turn> {
        std::mem::take(&mut self.answer).into_turn()
    }

    /// Whether the stream, now at its end, held something that couldn't be read.
    pub fn has_missed_something(&self) -> bool {
        self.has_missed || (self.has_bytes && !self.has_understood)
    }

    pub fn held(&self) -> usize {
        self.splitter.held() + self.answer.held()
    }
}
