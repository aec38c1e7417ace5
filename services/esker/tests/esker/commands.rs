//! The client commands, through the real binary.

use std::process::Stdio;

use esker_loadtests::{ServerCommand, ServerProcess};
use tempfile::TempDir;
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, Command};

const BINARY: &str = env!("CARGO_BIN_EXE_esker");

/// A server, and a working directory for commands that talk to it.
pub struct Site {
    pub server: ServerProcess,
    directory: TempDir,
}

#[derive(Debug)]
pub struct Outcome {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Outcome {
    pub async fn of(child: Child) -> Self {
        let output = child.wait_with_output().await.unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Self { status: output.status.code(), stdout: text(output.stdout), stderr: text(output.stderr) }
    }

    #[track_caller]
    pub fn done(self) -> String {
        assert_eq!(self.status, Some(0), "{}", self.stderr);
        self.stdout
    }

    #[track_caller]
    pub fn assert_ends(&self, status: i32, parts: &[&str]) {
        assert!(self.status == Some(status) && parts.iter().all(|part| self.stderr.contains(part)), "{self:?}");
    }
}

fn esker(directory: &TempDir, words: &str) -> Command {
    let mut command = Command::new(BINARY);
    command.args(words.split(' ')).current_dir(directory).env_remove("ESKER_URL").env_remove("ESKER_TOKEN");
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).kill_on_drop(true);
    command
}

impl Site {
    pub async fn start() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let args = ["serve", "--listen", "127.0.0.1:0", "--data-dir"].map(Into::into).into_iter();
        let args = args.chain([directory.path().join("data").into()]).collect();
        let command = ServerCommand { binary: BINARY.into(), args, log: directory.path().join("server.log") };
        Self { server: ServerProcess::start(command).await.unwrap(), directory }
    }

    pub fn url(&self) -> &str {
        self.server.url()
    }

    pub fn write(&self, name: &str, text: &str) {
        std::fs::write(self.directory.path().join(name), text).unwrap();
    }

    pub fn spawn(&self, words: &str) -> Child {
        esker(&self.directory, words).args(["--url", self.server.url()]).spawn().unwrap()
    }

    pub async fn run(&self, words: &str) -> Outcome {
        Outcome::of(self.spawn(words)).await
    }

    pub async fn pipe(&self, input: &str, words: &str) -> Outcome {
        let mut child = self.spawn(words);
        child.stdin.take().unwrap().write_all(input.as_bytes()).await.unwrap();
        Outcome::of(child).await
    }
}

/// About 100 bytes a line.
pub fn lines(count: usize) -> String {
    (0..count).map(|n| format!("{{\"n\": {n}, \"price\":12.50,\"note\":\"{}\"}}\n", "é".repeat(32))).collect()
}

#[tokio::test]
async fn a_file_comes_back_byte_for_byte_hot_and_cold() {
    let (site, text) = (Site::start().await, lines(25_000));
    site.write("a.jsonl", &text);
    site.run("produce t a.jsonl --key-field n").await.assert_ends(0, &["25,000 records"]);
    assert!(site.run("read t").await.done() == text);
    site.run("topic offload t").await.done();
    assert!(site.run("topic info t --output json").await.done().contains("\"offloaded_offset\": 25000"));
    assert!(site.run("topic files t").await.done().ends_with(".parquet\n"));
    assert!(site.run("read t").await.done() == text);

    assert_eq!(site.run("read t --from 1 --to 3").await.done(), lines(3)[lines(1).len()..]);
    let record = site.run("read t --from 7 --limit 1 --output json").await.done();
    assert!(record.starts_with("{\"offset\":7,") && record.contains("\"key\":\"7\""), "{record}");
    assert_eq!(record.lines().count(), 1);

    let mut reader = site.spawn("read t");
    BufReader::new(reader.stdout.take().unwrap()).read_line(&mut String::new()).await.unwrap();
    let left_early = Outcome::of(reader).await;
    assert_eq!((left_early.status, &*left_early.stderr), (Some(0), ""));
}

