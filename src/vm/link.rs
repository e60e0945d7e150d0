//! Many byte streams over one port. Each has a window, so a stream that nobody reads holds up no
//! other, and the other side can make us keep at most `MAX_STREAMS` windows.

use std::collections::{HashMap, VecDeque};
use std::io::{self, BufReader, ErrorKind, Read, Write};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};

use super::frame::{Frame, MAX_PAYLOAD, violation};
use crate::lock;

pub const WINDOW: usize = 128 << 10;
/// That each side may have opened at once.
pub const MAX_STREAMS: usize = 1024;

/// The value is the first number that the side gives a stream.
#[derive(Clone, Copy)]
pub enum Side {
    Guest = 1,
    Host = 2,
}

pub struct Link {
    port: Mutex<Box<dyn Write + Send>>,
    table: Mutex<Table>,
    has_room: Condvar,
    was_heard: AtomicBool,
}

/// A stream leaves both tables when its acceptor closes it, so the opener's count is never the lower.
struct Table {
    opened: HashMap<u32, Arc<Slot>>,
    accepted: HashMap<u32, Arc<Slot>>,
    next: u32,
}

#[derive(Default)]
struct Slot {
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    received: VecDeque<u8>,
    /// Bytes that were read, for which the other side has had no credit yet.
    owed: usize,
    /// Bytes that were sent, for which no credit has come.
    in_flight: usize,
    has_ended: bool,
    has_sent_end: bool,
    is_closed: bool,
}

impl Slot {
    fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut lock(&self.state));
        self.changed.notify_all();
        result
    }

    fn wait_until(&self, is_ready: impl Fn(&State) -> bool) -> MutexGuard<'_, State> {
        let is_waiting = |state: &mut State| !state.is_closed && !is_ready(state);
        self.changed.wait_while(lock(&self.state), is_waiting).unwrap_or_else(PoisonError::into_inner)
    }
}

impl Link {
    pub fn new(port: impl Write + Send + 'static, side: Side) -> Arc<Self> {
        let table = Table { opened: HashMap::new(), accepted: HashMap::new(), next: side as u32 };
        Arc::new(Self {
            port: Mutex::new(Box::new(port)),
            table: Mutex::new(table),
            has_room: Condvar::new(),
            was_heard: AtomicBool::new(false),
        })
    }

    /// Waits while too many are open.
    pub fn open(self: &Arc<Self>) -> io::Result<Stream> {
        let waited = self.has_room.wait_while(lock(&self.table), |table| table.opened.len() >= MAX_STREAMS);
        let mut table = waited.unwrap_or_else(PoisonError::into_inner);
        while table.opened.contains_key(&table.next) {
            table.next = table.next.wrapping_add(2);
        }
        let (number, slot) = (table.next, Arc::<Slot>::default());
        table.next = number.wrapping_add(2);
        table.opened.insert(number, Arc::clone(&slot));
        drop(table);
        self.send(number, &Frame::Open)?;
        Ok(Stream { link: Arc::clone(self), number, slot })
    }

    pub fn beat(&self) -> io::Result<()> {
        self.send(0, &Frame::Beat)
    }

    /// Whether a frame has come since the last call.
    pub fn was_heard(&self) -> bool {
        self.was_heard.swap(false, Ordering::Relaxed)
    }

    /// Reads until the port fails or the other side breaks a rule. `accept` must not wait.
    pub fn serve(self: &Arc<Self>, port: impl Read, mut accept: impl FnMut(Stream)) -> io::Error {
        let mut port = BufReader::with_capacity(2 * MAX_PAYLOAD, port);
        loop {
            match Frame::read(&mut port).and_then(|(number, frame)| self.take(number, frame)) {
                Ok(stream) => stream.into_iter().for_each(&mut accept),
                Err(error) => return error,
            }
            self.was_heard.store(true, Ordering::Relaxed);
        }
    }

    fn take(self: &Arc<Self>, number: u32, frame: Frame) -> io::Result<Option<Stream>> {
        let mut table = lock(&self.table);
        let known = table.opened.get(&number).or(table.accepted.get(&number)).cloned();
        match (frame, known) {
            (Frame::Open, None) if number % 2 != table.next % 2 => {
                if table.accepted.len() >= MAX_STREAMS {
                    return Err(violation("too many streams are open"));
                }
                let slot = Arc::clone(table.accepted.entry(number).or_default());
                return Ok(Some(Stream { link: Arc::clone(self), number, slot }));
            }
            (Frame::Open, _) => return Err(violation("a stream has a wrong number")),
            // We have closed it, and this frame was already on its way.
            (Frame::Beat, _) | (_, None) => {}
            (Frame::Data(bytes), Some(slot)) => slot.change(|state| {
                if state.received.len() + state.owed + bytes.len() > WINDOW {
                    return Err(violation("a stream overran its window"));
                }
                state.received.extend(bytes);
                Ok(())
            })?,
            (Frame::Credit(count), Some(slot)) => {
                slot.change(|state| state.in_flight = state.in_flight.saturating_sub(count as usize));
            }
            (Frame::End, Some(slot)) => slot.change(|state| state.has_ended = true),
            (Frame::Close, Some(slot)) => {
                slot.change(|state| state.is_closed = true);
                table.opened.remove(&number);
                self.has_room.notify_one();
            }
        }
        Ok(None)
    }

    fn send(&self, number: u32, frame: &Frame) -> io::Result<()> {
        lock(&self.port).write_all(&frame.encode(number))
    }
}

/// One thread may read it while another writes.
pub struct Stream {
    link: Arc<Link>,
    number: u32,
    slot: Arc<Slot>,
}

impl Stream {
    /// Tells the other side that all was sent, unless the stream was cut short.
    pub fn end(&self) {
        if !lock(&self.slot.state).is_closed {
            let _ = self.link.send(self.number, &Frame::End);
        }
        self.slot.change(|state| state.has_sent_end = true);
    }

    /// Makes our own reads and writes fail from now on.
    pub fn abort(&self) {
        self.slot.change(|state| state.is_closed = true);
    }

    /// Waits until we have sent all, or the other side wants no more.
    pub fn wait_until_sent(&self) {
        drop(self.slot.wait_until(|state| state.has_sent_end));
    }
}

impl Read for &Stream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut state = self.slot.wait_until(|state| !state.received.is_empty() || state.has_ended);
        if state.received.is_empty() && !state.has_ended {
            return Err(ErrorKind::ConnectionReset.into());
        }
        let count = state.received.read(buffer)?;
        state.owed += count;
        if state.owed >= WINDOW / 4 {
            let credit = Frame::Credit(std::mem::take(&mut state.owed) as u32);
            drop(state);
            self.link.send(self.number, &credit)?;
        }
        Ok(count)
    }
}

impl Write for &Stream {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let mut state = self.slot.wait_until(|state| state.in_flight < WINDOW);
        if state.is_closed {
            return Err(ErrorKind::BrokenPipe.into());
        }
        let count = bytes.len().min(MAX_PAYLOAD).min(WINDOW - state.in_flight);
        state.in_flight += count;
        drop(state);
        if count > 0 {
            self.link.send(self.number, &Frame::Data(bytes[..count].into()))?;
        }
        Ok(count)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // Under the port's lock, so that a side that reads nothing can't have us keep streams uncounted.
        let mut port = lock(&self.link.port);
        lock(&self.link.table).accepted.remove(&self.number);
        let _ = port.write_all(&Frame::Close.encode(self.number));
    }
}
