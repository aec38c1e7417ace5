//! A work queue: a producer sends ten jobs, and a worker does them, one of them at its second try.
//!
//! Start `esker serve`, then `cargo run --example queue`. `ESKER_URL` names other servers.

use std::time::Duration;

use esker_client::{
    Client, Nack, ProducerOptions, Receive, Record, Result, SubscriptionRef, SubscriptionSettings, TopicName,
};

#[tokio::main]
async fn main() -> Result<()> {
    let urls = std::env::var("ESKER_URL").unwrap_or_else(|_| "http://127.0.0.1:8080".into());
    run(&Client::new(urls.split(','))?).await
}

pub async fn run(client: &Client) -> Result<()> {
    let topic: TopicName = "jobs".parse()?;
    let workers = client.subscription(SubscriptionRef::on_topic(topic.clone(), "workers".parse()?));
    workers.ensure(SubscriptionSettings { max_deliveries: Some(Some(5)), ..Default::default() }).await?;

    let producer = client.producer(&topic, ProducerOptions::default())?;
    for number in 0..10 {
        producer.send(Record::of_value(format!("job {number}").as_bytes())).await?;
    }
    producer.close().await?;

    let (worker, mut done) = (workers.consumer(), 0);
    while done < 10 {
        for job in worker.receive(Receive { max: 5, wait: Duration::from_secs(10), ..Default::default() }).await? {
            let text = String::from_utf8_lossy(job.value.as_deref().unwrap_or_default());
            if text == "job 3" && job.delivery == 1 {
                let reason = Some("the printer is busy".into());
                worker.nack([&job], Nack { delay: Some(Duration::from_millis(100)), reason }).await?;
            } else {
                println!("did {text} at delivery {}", job.delivery);
                worker.ack([&job]).await?;
                done += 1;
            }
        }
    }
    worker.leave().await
}