#[tokio::test]
async fn a_bad_last_line_or_a_dry_run_stores_nothing() {
    let site = Site::start().await;
    site.write("bad.jsonl", &(lines(25_000) + "{oops\n"));
    site.run("produce t bad.jsonl").await.assert_ends(1, &["bad.jsonl", "line 25001", "Nothing was stored"]);
    let shown = site.pipe("zip;total\n00123;12,50\n", "produce t --dry-run").await.done();
    assert!(shown.contains("CSV") && shown.contains(r#"{"zip":"00123","total":12.50}"#), "{shown}");
    assert_eq!(site.run("topic list").await.done(), "");
    site.run("read t").await.assert_ends(1, &["public/default/t"]);
}

#[tokio::test]
async fn an_import_id_resumes_the_same_file_and_refuses_another() {
    let site = Site::start().await;
    site.pipe("other\n", "produce t").await.done();
    site.pipe(&lines(3), "produce t --import-id it's/1").await.done();
    site.pipe(&lines(3), "produce t --import-id it's/1").await.assert_ends(0, &["Nothing new"]);
    site.run("topic offload t").await.done();
    site.pipe(&lines(5), "produce t --import-id it's/1").await.assert_ends(0, &["Stored 2 records"]);
    for other in [lines(4), lines(9).replacen("12.50", "12.51", 1)] {
        site.pipe(&other, "produce t --import-id it's/1").await.assert_ends(1, &["same ones", "Nothing was stored"]);
    }
    assert_eq!(site.run("read t").await.done(), format!("other\n{}", lines(5)));
}

#[tokio::test]
async fn an_open_pipe_reaches_a_follower_and_its_error_says_what_was_stored() {
    let site = Site::start().await;
    site.run("topic create t").await.done();
    let (mut producer, mut follower) = (site.spawn("produce t"), site.spawn("read t --follow"));
    let mut input = producer.stdin.take().unwrap();
    let mut followed = BufReader::new(follower.stdout.take().unwrap()).lines();
    for line in ["{\"a\":1}", "{\"a\":2}"] {
        input.write_all(format!("{line}\n").as_bytes()).await.unwrap();
        assert_eq!(followed.next_line().await.unwrap().unwrap(), line);
    }
    input.write_all(b"oops\n").await.unwrap();
    Outcome::of(producer).await.assert_ends(1, &["line 3", "Stored 2 records in", "--import-id"]);
}

#[tokio::test]
async fn sql_answers_in_every_form_and_runs_scripts() {
    let site = Site::start().await;
    site.pipe("name,n\na\u{1b}[2Jb,1\nc,2\n", "produce t --format csv").await.done();
    let query = "select name, n from t where n = 2";
    assert_eq!(site.pipe(query, "sql --output csv").await.done().lines().collect::<Vec<_>>(), ["name,n", "c,2"]);
    assert_eq!(site.pipe(query, "sql --output jsonl").await.done(), "{\"name\":\"c\",\"n\":2}\n");
    assert!(site.pipe(query, "sql --output json").await.done().contains("\"rows\":[[\"c\",2]]"));
    let table = site.pipe("select name from t", "sql").await.done();
    assert!(table.contains(r"│ a\u{1b}[2Jb │") && !table.contains('\u{1b}'), "{table}");

    let script = "select ';' as \"a;\" -- ;\n; /* ; */ ;select\n2 as b; select nope; select 4 as d;";
    let outcome = site.pipe(script, "sql --output jsonl").await;
    outcome.assert_ends(1, &["nope"]);
    assert_eq!(outcome.stdout, "{\"a;\":\";\"}\n{\"b\":2}\n");
}

#[tokio::test]
async fn creating_a_topic_again_never_resets_its_settings() {
    let site = Site::start().await;
    site.run("topic create t --columns none").await.assert_ends(0, &["Created"]);
    site.run("topic create t").await.assert_ends(0, &["exists"]);
    site.run("topic create t --columns auto").await.assert_ends(1, &["--update"]);
    assert!(site.run("topic info t").await.done().contains("Columns   none"));
    site.run("topic create t --columns auto --update").await.done();
    assert!(site.run("topic info t").await.done().contains("Columns   auto"));

    let url_first = esker(&site.directory, &format!("topic --url {} list", site.server.url())).spawn().unwrap();
    assert_eq!(Outcome::of(url_first).await.done(), "t\n");
    site.run("topic delete t").await.done();
    site.run("topic info t").await.assert_ends(1, &["public/default/t"]);
}

#[tokio::test]
async fn wrong_usage_exits_with_2() {
    let site = Site::start().await;
    for words in ["read t --from yesterday", "read a/b", "produce t --types zip", "topic list x", "sql --url ftp://x"] {
        site.run(words).await.assert_ends(2, &["invalid value"]);
    }
}

#[tokio::test]
async fn the_demo_tells_its_story_with_or_without_a_file() {
    let directory = tempfile::tempdir().unwrap();
    std::fs::write(directory.path().join("a.csv"), "\"Odd \"\"name\"\"\",n\nx,1\ny,2\nz,3\n").unwrap();
    for (words, shown) in [("demo --data-dir one", "Read 50,000 records"), ("demo a.csv --data-dir two", "│ hot ")] {
        let story = Outcome::of(esker(&directory, words).spawn().unwrap()).await.done();
        assert!(story.contains(shown) && story.contains("matches what went in"), "{story}");
        let file = story.rsplit('\'').nth(1).unwrap();
        assert!(std::fs::read(file).unwrap().starts_with(b"PAR1"), "{story}");
    }
}
