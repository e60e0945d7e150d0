//! The content of a file that agentbox puts in the box.

use std::fmt;
use std::ops::Deref;
use std::sync::{Arc, LazyLock};

use bytes::Bytes;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const LARGE: usize = 64 << 10;

type Maker = Box<dyn FnOnce() -> Vec<u8> + Send>;

#[derive(Clone)]
pub enum FileContent {
    Ready(Bytes),
    /// Made when it is first read, so while init builds the box.
    Deferred(Arc<LazyLock<Vec<u8>, Maker>>),
}

impl FileContent {
    pub fn deferred(make: impl FnOnce() -> Vec<u8> + Send + 'static) -> Self {
        Self::Deferred(Arc::new(LazyLock::new(Box::new(make))))
    }

    pub fn is_large(&self) -> bool {
        !matches!(self, Self::Ready(bytes) if bytes.len() <= LARGE)
    }
}

impl Deref for FileContent {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        match self {
            Self::Ready(bytes) => bytes,
            Self::Deferred(bytes) => bytes,
        }
    }
}

impl Default for FileContent {
    fn default() -> Self {
        Self::Ready(Bytes::new())
    }
}

impl PartialEq for FileContent {
    fn eq(&self, other: &Self) -> bool {
        **self == **other
    }
}

impl Eq for FileContent {}

impl fmt::Debug for FileContent {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{} bytes", self.len())
    }
}

impl Serialize for FileContent {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_bytes(self)
    }
}

impl<'de> Deserialize<'de> for FileContent {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Bytes::deserialize(deserializer).map(Self::Ready)
    }
}
