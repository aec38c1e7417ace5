//! The greeting that each end sends first. Its bytes are the same in every version.

use std::io;
use std::ops::RangeInclusive;

use bytes::{Buf, BufMut};
use esker_types::{ClusterId, NodeId};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::Socket;

const MAGIC: [u8; 4] = *b"ESKR";
const GREETING_BYTES: usize = 24;

/// The protocol versions that this build speaks. A release keeps the one before its own, so that the nodes
/// of a cluster can be upgraded one at a time.
pub const VERSIONS: RangeInclusive<u16> = 1..=1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Identity {
    pub cluster: ClusterId,
    pub node: NodeId,
}

/// Both ends name the node that is being called: the caller the one that it wants, the other itself. So a bookie
/// that came back empty at its old address is never asked about what its predecessor held.
///
/// `ConnectionRefused` means that the wanted node is not at this address.
pub(crate) async fn greet(socket: &mut Socket, called: Identity) -> io::Result<()> {
    let mut greeting = MAGIC.to_vec();
    greeting.put_u16_le(*VERSIONS.start());
    greeting.put_u16_le(*VERSIONS.end());
    greeting.put_u64_le(called.cluster.0);
    greeting.put_u64_le(called.node.0);
    socket.write_all(&greeting).await?;
    socket.flush().await?;

    let mut theirs = [0; GREETING_BYTES];
    socket.read_exact(&mut theirs).await?;
    let Some(mut theirs) = theirs.strip_prefix(&MAGIC) else {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "it does not speak Esker's node protocol"));
    };
    let (oldest, newest) = (theirs.get_u16_le(), theirs.get_u16_le());
    let identity = Identity { cluster: ClusterId(theirs.get_u64_le()), node: NodeId(theirs.get_u64_le()) };
    if identity != called {
        let message = format!("the other end names node {} of cluster {}", identity.node, identity.cluster);
        return Err(io::Error::new(io::ErrorKind::ConnectionRefused, message));
    }
    if oldest > *VERSIONS.end() || newest < *VERSIONS.start() {
        let message = format!(
            "it speaks node protocol {oldest} to {newest}, and this build {} to {}; upgrade one release at a time",
            VERSIONS.start(),
            VERSIONS.end()
        );
        return Err(io::Error::new(io::ErrorKind::Unsupported, message));
    }
    Ok(())
}
