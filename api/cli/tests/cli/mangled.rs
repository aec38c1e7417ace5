use std::io::Cursor;

use esker_cli::import::Input;
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

use crate::importing::{drain, open};

const SAMPLES: [(&str, &str); 4] = [
    ("csv", "Title\nt,n,s\n2024-01-31 10:00:00.5+01:00,\"1,250.50\",é\n31/Jan/2024:15:04:00 +0000,(3.5),\"a\nb\"\n"),
    ("csv", "sep=;\nt;n\n20240131T150400Z;1.250,5e3\n1/31/24 3:04 PM;-2\n"),
    ("jsonl", "{\"t\":1706713440.25,\"n\":\"\\u00e9\"}\n{\"t\":\"Jan 31st, 2024\",\"n\":[]}\n"),
    ("jsonl", "[\n {\"t\": null, \"n\": \"]\"},\n 1.5\n]\n"),
];
const PIECES: [&str; 18] =
    ["", "\"", ",", ";", ":", ".", "-", "\n", "\r", "\\", "[", "]", "{", "}", " ", "é", "0", "99999999999"];

#[test]
fn mangled_input_gives_valid_json_or_an_error_and_never_a_panic() {
    let (mut random, mut accepted) = (SmallRng::seed_from_u64(1), 0);
    for round in 0..3000 {
        let (format, sample) = SAMPLES[round % SAMPLES.len()];
        let mut bytes = sample.as_bytes().to_vec();
        for _ in 0..random.random_range(1..4) {
            let at = random.random_range(0..bytes.len());
            bytes.splice(at..at + random.random_range(0..2), PIECES[random.random_range(0..PIECES.len())].bytes());
        }
        let input = Input::pipe("pipe", Cursor::new(bytes.clone()));
        let Ok(records) = open(input, &format!("--format {format} --time-field t")).and_then(drain) else { continue };
        accepted += 1;
        for record in records {
            let value = record.strip_prefix('@').map_or(&*record, |timed| timed.split_once(' ').unwrap().1);
            assert!(esker_types::json::is_json(value.as_bytes()), "{value} from {}", bytes.escape_ascii());
        }
    }
    assert!(accepted > 300, "only {accepted} inputs were accepted");
}
