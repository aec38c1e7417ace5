use std::sync::Arc;

use esker_rpc::{CallError, Identity, Method, Peer, Service};
use esker_types::{ClusterId, NodeId};
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;

const NODE: Identity = Identity { cluster: ClusterId(1), node: NodeId(2) };
const GREETING: &[u8] = b"ESKR\x01\0\x01\0\x01\0\0\0\0\0\0\0\x02\0\0\0\0\0\0\0";

/// Answers how many such requests came before it, and its own bytes.
#[derive(Serialize, Deserialize)]
struct Count(bytes::Bytes);

impl Method for Count {
    const ID: u16 = 1;
    type Reply = (u64, bytes::Bytes);
}

#[derive(Serialize, Deserialize)]
struct Hang;

impl Method for Hang {
    const ID: u16 = 2;
    type Reply = ();
}

#[derive(Serialize, Deserialize)]
struct Newer;

impl Method for Newer {
    const ID: u16 = 3;
    type Reply = ();
}

async fn listen() -> (TcpListener, String) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap().to_string();
    (listener, address)
}

/// The channel gives, for each `Hang`, a receiver that closes when its handler is dropped.
async fn start() -> (String, JoinHandle<()>, mpsc::UnboundedReceiver<mpsc::Receiver<()>>) {
    let (listener, address) = listen().await;
    let (mut service, count) = (Service::default(), Arc::new(std::sync::atomic::AtomicU64::new(0)));
    service.handle(move |Count(bytes), _| {
        std::future::ready((count.fetch_add(1, std::sync::atomic::Ordering::SeqCst), bytes))
    });
    let (hanging, hangs) = mpsc::unbounded_channel();
    service.handle(move |Hang, acceptance| {
        let (alive, handler) = mpsc::channel(1);
        hanging.send(handler).unwrap();
        acceptance.accept();
        async move { alive.closed().await }
    });
    (address, tokio::spawn(service.serve(listener, NODE, <_>::default())), hangs)
}

#[tokio::test]
async fn requests_start_in_the_order_made_whatever_their_size() {
    let (address, _server, _) = start().await;
    let peer = Peer::connect(&address, NODE, <_>::default());
    let payload = |index: u64| bytes::Bytes::from(vec![index as u8; if index % 50 == 1 { 3 << 20 } else { 3 }]);
    let calls: Vec<_> = (0..200).map(|index| peer.call(&Count(payload(index)))).collect();
    for (index, call) in (0..).zip(calls) {
        assert!(call.reply().await == Ok((index, payload(index))));
    }
}

#[tokio::test]
async fn a_dropped_call_cancels_its_handler() {
    let (address, _server, mut hangs) = start().await;
    let peer = Peer::connect(&address, NODE, <_>::default());
    let mut call = peer.call(&Hang);
    assert!(call.accepted().await);
    let mut handler = hangs.recv().await.unwrap();
    assert!(!handler.is_closed());
    drop(call);
    assert_eq!(handler.recv().await, None);
}

#[tokio::test]
async fn a_node_that_dies_leaves_its_calls_unknown_and_is_seen_to_be_gone() {
    let (address, server, _hangs) = start().await;
    let peer = Peer::connect(&address, NODE, <_>::default());
    let mut call = peer.call(&Hang);
    assert!(call.accepted().await);
    server.abort();
    assert!(matches!(call.reply().await, Err(CallError::Unknown(_))));
    peer.gone().await;
    assert!(matches!(peer.call(&Hang).reply().await, Err(CallError::NotDone(_))));
}

#[tokio::test]
async fn a_node_that_goes_silent_leaves_its_calls_unknown_but_is_not_taken_for_gone() {
    let (listener, address) = listen().await;
    let peer = Peer::connect(&address, NODE, <_>::default());
    let call = peer.call(&Hang);
    let mut socket = listener.accept().await.unwrap().0;
    socket.write_all(GREETING).await.unwrap();
    assert!(matches!(call.reply().await, Err(CallError::Unknown(why)) if why.contains("silent")));
    assert_eq!(futures::FutureExt::now_or_never(peer.gone()), None);
}

#[tokio::test]
async fn another_node_at_the_address_is_never_asked() {
    let (address, _server, _) = start().await;
    let peer = Peer::connect(&address, Identity { node: NodeId(3), ..NODE }, <_>::default());
    assert!(matches!(peer.call(&Hang).reply().await, Err(CallError::NotDone(why)) if why.contains("0000000000000002")));
}

#[tokio::test]
async fn an_unknown_request_is_refused_and_the_connection_lives() {
    let (address, _server, _) = start().await;
    let peer = Peer::connect(&address, NODE, <_>::default());
    assert!(matches!(peer.call(&Newer).reply().await, Err(CallError::NotDone(why)) if why.contains("does not know")));
    assert_eq!(peer.call(&Count("x".into())).reply().await, Ok((0, "x".into())));
}

#[tokio::test]
async fn version_1_bytes_are_served_to_a_newer_node_that_still_speaks_them() {
    let (address, _server, _) = start().await;
    let mut socket = TcpStream::connect(address).await.unwrap();
    let speaks_1_to_2 = [b"ESKR\x01\0\x02\0", &GREETING[8..]].concat();
    socket.write_all(&[&speaks_1_to_2[..], b"\x02\0\0\0\x01\x01\0\x07\0\0\0\0\0\0\0\x01x"].concat()).await.unwrap();
    let expected = [GREETING, b"\x03\0\0\0\x04\x01\0\x07\0\0\0\0\0\0\0\0\x01x"].concat();
    let mut answer = vec![0; expected.len()];
    socket.read_exact(&mut answer).await.unwrap();
    assert_eq!(answer, expected);
}

#[tokio::test]
async fn a_node_with_no_version_in_common_is_refused_with_advice() {
    let (listener, address) = listen().await;
    let peer = Peer::connect(&address, NODE, <_>::default());
    let call = peer.call(&Hang);
    let mut socket = listener.accept().await.unwrap().0;
    socket.write_all(&[b"ESKR\x08\0\x09\0", &GREETING[8..]].concat()).await.unwrap();
    assert!(matches!(call.reply().await, Err(CallError::NotDone(why)) if why.contains("one release at a time")));
}
