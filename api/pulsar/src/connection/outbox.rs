//! Commands on their way to one client. Once the connection has ended, each task learns of that from its inbox.

use crate::wire::{self, Command};

#[derive(Clone)]
pub(crate) struct Outbox(pub esker_socket::Outbox);

impl Outbox {
    pub async fn send(&self, command: &impl Command) {
        let mut frame = Vec::new();
        wire::encode(command, &mut frame);
        self.send_frames(frame).await;
    }

    pub async fn send_frames(&self, frames: Vec<u8>) {
        self.0.send(frames).await;
    }
}
