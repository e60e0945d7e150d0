//! Logs the model's turns, and has a checkpoint taken before each.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use super::tap::{Request, Tap};
use crate::audit::{Event, Occasion, Turn};
use crate::run::Run;
use crate::text::printable;
use crate::turns::{Api, Framing, Reader};

pub struct TurnObserver {
    run: Arc<Run>,
    has_complained: Arc<AtomicBool>,
}

impl TurnObserver {
    /// `None` for a run that has no steps.
    pub fn of(run: &Arc<Run>) -> Option<Self> {
        run.policy.has_steps().then(|| Self { run: run.clone(), has_complained: Arc::default() })
    }

    /// Called for each allowed request to an inspected host, which waits until this is done.
    pub async fn begin(&self, request: Request<'_>) -> Option<Box<dyn Tap>> {
        // What a tool asks a model, as a project's tests may, is no turn of the harness's.
        let api = Api::at(request.path).filter(|_| request.tier == self.run.policy.top_tier())?;
        if request.method == "POST" {
            self.run.steps.reached(self.run.steps.ask(Occasion::Request)).await;
        }
        Some(Box::new(TurnTap {
            run: self.run.clone(),
            has_complained: self.has_complained.clone(),
            api,
            host: printable(request.host),
            connection: request.connection,
            reader: None,
            awaits_answer: false,
        }))
    }
}

struct TurnTap {
    run: Arc<Run>,
    has_complained: Arc<AtomicBool>,
    api: Api,
    host: String,
    connection: u64,
    reader: Option<Reader>,
    /// On a WebSocket: whether the last bytes came from the client.
    awaits_answer: bool,
}

impl Tap for TurnTap {
    fn head(&mut self, status: u16, content_type: &str, compressed: bool) {
        let framing = match status {
            101 => Framing::WebSocket,
            200 if content_type.contains("json") => Framing::Json,
            200 => Framing::Events,
            _ => return,
        };
        if compressed {
            self.complain();
        } else {
            self.reader = Some(Reader::new(self.api, framing));
        }
    }

    fn request(&mut self, piece: &[u8]) -> Option<Pin<Box<dyn Future<Output = ()> + Send>>> {
        // A long request comes in many pieces.
        if is_control_frame(piece) || std::mem::replace(&mut self.awaits_answer, true) {
            return None;
        }
        let run = self.run.clone();
        Some(Box::pin(async move { run.steps.reached(run.steps.ask(Occasion::Request)).await }))
    }

    fn data(&mut self, bytes: &[u8]) {
        self.awaits_answer = false;
        let turns = self.reader.as_mut().map(|reader| reader.push(bytes));
        turns.into_iter().flatten().for_each(|turn| self.record(turn));
    }

    fn message_end(&mut self) {
        let turns = self.reader.as_mut().map(Reader::end_message);
        turns.into_iter().flatten().for_each(|turn| self.record(turn));
    }
}

/// Such as a pong, which may come at any point of a step. A client's has a mask of four bytes.
fn is_control_frame(piece: &[u8]) -> bool {
    matches!(piece, [0x88..=0x8a, length, rest @ ..] if rest.len() == 4 + usize::from(length & 0x7f))
}

impl TurnTap {
    fn record(&self, turn: Turn) {
        let step = (!turn.tools.is_empty()).then(|| self.run.steps.begin_turn());
        // If the log fails, the run says so itself.
        let _ = self.run.record(Event::Turn(Turn { step, connection: Some(self.connection), ..turn }));
    }

    fn complain(&self) {
        if !self.has_complained.swap(true, Relaxed) {
            self.run.notice(format!(
                "cannot read an answer from {}, so the log may lack turns. It went through unchanged",
                self.host
            ));
        }
    }
}

impl Drop for TurnTap {
    fn drop(&mut self) {
        let Some(mut reader) = self.reader.take() else { return };
        if let Some(turn) = reader.finish() {
            self.record(turn);
        }
        if reader.has_missed_something() {
            self.complain();
        }
    }
}
