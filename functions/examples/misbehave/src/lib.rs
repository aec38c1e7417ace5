//! Shows the limits: it counts each record and passes it on, and then does what the record's value says.

use std::hint::black_box;

use esker_function::{Output, Record, Result, add, delete, get, put};

esker_function::function!(misbehave);

#[expect(clippy::infinite_iter, reason = "the sandbox must stop it")]
fn misbehave(record: Record<'_>) -> Result {
    add("records", 1);
    Output::like(&record).emit();
    match record.text()? {
        "fail" => return Err("it was told to fail".into()),
        "panic" => panic!("it was told to panic"),
        "loop" => std::iter::repeat(0).for_each(|step| _ = black_box(step)),
        "recurse" => _ = descend(0),
        "eat" => std::iter::repeat(1u8).for_each(|byte| _ = black_box(vec![byte; 1 << 20]).leak()),
        "flood" => std::iter::repeat(()).for_each(|()| Output::default().value(&[0; 4096]).emit()),
        "hoard" => (0u32..).for_each(|key| put(key.to_le_bytes(), [0; 4096])),
        "forget" => delete("all"),
        other => match other.strip_prefix("route ") {
            Some(topic) => Output::like(&record).topic(topic).emit(),
            None => put("all", [get("all").unwrap_or_default(), other.into()].concat()),
        },
    }
    Ok(())
}

fn descend(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box(descend(depth + 1)) + 1 }
}
