//! Starts the proxy's tasks.

use std::pin::Pin;

use tokio::task::JoinHandle;

/// Boxed, because a finished task's own memory stays while a socket still has its waker. One type of
/// task also means one copy of the runtime's code.
pub fn spawn<T: Send + 'static>(work: impl Future<Output = T> + Send + 'static) -> JoinHandle<T> {
    let work: Pin<Box<dyn Future<Output = T> + Send>> = Box::pin(work);
    tokio::spawn(work)
}

/// For hyper's own tasks.
#[derive(Clone, Copy)]
pub struct Executor;

impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, work: F) {
        spawn(work);
    }
}
