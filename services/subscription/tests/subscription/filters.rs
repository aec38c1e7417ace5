use esker_subscription::{CompiledFilter, REDRIVEN_FOR, whole_match};
use esker_types::subscription::SubscriptionType::{KeyShared, Shared};
use esker_types::subscription::{Filter, Match, SubscriptionConfig};
use esker_types::{ErrorCode, HeaderList, Record, limits};

use crate::rig::{Entry, Rig, SECOND, START, http, of_type};

fn passes(filter: Option<&Filter>, key: Option<&str>, headers: &[(&str, &str)]) -> bool {
    let mut list = HeaderList::default();
    headers.iter().for_each(|(name, value)| list.push(name, value.as_bytes()));
    let record = Record { key: key.map(str::as_bytes), headers: list.as_headers(), ..Record::default() };
    CompiledFilter::new(filter, "work").unwrap().passes(&record)
}

#[test]
fn a_key_must_be_there_and_match() {
    let cases = [
        (Match::OneOf(vec!["eu".into(), "us".into()]), ["eu", "us"], ["eu-1", ""]),
        (Match::Prefix("eu".into()), ["eu", "eu-1"], ["e", "-eu"]),
        (Match::Regex("eu|us-[0-9]*".into()), ["eu", "us-12"], ["eu-1", "us-1\n"]),
    ];
    for (given, passing, failing) in cases {
        let filter = Filter { key: Some(given), headers: Vec::new() };
        assert_eq!(passing.map(|key| passes(Some(&filter), Some(key), &[])), [true; 2], "{filter:?}");
        assert_eq!(failing.map(|key| passes(Some(&filter), Some(key), &[])), [false; 2], "{filter:?}");
        assert!(!passes(Some(&filter), None, &[]));
    }
}

#[test]
fn every_named_header_must_match_with_one_of_its_values() {
    let part = |name: &str, prefix: &str| (name.to_owned(), Match::Prefix(prefix.into()));
    let filter = Filter { key: None, headers: vec![part("region", "eu"), part("trace", "")] };
    assert!(passes(Some(&filter), None, &[("region", "us"), ("trace", ""), ("region", "eu")]));
    assert!(!passes(Some(&filter), None, &[("region", "eu")]));
    assert!(!passes(Some(&filter), None, &[("region", "us"), ("trace", "eu")]));
}

#[test]
fn a_redriven_record_passes_only_for_its_subscription() {
    assert_eq!(["work", "audit"].map(|name| passes(None, None, &[(REDRIVEN_FOR, name)])), [true, false]);
}

#[test]
fn a_bad_regex_is_refused_with_the_cause() {
    for (pattern, cause) in [("[a", "unclosed"), ("a)|(b", "unopened"), ("(a{1000}){1000}", "size limit")] {
        let error = whole_match(pattern).unwrap_err();
        assert!(error.code == ErrorCode::InvalidRequest && error.message.contains(cause), "{error}");
    }
    assert_eq!(whole_match(&"a".repeat(limits::FILTER_BYTES + 1)).unwrap_err().code, ErrorCode::TooLarge);
}

#[test]
fn a_new_filter_applies_to_records_that_wait_are_delayed_or_return() {
    for kind in [Shared, KeyShared] {
        let (mut rig, worker) = (Rig::new(of_type(kind)), http("worker"));
        let deliver_at = |offset| (offset >= 4).then_some(START.plus(SECOND));
        rig.append(6, move |at| Entry { urgent: at % 2 == 1, deliver_at: deliver_at(at), ..Entry::keyed(at as u32) });
        rig.receive(&worker, 2);
        let filter = Filter { key: None, headers: vec![("urgent".into(), Match::Prefix("yes".into()))] };
        rig.reconfigure(&SubscriptionConfig { filter: Some(filter), ..of_type(kind) });
        assert_eq!(rig.drain(&worker), [3]);
        rig.wait(30 * SECOND);
        assert_eq!((rig.drain(&worker), rig.backlog()), (vec![1, 5], 0));
    }
}
