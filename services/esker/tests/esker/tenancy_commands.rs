//! `esker tenant` and `esker namespace`, and with them the client's methods.

use crate::commands::Site;

#[tokio::test]
async fn a_namespace_is_created_changed_and_deleted() {
    let site = Site::start().await;
    site.run("tenant create acme").await.done();
    site.run("namespace create acme/shop --retention-time 30d").await.done();
    assert_eq!(site.run("tenant list").await.done(), "acme\npublic\n");
    assert_eq!(site.run("namespace list acme").await.done(), "acme/shop\n");

    site.run("namespace create acme/shop --auto-create=false").await.assert_ends(1, &["--update"]);
    site.run("namespace create acme/shop --auto-create=false --update").await.done();
    let info = site.run("namespace info acme/shop").await.done();
    assert!(info.contains("Retention      30d") && info.contains("Auto-create    no"), "{info}");
    site.pipe("1\n", "produce acme/shop/t").await.assert_ends(1, &["auto_create"]);

    site.run("tenant delete acme").await.assert_ends(1, &["acme/shop"]);
    site.run("namespace delete acme/shop").await.done();
    site.run("tenant delete acme").await.done();
    site.run("tenant create a/b").await.assert_ends(2, &["tenant name"]);
}

#[tokio::test]
async fn a_topic_overrides_its_namespace_even_with_a_default() {
    let site = Site::start().await;
    site.run("namespace create public/default --retention-time 1d --columns none --update").await.done();
    site.pipe("{\"id\":7}\n", "produce t").await.done();
    assert!(site.run("topic info t").await.done().contains("Retention 1d"));
    site.pipe("select id from t", "sql").await.assert_ends(1, &["id"]);

    site.run("topic create t --retention-time forever --columns auto --update").await.done();
    assert!(site.run("topic info t").await.done().contains("Retention forever"));
    assert!(site.pipe("select id from t", "sql").await.done().contains('7'));
}
