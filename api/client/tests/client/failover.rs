use esker_client::{AppendOptions, Client, ReadOptions};
use esker_types::{Error, ErrorCode, Offset, PartitionOffsets, TopicId};
use futures::{StreamExt, TryStreamExt};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use crate::appends::{append, numbered, stored};
use crate::mock::{Mock, cut, hang_up, json, refusal, refusing, topic, whole};
use crate::streams::described;

/// Gives these replies, closing all but the last connection, and then is like a stopped process: the kernel
/// takes connections, and nothing answers.
async fn freezing(replies: Vec<Vec<u8>>) -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(async move {
        let mut open = None;
        for reply in replies {
            let socket = open.insert(BufReader::new(listener.accept().await.unwrap().0));
            while socket.read_line(&mut String::new()).await.unwrap() > 2 {}
            socket.write_all(&reply).await.unwrap();
        }
        std::future::pending::<()>().await;
    });
    url
}

fn alive() -> Vec<u8> {
    json(200, "ok")
}

#[tokio::test]
async fn an_append_moves_on_from_a_server_that_refuses_fails_or_hangs() {
    let (_socket, refused) = refusing();
    let busy = Mock::playing(vec![refusal(Error::unavailable("moving"))]).await;
    let unsure = Mock::playing(vec![refusal(Error::outcome_unknown("slow"))]).await;
    let good = Mock::playing(vec![alive(), stored()]).await;
    let client = Client::new([&refused, &busy.url, &unsure.url, &freezing(vec![]).await, &good.url]).unwrap();
    for _ in 0..2 {
        assert_eq!(append(&client, numbered()).await.unwrap().first_offset, Some(Offset(7)));
    }
    assert_eq!([&busy, &unsure, &good].map(|mock| mock.heads().len()), [1, 1, 3]);
}

#[tokio::test]
async fn an_append_that_cannot_be_repeated_is_not_sent_on_from_a_hung_server() {
    let good = Mock::playing(vec![alive()]).await;
    let client = Client::new([&freezing(vec![]).await, &good.url]).unwrap();
    assert_eq!(append(&client, AppendOptions::default()).await.unwrap_err().code, ErrorCode::OutcomeUnknown);
    assert_eq!((good.heads().len(), client.url()), (1, &*good.url));
}

#[tokio::test]
async fn a_followed_stream_leaves_a_hung_server_with_its_offset_and_incarnation() {
    let head = String::from_utf8(cut(0, b"{\"offset\":0}\n")).unwrap();
    let first = head.replace("esker-position", "esker-incarnation: 3\r\nesker-position");
    let hung = freezing(vec![described(1), first.into()]).await;
    let good = Mock::playing(vec![alive(), described(1), whole(1, b"{\"offset\":1}\n")]).await;
    let options = ReadOptions { follow: true, ..ReadOptions::default() };
    let lines = Client::new([&hung, &good.url]).unwrap().read_ndjson(&topic(), options);
    assert_eq!(lines.map(Result::unwrap).collect::<Vec<_>>().await.concat(), b"{\"offset\":0}\n{\"offset\":1}\n");
    assert!(good.heads()[2].contains("?from=1&follow=true&incarnation=3 "), "{:?}", good.heads());
}

#[tokio::test]
async fn a_cut_read_of_a_partitioned_topic_resumes_in_each_partition() {
    let mut position = PartitionOffsets::new(TopicId(1), 0);
    position.offsets = vec![Offset(5), Offset(6)];
    let body = b"{\"offset\":5,\"partition\":0}\n{\"offset\":0,\"partition\":2}\n{\"offset\":6,\"partition\":1";
    let first = String::from_utf8(cut(0, body)).unwrap().replace("position: 0", &format!("position: {position}"));
    let mock = Mock::playing(vec![described(1), first.into(), described(1), whole(0, b"")]).await;
    let lines: Vec<_> = mock.client().read_ndjson(&topic(), ReadOptions::default()).try_collect().await.unwrap();
    assert_eq!(lines.concat().split(|byte| *byte == b'\n').count(), 3);
    (position.offsets, position.turn) = (vec![Offset(6), Offset(6), Offset(1)], 3);
    assert!(mock.heads()[3].contains(&format!("?from={position} ")), "{:?}", mock.heads());
}

#[tokio::test]
async fn a_read_passes_a_dead_server_and_goes_on_at_the_next_when_its_own_fails() {
    let (_socket, dead) = refusing();
    let failing = Mock::playing(vec![described(1), cut(0, b"{\"offset\":0}\n{\"off"), hang_up()]).await;
    let good = Mock::playing(vec![described(1), whole(1, b"{\"offset\":1}\n")]).await;
    let lines = Client::new([&dead, &failing.url, &good.url]).unwrap().read_ndjson(&topic(), ReadOptions::default());
    assert_eq!(lines.map(Result::unwrap).collect::<Vec<_>>().await.concat(), b"{\"offset\":0}\n{\"offset\":1}\n");
    assert!(good.heads()[1].contains("?from=1 "), "{:?}", good.heads());
}
