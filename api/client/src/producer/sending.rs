//! A producer's task. It has one request under way at a time, as a partitioned topic admits none past an open one.

use std::sync::Arc;

use esker_types::{Batch, Error, ErrorCode};

use super::outcome::{Answers, abandoned, not_sent};
use super::queue::{Queue, Waiting};
use crate::Appender;

pub(super) struct Sender {
    queue: Arc<Queue>,
    appender: Appender,
}

impl Sender {
    pub fn new(queue: Arc<Queue>, appender: Appender) -> Self {
        Self { queue, appender }
    }

    pub async fn run(mut self) {
        while let Some(Waiting { records, reply, .. }) = self.queue.pop().await {
            let answers = self.store(records.finish()).await;
            self.queue.finish(reply, answers);
        }
    }

    /// A request is refused whole, so a refused one is halved until the records at fault stand alone.
    async fn store(&mut self, batch: Batch) -> Answers {
        let (mut answers, mut first, mut parts) = (Answers::new(), 0, vec![batch]);
        while let Some(mut part) = parts.pop() {
            let answer = self.appender.append(&part).await;
            match &answer {
                Ok(_) => {}
                Err(error) if blames_records(error) && part.len() > 1 => {
                    let front = part.take(part.len() / 2, usize::MAX);
                    parts.extend([part, front]);
                    continue;
                }
                Err(error) if blames_records(error) => self.queue.note_refusal(error),
                Err(error) => {
                    self.queue.stop(error.clone());
                    answers.extend([(first, Err(error.clone())), (first + part.len(), Err(not_sent(error)))]);
                    break;
                }
            }
            answers.push((first, answer));
            first += part.len();
        }
        answers
    }
}

/// An earlier try that got no answer was refused for the same reason, so the sequences are still free.
fn blames_records(error: &Error) -> bool {
    matches!(error.code, ErrorCode::InvalidRequest | ErrorCode::TooLarge)
}

impl Drop for Sender {
    fn drop(&mut self) {
        self.queue.stop(abandoned());
    }
}
