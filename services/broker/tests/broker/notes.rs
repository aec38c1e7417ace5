use std::time::Duration;

use esker_broker::{Audience, Broker, Note};
use esker_types::{ErrorCode, Namespace, Role, limits};
use futures::future::join_all;

use crate::cluster::nodes::{BROKER, Nodes};
use crate::world::World;

fn note(broker: &Broker, name: &str) -> Note<u64> {
    broker.notes(&Namespace::default(), "test", Audience::Anyone).note(name).unwrap()
}

#[tokio::test]
async fn of_racing_updates_none_is_lost_and_a_watcher_hears_of_them() {
    let mut world = World::new().await;
    let (broker, mut stale) = (world.broker(), note(&world.broker(), "n"));
    let count = async |_| note(&broker, "n").update(|value| *value.get_or_insert(0) += 1).await.unwrap();
    let mut watcher = note(&broker, "n");
    let (heard, _) = tokio::join!(watcher.watch(Duration::MAX), join_all((0..20).map(count)));
    assert!(heard.unwrap().is_some());
    assert!(!stale.replace(Some(0)).await.unwrap());
    drop((broker, stale, watcher));
    world.crash_and_restart().await;
    assert_eq!(note(&world.broker(), "n").read().await.unwrap(), Some(&20));
}

#[tokio::test]
async fn a_note_ends_with_its_life_or_its_namespace_and_has_a_limit() {
    let world = World::new().await;
    let (broker, namespace) = (world.broker(), "acme/shop".parse::<Namespace>().unwrap());
    let notes = broker.notes(&namespace, "test", Audience::Anyone);
    for (name, life) in [("brief", Some(Duration::from_secs(60))), ("lasting", None)] {
        let mut note = notes.note(name).unwrap();
        note.life = life;
        note.overwrite(Some(1u64)).await.unwrap();
    }
    world.shift_clock(61);
    assert_eq!(notes.page::<u64>("", None).await.unwrap(), [("lasting".to_owned(), 1)]);
    assert_eq!(notes.note::<u64>("brief").unwrap().read().await.unwrap(), None);
    let refused = notes.note("large").unwrap().overwrite(Some(" ".repeat(limits::NOTE_BYTES))).await;
    assert_eq!(refused.unwrap_err().code, ErrorCode::TooLarge);
    broker.change_policies(&namespace, |_| {}).await.unwrap();
    broker.delete_namespace(&namespace).await.unwrap();
    assert_eq!(notes.page::<u64>("", None).await.unwrap(), []);
}

#[tokio::test]
async fn notes_are_paged_in_order_after_a_split_and_a_failover() {
    let mut nodes = Nodes::start(1, |_| {}).await;
    let (all, broker): (Vec<_>, _) =
        ((0..600).map(|number| (format!("a{number:03}"), number)).collect(), nodes.broker(BROKER));
    let write = async |(name, number): &(String, u64)| note(&broker, name).overwrite(Some(*number)).await.unwrap();
    join_all(all.iter().chain(&[("b".to_owned(), 0)]).map(write)).await;
    broker.cluster().unwrap().split(nodes.status(BROKER).await.shards[0].id).await.unwrap();
    let second = nodes.add(Role::Broker, "b").await;
    nodes.kill(BROKER).await;
    let (notes, mut found) =
        (nodes.broker(second).notes(&Namespace::default(), "test", Audience::Anyone), Vec::<(String, u64)>::new());
    loop {
        let page = notes.page("a", found.last().map(|(name, _)| name.as_str())).await.unwrap();
        if page.is_empty() {
            break;
        }
        found.extend(page);
    }
    assert_eq!(found, all);
    for (name, number) in all.iter().step_by(30) {
        assert_eq!(note(&nodes.broker(second), name).read().await.unwrap(), Some(number));
    }
}
