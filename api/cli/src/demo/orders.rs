//! Made-up order events, the same on every run.

use std::io::Write;

use anyhow::Result;
use esker_types::{Batch, BatchBuilder, Record, Timestamp};
use rand::rngs::SmallRng;
use rand::{RngExt, SeedableRng};

pub const COUNT: u64 = 50_000;
pub const QUERY: &str = "select country, count(*) as orders, round(sum(total)) as revenue\n\
                         from orders where status = 'paid' group by country order by revenue desc limit 5";

const BATCH_RECORDS: u64 = 5_000;
const START: Timestamp = Timestamp(1_767_225_600_000_000);
const COUNTRIES: [&str; 12] = ["US", "US", "US", "US", "DE", "DE", "DE", "JP", "JP", "BR", "IN", "KE"];
const STATUSES: [&str; 6] = ["paid", "paid", "paid", "paid", "pending", "refunded"];
/// With the price in cents.
const PRODUCTS: [(&str, u64); 6] =
    [("tent", 18_900), ("stove", 5_450), ("boots", 12_995), ("compass", 2_400), ("map", 1_250), ("flask", 1_899)];

pub struct Orders {
    random: SmallRng,
    made: u64,
    time: Timestamp,
}

impl Orders {
    pub fn new() -> Self {
        Self { random: SmallRng::seed_from_u64(1), made: 0, time: START }
    }

    pub fn next(&mut self, max_records: u64) -> Result<Option<Batch>> {
        let (mut batch, mut value) = (BatchBuilder::default(), Vec::new());
        for _ in 0..max_records.min(BATCH_RECORDS).min(COUNT - self.made) {
            self.made += 1;
            self.time.0 += self.random.random_range(1..30) * 1_000_000;
            let customer = self.random.random_range(0..4_000);
            let (key, country) = (format!("c{customer:04}"), COUNTRIES[customer % COUNTRIES.len()]);
            let status = STATUSES[self.random.random_range(0..STATUSES.len())];
            let (product, price) = PRODUCTS[self.random.random_range(0..PRODUCTS.len())];
            let quantity = self.random.random_range(1..4);
            let (order, whole, cents) = (self.made, price * quantity / 100, price * quantity % 100);
            value.clear();
            write!(value, r#"{{"order_id":{order},"customer":"{key}","country":"{country}","product":"{product}","#)?;
            write!(value, r#""quantity":{quantity},"total":{whole}.{cents:02},"status":"{status}"}}"#)?;
            batch.push(&Record {
                key: Some(key.as_bytes()),
                event_time: Some(self.time),
                ..Record::of_value(&value)
            })?;
        }
        Ok((!batch.is_empty()).then(|| batch.finish()))
    }
}
