use esker_broker::{Append, Broker};
use esker_cold::FileKind;
use esker_cold::columns::ShownField;
use esker_cold::query::TablePart;
use esker_types::schema::{Compatibility, SchemaDefinition, SchemaType};
use esker_types::{Batch, Offset};
use futures::TryStreamExt;

use crate::schemas::{NUMBER, set, validating};
use crate::world::{World, name, records};

/// A record of one `int` with this name.
pub async fn set_avro(broker: &Broker, topic: &str, field: &str) {
    let text = format!(r#"{{"type":"record","name":"R","fields":[{{"name":"{field}","type":"int"}}]}}"#);
    let definition = SchemaDefinition::new(SchemaType::Avro, text);
    broker.set_schema(&name(topic), definition, Some(Compatibility::None)).await.unwrap();
}

pub async fn parts(broker: &Broker, topic: &str) -> Vec<TablePart> {
    broker.tables().snapshot(&name(topic)).await.unwrap().unwrap().parts
}

async fn batches(part: &TablePart) -> Vec<Batch> {
    part.records.read(Offset(0)..part.hot.end).try_collect().await.unwrap()
}

/// Each column that SQL shows, with its number of values.
pub async fn counts(part: &TablePart) -> Vec<String> {
    let fields = ShownField::union(std::slice::from_ref(&part.columns));
    let mut counts = vec![0; fields.len()];
    for batch in batches(part).await {
        let arrays = ShownField::extract(&fields, &part.columns, &batch).unwrap();
        counts.iter_mut().zip(arrays).for_each(|(count, array)| *count += array.len() - array.null_count());
    }
    fields.iter().zip(counts).map(|(field, count)| format!("{} {count}", field.field().name())).collect()
}

#[tokio::test]
async fn validated_records_carry_their_version_and_a_retry_under_the_next_is_recognised() {
    let world = World::new().await;
    let broker = world.broker();
    for (topic, partitions) in [("plain", None), ("split", Some(1))] {
        validating(&broker, topic, partitions, NUMBER).await;
        let keyed = Append { idempotency_key: Some("k".parse().unwrap()), ..records(&["1"; 2000]) };
        broker.append(&name(topic), keyed.clone()).await.unwrap();
        set(&broker, topic, "{}", None).await.unwrap();
        assert_eq!(broker.append(&name(topic), keyed).await.unwrap().duplicates, 2000);
        world.append(topic, &["2"]).await;
        world.offload(topic).await;
        let stored = batches(&parts(&broker, topic).await[0]).await;
        let versions: Vec<_> = stored.iter().flatten().map(|stored| stored.record.schema_version).collect();
        assert_eq!(versions, [vec![Some(1); 2000], vec![Some(2)]].concat());
    }
}

#[tokio::test]
async fn records_keep_their_columns_when_their_schema_is_deleted_and_an_unused_one_leaves_none() {
    let mut world = World::new().await;
    let t = name("t");
    set_avro(&world.broker(), "t", "used").await;
    world.append("t", &[[2], [4]]).await;
    world.shift_clock(1);
    set_avro(&world.broker(), "t", "unused").await;
    world.broker().delete_schema(&t).await.unwrap();
    world.shift_clock(1);
    world.append("t", &[[6]]).await;
    world.crash_and_restart().await;
    set_avro(&world.broker(), "t", "later").await;
    world.append("t", &[[8]]).await;
    assert_eq!(counts(&parts(&world.broker(), "t").await[0]).await, ["used 2", "later 1"]);
    assert_eq!(world.broker().schema_versions(&t).await.unwrap().len(), 1);
}

#[tokio::test]
async fn schemas_too_large_for_a_plan_are_applied_by_merging() {
    let world = World::new().await;
    let (broker, members) = (world.broker(), (0..3000).map(|n| format!(r#""m{n}":true"#)).collect::<Vec<_>>());
    for version in 0..3 {
        let text = format!(r#"{{"title":"{version}","properties":{{{}}}}}"#, members.join(","));
        set(&broker, "t", &text, Some(Compatibility::None)).await.unwrap();
    }
    world.append("t", &[r#"{"m7":1}"#]).await;
    broker.configure(&name("other"), esker_types::ConfigChange::Replace(<_>::default())).await.unwrap();
    world.offload("other").await;
    assert_eq!(parts(&broker, "t").await[0].cold[0].kind, FileKind::Shared);
    world.offload("t").await;
    let part = parts(&broker, "t").await.remove(0);
    assert_eq!((part.cold[0].kind, part.columns.stored_fields()[0].name().as_str()), (FileKind::Typed, "m7"));
}
