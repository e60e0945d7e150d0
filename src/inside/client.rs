//! Talks to the supervisor from inside the box.

use anyhow::{Result, bail};

use crate::policy::why::{Answer, Query};

pub fn in_box() -> bool {
    false
}

pub fn why(_query: &Query) -> Result<Answer> {
    bail!("not built yet")
}
