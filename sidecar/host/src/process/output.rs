//! What a command prints: its end is kept for messages, and its lines go to the log, within limits.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader};

use crate::redaction::{REACH, Redactor};

const TAIL_BYTES: usize = 600;
const HEADLINE_BYTES: usize = 200;
const LINE_BYTES: usize = 2048;
const LINES_PER_WINDOW: u32 = 100;
const WINDOW: Duration = Duration::from_secs(10);

/// The end of a command's standard output and error.
#[derive(Clone, Debug, Default)]
pub(crate) struct Tail(Arc<Mutex<VecDeque<u8>>>);

impl Tail {
    pub(crate) fn of(output: &[u8]) -> Self {
        let tail = Self::default();
        tail.push(output);
        tail
    }

    /// `message` and the output's last line, which most often is the error, make the first line.
    /// The whole of the output follows, if it has more.
    pub(crate) fn after(&self, message: &str) -> String {
        match &*self.text() {
            "" => message.into(),
            output => match output.rsplit_once('\n') {
                None => format!("{message}; its output ends: {output}"),
                Some((_, last)) => {
                    let last = &last[..last.floor_char_boundary(HEADLINE_BYTES)];
                    format!("{message}; its output ends: {}\n{output}", last.trim())
                }
            },
        }
    }

    pub(super) fn text(&self) -> String {
        String::from_utf8_lossy(self.0.lock().make_contiguous()).trim().into()
    }

    fn push(&self, bytes: &[u8]) {
        let mut tail = self.0.lock();
        tail.extend(&bytes[bytes.len().saturating_sub(TAIL_BYTES)..]);
        let excess = tail.len().saturating_sub(TAIL_BYTES);
        tail.drain(..excess);
    }

    /// Reads to the end. Lines are logged under `source`, if there is one.
    pub(super) async fn follow(
        self,
        output: impl AsyncRead + Unpin,
        source: Option<String>,
        redactor: Redactor,
    ) {
        let mut output = BufReader::new(output);
        let mut quota = Quota { since: Instant::now(), lines: 0 };
        // Where a long line is cut, the bytes on both sides stay, in case a secret lies across.
        let (mut held, mut start) = (Vec::new(), 0);
        loop {
            let room = start + LINE_BYTES - held.len();
            let read = (&mut output).take(room as u64).read_until(b'\n', &mut held).await;
            if held.is_empty() {
                return;
            }
            let is_cut = read.is_ok_and(|read| read == room) && !held.ends_with(b"\n");
            let margin = if is_cut { REACH } else { 0 };
            let end = held.len() - margin;
            let line = redactor.redact_part(&held, start..end);
            held.drain(..end - margin);
            start = margin;
            self.push(&line);
            if let Some(source) = &source {
                match quota.spend(Instant::now()) {
                    Some(0) => tracing::warn!(source, "too much output; dropping lines for now"),
                    Some(_) => {
                        let line = String::from_utf8_lossy(line.trim_ascii_end());
                        tracing::info!(source, %line, "output");
                    }
                    None => {}
                }
            }
        }
    }
}

struct Quota {
    since: Instant,
    lines: u32,
}

impl Quota {
    /// How many lines the window had left before this one. `None` once that has reached zero.
    fn spend(&mut self, now: Instant) -> Option<u32> {
        if now >= self.since + WINDOW {
            *self = Self { since: now, lines: 0 };
        }
        let left = LINES_PER_WINDOW.checked_sub(self.lines)?;
        self.lines += 1;
        Some(left)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_the_end_of_endless_output_is_kept() {
        let tail = Tail::default();
        tail.clone()
            .follow(
                format!("{}last words\n", "x".repeat(100_000)).as_bytes(),
                None,
                Redactor::default(),
            )
            .await;
        let message = tail.after("it ended");
        assert!(message.ends_with("xlast words") && message.len() < TAIL_BYTES + 40);
    }

    #[test]
    fn the_first_line_of_a_message_has_the_last_of_the_output() {
        let message = Tail::of(b"starting\nerror: no such port\n").after("it exited");
        let expected =
            "it exited; its output ends: error: no such port\nstarting\nerror: no such port";
        assert_eq!(message, expected);
    }

    #[tokio::test]
    async fn a_secret_is_hidden_wherever_a_long_line_is_cut() {
        let (redactor, token) = (Redactor::default(), ('A'..='Z').collect::<String>());
        redactor.learn(token.as_bytes());
        for before in LINE_BYTES - 50..LINE_BYTES + 2 {
            let (tail, line) = (Tail::default(), format!("{}{token}!", ".".repeat(before)));
            tail.clone().follow(line.as_bytes(), None, redactor.clone()).await;
            let message = tail.after("");
            assert!(message.replace("[secret]", "").ends_with("..!"), "{before}: {message}");
        }
    }

    #[test]
    fn the_log_takes_so_many_lines_in_each_window() {
        let start = Instant::now();
        let mut quota = Quota { since: start, lines: 0 };
        let logged = (0..1000).filter(|_| quota.spend(start).is_some_and(|left| left > 0)).count();
        assert_eq!(logged, LINES_PER_WINDOW as usize);
        assert_eq!(quota.spend(start + WINDOW), Some(LINES_PER_WINDOW));
    }
}
