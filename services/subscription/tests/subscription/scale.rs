//! Bytes and reads at large sizes. Times are shown and not checked.

use std::time::{Duration, Instant};

use esker_types::subscription::SubscriptionType::{KeyShared, Shared};
use esker_types::subscription::{Stamp, SubscriptionConfig, SubscriptionType};
use esker_types::{Offset, Timestamp};

use crate::rig::{DAY, Entry, Rig, SECOND, START, Work, http, of_type, offsets};

const MIB: usize = 1 << 20;

fn size(usual: u64, full: u64) -> u64 {
    if std::env::var_os("ESKER_FULL_SIZE").is_some() { full } else { usual }
}

fn measure(rig: &mut Rig, what: &str, action: impl FnOnce(&mut Rig)) -> Work {
    let started = Instant::now();
    rig.work = Work::default();
    action(rig);
    println!("{what}: {:.3?}, {:?}, {} bytes of rows", started.elapsed(), rig.work, rig.rows.bytes());
    rig.work
}

fn survives_gaps(nack_delay: Option<Duration>) {
    let (gaps, worker) = (size(20_000, 1_000_000), http("worker"));
    let mut rig = Rig::new(of_type(Shared));
    rig.append(2 * gaps, |_| Entry::default());
    let making = measure(&mut rig, "making gaps", |rig| {
        for _ in 0..gaps / 500 {
            let stamps = rig.receive(&worker, 1000);
            let (even, odd): (Vec<Stamp>, Vec<Stamp>) = stamps.iter().partition(|stamp| stamp.offset.0 % 2 == 0);
            rig.ack(&odd);
            nack_delay.into_iter().for_each(|delay| rig.nack(&even, delay));
        }
    });
    assert!(making.bytes_written < 64 * gaps as usize);

    let restart = measure(&mut rig, "restart", Rig::restart);
    assert_eq!((rig.backlog(), restart.records_read), (gaps, 0));
    let one = measure(&mut rig, "one ack", |rig| {
        rig.machine.ack_offsets(&[Offset(gaps)]).unwrap();
        rig.store();
    });
    assert!(one.bytes_written < 10_000);

    rig.wait(DAY);
    let draining = measure(&mut rig, "draining", |rig| {
        assert!(rig.drain(&worker).into_iter().eq((0..2 * gaps).step_by(2).filter(|offset| *offset != gaps)));
    });
    assert!(making.peak_memory.max(draining.peak_memory) < 160 * gaps as usize);
    assert!(draining.records_read <= 2 * gaps && rig.rows.counts() == [0; 3]);
}

#[test]
fn gaps_in_flight_survive_a_restart_in_little_memory() {
    survives_gaps(None);
}

#[test]
fn nacked_gaps_survive_a_restart_in_little_memory() {
    survives_gaps(Some(DAY));
}

/// `place` spreads the offsets below a count over as many moments in 100 days.
fn survives_delays(place: fn(u64, u64) -> u64) {
    let (count, worker) = (size(140_000, 10_000_000), http("worker"));
    let step = (100 * DAY).as_micros() as u64 / count;
    let due = move |offset| Timestamp(START.plus(DAY).0 + (place(offset, count) * step) as i64);
    let mut rig = Rig::new(of_type(Shared));
    rig.append(count, move |offset| Entry::due(due(offset)));
    let reading = measure(&mut rig, "setting aside", |rig| assert_eq!(rig.receive(&worker, 1), []));
    assert!(reading.bytes_written < 24 * count as usize && rig.rows.bytes() < 16 * count as usize);

    let restart = measure(&mut rig, "restart", |rig| {
        rig.restart();
        assert_eq!(rig.receive(&worker, 1), []);
    });
    assert_eq!((rig.machine.progress().delayed, restart.records_read), (count, 0));
    assert!(restart.pages_read < 600);

    // A tenth of them come due, in ten steps. Scattered records are read one by one.
    rig.records_per_read = 1;
    rig.wait(DAY - Duration::from_micros(1));
    let draining = measure(&mut rig, "delivering a tenth", |rig| {
        for _ in 0..10 {
            rig.wait(DAY);
            assert!(rig.drain(&worker).into_iter().all(|offset| due(offset) <= rig.now));
        }
    });
    assert_eq!(rig.backlog(), (0..count).filter(|offset| due(*offset) > rig.now).count() as u64);
    assert!(draining.records_read == count - rig.backlog());
    assert!([reading, restart, draining].iter().all(|work| work.peak_memory < 16 * MIB));
}

