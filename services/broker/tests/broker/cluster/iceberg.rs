use super::nodes::{BOOKIES, BROKER, Nodes};
use crate::world::{name, records};

#[tokio::test]
async fn any_node_gives_the_same_tables_and_namespaces_after_a_split() {
    let nodes = Nodes::start(1, |_| {}).await;
    let topics: Vec<_> = (0..8).map(|tenant| format!("tenant{tenant}/n/t")).collect();
    for topic in &topics {
        nodes.append(BROKER, topic, records(&["a"])).await;
    }
    let load_all = async |node| {
        let mut tables = Vec::new();
        for topic in &topics {
            tables.push(nodes.broker(node).load_table(&name(topic)).await.unwrap());
        }
        tables
    };
    let before = load_all(BROKER).await;
    assert!(before.iter().all(|table| table.metadata.contains(r#""total-records":"1""#)));
    nodes.broker(BROKER).cluster().unwrap().split(nodes.shard_of(BROKER, "t").await.id).await.unwrap();
    nodes.until_settled(BROKER).await;

    assert_eq!(load_all(BOOKIES[0]).await, before);
    let namespaces = topics.iter().map(|topic| name(topic).namespace()).chain([Default::default()]).collect();
    assert_eq!(nodes.broker(BOOKIES[0]).namespaces().await, Ok(namespaces));
}
