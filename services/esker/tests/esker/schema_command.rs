//! `esker schema`, and with it the client's methods.

use crate::commands::Site;

#[tokio::test]
async fn a_schema_is_set_from_a_file_and_then_guards_the_topic() {
    let (site, order) = (Site::start().await, "{\n  \"required\": [\"id\"]\n}\n");
    site.write("order.json", order);
    assert_eq!(site.run("schema set t order.json").await.done(), "1\n");
    assert_eq!(site.run("schema get t").await.done(), order);
    site.pipe(r#"{"required":["at"]}"#, "schema set t - --type json").await.assert_ends(1, &["/at", "version 1"]);
    site.run("schema set t -").await.assert_ends(2, &["--type"]);

    site.run("topic create t --validate --update").await.done();
    site.pipe("{\"id\":1}\n{}\n", "produce t").await.assert_ends(1, &["/id", "required"]);

    site.write("m.proto", "message A {} message B {}");
    site.run("schema set t m.proto --message B --compatibility none").await.done();
    assert!(site.run("schema get t -o json").await.done().contains(r#""message": "B""#));
    assert!(site.run("schema list t").await.done().contains("protobuf"));
    site.run("schema delete t").await.done();
    site.run("schema get t").await.assert_ends(1, &["no schema"]);
}
