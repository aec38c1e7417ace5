//! Splits text into words: one record for each, keyed by the word. Those that begin with `#` go to the topic `tags`.

use esker_function::{Output, Record, Result, add, log};

esker_function::function!(split);

fn split(record: Record<'_>) -> Result {
    let text = record.text()?;
    if text.trim().is_empty() {
        log("a record has no words");
    }
    for word in text.split_whitespace() {
        let seen = add(word, 1).to_string();
        let output = Output::like(&record).key(word).value(word).header("seen", seen);
        if word.starts_with('#') { output.topic("tags") } else { output }.emit();
    }
    Ok(())
}
