//! An agent's output, which its threads share.

use std::io::Write;
use std::sync::{Arc, Mutex, PoisonError};

use crate::remote::Reply;
use crate::sys::encode;

#[derive(Clone)]
pub(super) struct ReplyWriter(Arc<Mutex<dyn Write + Send>>);

impl ReplyWriter {
    pub fn new(output: impl Write + Send + 'static) -> Self {
        Self(Arc::new(Mutex::new(output)))
    }

    /// Errors are ignored, since the end of the input shows that the reader is gone.
    pub fn send(&self, reply: &Reply) {
        let line = encode(reply);
        let mut output = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let _ = output.write_all(&line).and_then(|()| output.flush());
    }
}