#[test]
fn records_delayed_in_order_survive_a_restart_in_little_memory() {
    survives_delays(|offset, _| offset);
}

#[test]
fn records_delayed_in_reverse_survive_a_restart_in_little_memory() {
    survives_delays(|offset, count| count - 1 - offset);
}

#[test]
fn records_delayed_at_random_survive_a_restart_in_little_memory() {
    survives_delays(|offset, count| (offset.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 16) % count);
}

#[test]
fn records_that_are_all_due_at_once_are_loaded_as_they_are_needed() {
    let (count, worker) = (size(140_000, 10_000_000), http("worker"));
    let mut rig = Rig::new(of_type(Shared));
    rig.append(count, |_| Entry::due(START.plus(DAY)));
    assert_eq!(rig.receive(&worker, 1), []);
    rig.wait(DAY);
    rig.restart();
    let work = measure(&mut rig, "delivering a tenth", |rig| {
        for first in (0..count / 10).step_by(1000) {
            let stamps = rig.receive(&worker, 1000);
            assert!(offsets(&stamps).into_iter().eq(first..first + 1000));
            rig.ack(&stamps);
        }
    });
    assert!(work.peak_memory < 4 * MIB && work.bytes_written < 4 * count as usize);
}

#[test]
fn a_nack_or_an_extension_writes_little_however_large_its_receive_was() {
    let count = size(20_000, 100_000);
    let mut rig = Rig::new(of_type(Shared));
    rig.append(count, |_| Entry::default());
    let stamps = rig.receive(&http("worker"), count as usize);
    let work = measure(&mut rig, "one by one", |rig| {
        for some in stamps.chunks(size(40, 4) as usize) {
            rig.nack(&some[..1], Duration::ZERO);
            assert_eq!(rig.machine.extend(&some[1..2], DAY).unwrap(), []);
            rig.store();
        }
    });
    assert!(work.bytes_written < 1000 * work.stores as usize);
}

#[test]
fn many_consumers_with_many_keys_come_and_go() {
    let consumers = size(300, 10_000);
    let mut rig =
        Rig::new(SubscriptionConfig { ack_timeout: DAY, consumer_timeout: 100 * SECOND, ..of_type(KeyShared) });
    rig.append(20 * consumers, |offset| Entry::keyed(offset as u32));
    rig.catch_up();
    let workers: Vec<_> = (0..consumers).map(|number| http(&format!("worker-{number}"))).collect();
    measure(&mut rig, "joining", |rig| {
        for worker in &workers {
            (0..10).for_each(|_| _ = rig.receive(worker, 1));
            rig.wait(Duration::from_millis(1));
        }
    });
    let leases = rig.machine.progress().in_flight;
    assert!(leases > 7 * consumers, "{leases} in flight");
    measure(&mut rig, "falling silent", |rig| {
        rig.wait(100 * SECOND - Duration::from_millis(consumers + 1));
        workers.iter().for_each(|_| rig.wait(Duration::from_millis(1)));
    });
    assert!(rig.machine.consumers().iter().all(|consumer| !consumer.active));
    measure(&mut rig, "restart", |rig| {
        rig.restart();
        rig.catch_up();
    });
    assert_eq!(rig.machine.progress().in_flight, leases);
    let leaving = measure(&mut rig, "leaving", |rig| {
        for worker in &workers {
            rig.machine.leave(&worker.name, None);
            rig.store();
        }
    });
    assert!(leaving.bytes_written < 100 * leases as usize);
    assert!(rig.drain(&workers[0]).into_iter().eq(0..20 * consumers));
}

fn works_through_batches(kind: SubscriptionType) {
    let (count, worker) = (size(20_000, 5_000_000), http("worker"));
    let mut rig = Rig::new(of_type(kind));
    rig.append(count, |offset| Entry { value_bytes: 100, ..Entry::keyed(offset as u32 % 4000) });
    let work = measure(&mut rig, "draining", |rig| assert_eq!(rig.drain(&worker).len() as u64, count));
    assert!(work.records_read == count && work.bytes_written < count as usize && work.peak_memory < MIB);
}

#[test]
fn a_shared_queue_reads_each_record_once_and_writes_under_a_byte_for_it() {
    works_through_batches(Shared);
}

#[test]
fn a_key_shared_queue_reads_each_record_once_and_writes_under_a_byte_for_it() {
    works_through_batches(KeyShared);
}
