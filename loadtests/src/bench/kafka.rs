//! `esker bench kafka`: the same records over Kafka's protocol and over HTTP with Arrow. The client is a bare socket,
//! since a library would take a share of the cores.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use bytes::{Buf, BufMut, Bytes};
use esker_components::free_port;
use esker_kafka::wire::records;
use esker_types::{Batch, ConfigChange, Offset, limits};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::sync::Semaphore;

use super::findings::{Findings, Goal};
use super::load::{Load, LoadArgs, fresh_server};
use super::records::Digest;

/// Keys and versions.
const PRODUCE: [i16; 2] = [0, 3];
const FETCH: [i16; 2] = [1, 4];
/// A list of one topic, with a list of one partition, which is 0.
const PARTITION: &[u8] = b"\0\0\0\x01\0\x05bench\0\0\0\x01\0\0\0\0";
const SHARE: Goal = Goal::AtLeast(70.0);

fn request([key, version]: [i16; 2], body: &[&[u8]]) -> Bytes {
    let mut frame = Vec::new();
    frame.put_u32(10 + body.iter().map(|part| part.len() as u32).sum::<u32>());
    [key, version, 0, 0, -1].into_iter().for_each(|field| frame.put_i16(field));
    body.iter().for_each(|part| frame.put_slice(part));
    frame.into()
}

/// Outside a transaction, with acks=all.
fn produce_request(batch: &Batch) -> Result<Bytes> {
    let mut encoded = Vec::new();
    records::write(batch, Offset(0)..batch.end_offset(), &mut encoded);
    Ok(request(
        PRODUCE,
        &[&[0xff; 4], &30_000i32.to_be_bytes(), PARTITION, &(encoded.len() as u32).to_be_bytes(), &encoded],
    ))
}

/// What follows the partition's error code, which lies after `before` bytes and the partition.
async fn answer(socket: &mut (impl AsyncRead + Unpin), before: usize) -> Result<Bytes> {
    let mut frame = Vec::with_capacity(socket.read_u32().await? as usize);
    while frame.len() < frame.capacity() {
        ensure!(socket.read_buf(&mut frame).await? > 0, "the server closed the connection");
    }
    let mut rest = Bytes::from(frame).split_off(before + PARTITION.len());
    let code = rest.try_get_i16()?;
    ensure!(code == 0, "Kafka's error {code}");
    Ok(rest)
}

async fn produce(load: &Load, socket: &mut TcpStream) -> Result<()> {
    let ((mut input, mut output), window) = (socket.split(), Semaphore::new(load.in_flight));
    let sending = async {
        for body in &load.bodies {
            window.acquire().await?.forget();
            output.write_all(body).await?;
        }
        anyhow::Ok(())
    };
    let hearing = async {
        for _ in &load.bodies {
            answer(&mut input, 4).await?;
            window.add_permits(1);
        }
        Ok(())
    };
    tokio::try_join!(sending, hearing).map(drop)
}

/// Asks for the next records before it looks at those that it has, as clients do.
async fn fetch(load: &Load, socket: &mut TcpStream) -> Result<()> {
    let most = (4 * limits::MIB as u32).to_be_bytes();
    let from =
        |offset: u64| request(FETCH, &[&[0xff; 4], &[0; 8], &most, &[0], PARTITION, &offset.to_be_bytes(), &most]);
    let (mut digest, mut next) = (Digest::default(), 0);
    socket.write_all(&from(next)).await?;
    while next < load.sent.records {
        // After two offsets, an empty list of aborted transactions, and the size.
        let (mut rest, mut batches) = (answer(socket, 8).await?.split_off(24), Vec::new());
        while let Some(mut head) = rest.get(..27) {
            let (first, size, last) = (head.get_u64(), 12 + head.get_u32() as usize, (&head[11..]).get_u32());
            next = first + u64::from(last) + 1;
            batches.push(rest.split_to(size));
        }
        socket.write_all(&from(next)).await?;
        for batch in batches {
            let incoming = records::read(&batch, &mut 0).context("a fetched batch")?;
            incoming.batch.iter().for_each(|stored| digest.note(stored.record.value.unwrap_or_default()));
        }
    }
    ensure!(digest == load.sent, "what was fetched differs from what was sent");
    Ok(())
}

/// The rates of writing, and of reading it back from the bucket.
async fn rates(load: &Load, directory: &Path, is_kafka: bool) -> Result<[f64; 2]> {
    let address = format!("127.0.0.1:{}", free_port());
    let (server, _own) = fresh_server(directory, &["--kafka-listen", &address]).await?;
    let (client, mut socket) = (server.client()?, TcpStream::connect(&address).await?);
    socket.set_nodelay(true)?;
    client.configure(&load.topic, ConfigChange::Replace(<_>::default())).await?;
    let writing = load
        .rate_of(async { if is_kafka { produce(load, &mut socket).await } else { load.append(&client).await } })
        .await?;
    client.offload(&load.topic).await?;
    rustix::fs::sync();
    let reading = load
        .rate_of(async { if is_kafka { fetch(load, &mut socket).await } else { load.check_stored(&client).await } })
        .await?;
    Ok([writing, reading])
}

pub(super) async fn measure(args: &LoadArgs, directory: &Path) -> Result<Findings<LoadArgs>> {
    let mut findings = Findings::new(args.clone());
    for records in &args.records {
        let (native, kafka) =
            (Load::make(args, records, directory)?, Load::encoded(args, records, directory, produce_request)?);
        for _ in 0..args.rounds {
            let (native, kafka) = (rates(&native, directory, false).await?, rates(&kafka, directory, true).await?);
            for (index, action) in ["writing", "reading"].into_iter().enumerate() {
                findings.note(format!("{records}: {action} over HTTP, MB/s"), native[index], None);
                findings.note(format!("{records}: {action} over Kafka, MB/s"), kafka[index], None);
                findings.note(
                    format!("{records}: {action} over Kafka, % of HTTP"),
                    100.0 * kafka[index] / native[index],
                    SHARE,
                );
            }
        }
    }
    Ok(findings)
}
