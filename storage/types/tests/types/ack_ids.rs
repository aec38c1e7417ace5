use esker_types::subscription::{Ack, AckId, AckIds, Issuer, Source, Stamp};
use esker_types::{ErrorCode, Offset, limits};
use proptest::prelude::*;

fn any_source() -> impl Strategy<Value = Source> {
    let topic = "[a-zA-Z0-9_.=:-]{1,249}".prop_map(|name| Source::Topic(name.into()));
    prop_oneof![Just(Source::Own), any::<u32>().prop_map(Source::Partition), topic]
}

proptest! {
    #[test]
    fn an_ack_id_reads_back_as_it_was_written(numbers: (u64, u32, u16, u32, u64), source in any_source()) {
        let (offset, delivery, serial, tag, era) = numbers;
        let (stamp, issuer) = (Stamp { offset: Offset(offset), delivery, serial }, Issuer { tag, era, source });
        let parsed = AckIds::parse([AckId(stamp, &issuer).to_string()]).unwrap();
        prop_assert_eq!(parsed.into_groups(), [(issuer, vec![stamp])]);
    }
}

#[test]
fn the_text_of_an_ack_id_never_changes() {
    let stamp = Stamp { offset: Offset(42), delivery: 2, serial: 17 };
    let text = |source| AckId(stamp, &Issuer { tag: 0xbeef, era: 26, source }).to_string();
    let texts = [Source::Own, Source::Partition(11), Source::Topic("eu.orders".into())].map(text);
    assert_eq!(texts, ["42.2.17.beef.1a", "42.2.17.beef.1a.p11", "42.2.17.beef.1a.teu.orders"]);
}

#[test]
fn ack_ids_are_grouped_by_issuer_and_keep_their_order_within_it() {
    let ids = AckIds::parse(["5.1.1.a.0.p0", "9.1.1.a.0.p1", "3.1.1.a.0.p0", "3.1.1.a.1.p0"]).unwrap();
    let texts: Vec<String> = ids.iter().map(|id| id.to_string()).collect();
    assert_eq!(texts, ["5.1.1.a.0.p0", "3.1.1.a.0.p0", "9.1.1.a.0.p1", "3.1.1.a.1.p0"]);
    assert_eq!((ids.len(), ids.into_groups().len()), (4, 3));
}

#[test]
fn a_malformed_ack_id_is_refused_in_a_short_message() {
    let long = format!("1.1.1.a.0.t{}", "x".repeat(10_000));
    let cut_short = ["", "7", "1.1.1", "1.1.1.a", "1.1.1.a.0.", "1.1.1.a.0.p"];
    let too_large = ["18446744073709551616.1.1.a.0", "1.4294967296.1.a.0", "1.1.65536.a.0", "1.1.1.100000000.0", &long];
    let mistyped = ["-1.1.1.a.0", " 1.1.1.a.0", "1.1.1.a.0\n", "1.1.1.g.0", "1.1.1.a.0.é", "1é1.1.a.0"];
    for text in [&cut_short[..], &too_large, &mistyped].concat() {
        let error = AckIds::parse(["1.1.1.a.0", text]).unwrap_err();
        assert!(error.code == ErrorCode::InvalidRequest && error.message.contains("not an ack id"), "{error}");
        assert!(error.message.len() < 200 && !error.message.contains('\n'), "{error}");
    }
}

#[test]
fn more_acks_than_the_limit_are_refused_without_reading_the_rest() {
    assert_eq!(AckIds::parse(vec!["1.1.1.a.0"; limits::ACK_RECORDS]).unwrap().len(), limits::ACK_RECORDS);
    assert_eq!(AckIds::parse(std::iter::repeat("1.1.1.a.0")).unwrap_err().code, ErrorCode::TooLarge);
    let check = |count| Ack::Offsets(vec![Offset(0); count]).check().map_err(|error| error.code);
    assert_eq!([limits::ACK_RECORDS, limits::ACK_RECORDS + 1].map(check), [Ok(()), Err(ErrorCode::TooLarge)]);
}
