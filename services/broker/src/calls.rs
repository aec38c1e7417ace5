//! Everything that is asked of a shard, as values, so that the router can take each to the shard's owner.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use bytes::Bytes;
use esker_cold::iceberg::LoadedTable;
use esker_cold::keys::KeyQuery;
use esker_rpc::Service;
use esker_subscription::Visitor;
use esker_types::link::LinkLag;
use esker_types::schema::{SchemaDefinition, SchemaSummary};
use esker_types::subscription::{ConsumerName, Scope, Skip, Stamp, SubscriptionChange, SubscriptionRef};
use esker_types::tenancy::Group;
use esker_types::transaction::{TransactionId, TransactionInfo};
use esker_types::usage::Usage;
use esker_types::writer::{Attachment, Writer};
use esker_types::{
    Batch, ConfigChange, IdempotencyKey, Namespace, Offset, Position, ProducerName, Result, ShardId, Slot, Timestamp,
    TopicConfig, TopicFiles, TopicId, TopicInfo, TopicName, TopicPage,
};
use futures::TryFutureExt;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::links::Stretch;
use crate::quotas::Holdings;
use crate::router::Router;
use crate::shard::{
    Admission, Beginning, Claim, ColdSnapshot, Concluded, Enlistment, Fetched, HomeChange, HomeStep, Joining,
    KeyFetched, PartStored, Recognition, Registered, Registration, Report, Resolved, Route, Settlement, Shard, Take,
    Taken, Verdict,
};
use crate::state::note_rows::NoteRow;
use crate::state::partition_rows::{Membership, Revision};
use crate::state::rows::{TopicHead, TopicRef};
use crate::state::subscription_rows::{Definition, Member};
use crate::state::transaction_rows::Participant;

pub(crate) trait ShardCall: Serialize + DeserializeOwned + Send + Sync + 'static {
    /// Its method on the wire; see `esker_rpc::Method` before changing a call or its reply.
    const ID: u16;
    /// Whether it may be made again when its answer was lost.
    const REPEATABLE: bool;

    type Reply: Serialize + DeserializeOwned + Send + 'static;

    fn run(&self, shard: &Shard) -> impl Future<Output = Result<Self::Reply>> + Send;
}

const REPEATABLE: bool = true;
const ONCE: bool = false;

macro_rules! shard_calls {
    ($($id:literal $repeatable:ident $name:ident { $($field:ident: $type:ty),* } -> $reply:ty = |$shard:ident| $body:expr;)*) => {
        $(
            #[derive(Serialize, Deserialize)]
            pub(crate) struct $name {
                $(pub $field: $type),*
            }

            impl ShardCall for $name {
                const ID: u16 = $id;
                const REPEATABLE: bool = $repeatable;

                type Reply = $reply;

                async fn run(&self, $shard: &Shard) -> Result<$reply> {
                    let Self { $($field),* } = self;
                    $body.await
                }
            }
        )*

        pub(crate) fn serve_all(router: &Router, service: &mut Service) {
            $(router.serve::<$name>(service);)*
        }
    };
}

shard_calls! {
    20 REPEATABLE Configure { name: TopicName, change: ConfigChange } -> TopicInfo
        = |shard| shard.configure(name, change);
    21 REPEATABLE Describe { name: TopicName } -> TopicInfo = |shard| shard.describe(name);
    22 ONCE Delete { name: TopicName } -> () = |shard| shard.delete(name, None);
    // Also gives the slot after the shard's last, where a listing of all shards goes on.
    23 REPEATABLE List { namespace: Namespace, after: Option<TopicName>, limit: usize } -> (TopicPage, Slot)
        = |shard| shard.list(namespace, after.as_ref(), *limit).map_ok(|page| (page, shard.slots.end));
    24 REPEATABLE NextSequence { name: TopicName, producer: ProducerName } -> u64
        = |shard| shard.next_sequence(name, producer);
    25 REPEATABLE Offload { name: TopicName } -> TopicInfo = |shard| shard.offload(name);
    26 REPEATABLE Files { name: TopicName } -> TopicFiles = |shard| shard.files(name);
    27 REPEATABLE Resolve { name: TopicName, topic: Option<TopicRef>, position: Position } -> Resolved
        = |shard| shard.resolve(name, *topic, position);
    28 REPEATABLE Fetch { name: TopicName, topic: TopicRef, offsets: Range<Offset>, max_bytes: u64, of_snapshot: bool }
        -> Fetched = |shard| shard.fetch(name, *topic, offsets.clone(), *max_bytes, *of_snapshot);
    29 REPEATABLE WaitPast { name: TopicName, topic: TopicRef, offset: Offset, patience: Duration } -> Offset
        = |shard| shard.wait_past(name, *topic, *offset, *patience);
    30 REPEATABLE Snapshot { name: TopicName } -> ColdSnapshot = |shard| shard.snapshot(name);
    31 REPEATABLE OffloadAll {} -> () = |shard| shard.offload_all();
    32 ONCE Split {} -> ShardId = |shard| shard.split();

    // Keys.
    90 REPEATABLE FetchKey { name: TopicName, topic: TopicRef, query: KeyQuery } -> KeyFetched
        = |shard| shard.fetch_key(name, *topic, query);
    // A repeat would also take the records that the key has got since.
    91 ONCE Erase { name: TopicName, key: Bytes } -> Timestamp = |shard| shard.erase(name, key);

    119 ONCE Create { name: TopicName, config: TopicConfig } -> bool = |shard| shard.create(name, config);

    // Writers.
    120 REPEATABLE Attach { name: TopicName, writer: Writer } -> Attachment = |shard| shard.attach(name, writer);
    121 REPEATABLE HearWriter { name: TopicName, writer: Writer, epoch: u64 } -> bool
        = |shard| shard.hear_writer(name, writer, *epoch);
    122 REPEATABLE Detach { name: TopicName, writer: Writer } -> () = |shard| shard.detach(name, writer);
    123 REPEATABLE ListWriters { name: TopicName } -> Vec<ProducerName> = |shard| shard.writers(name);

    // Readers between two connections.
    125 REPEATABLE Park { name: TopicName, reader: u128, offset: Offset } -> () = |shard| shard.park(name, *reader, *offset);
    126 REPEATABLE Unpark { name: TopicName, reader: u128 } -> Option<Offset> = |shard| shard.unpark(name, *reader);

    // Transactions. One that is begun twice times out.
    140 REPEATABLE Begin { slot: Slot, beginning: Beginning } -> TransactionInfo = |shard| shard.begin(*slot, beginning);
    141 REPEATABLE Join { id: TransactionId, caller: Option<String>, joining: Joining } -> (Enlistment, Option<u32>)
        = |shard| shard.join(*id, caller.as_deref(), joining);
    142 REPEATABLE Conclude {
        id: TransactionId, caller: Option<String>, verdict: Option<Verdict>, next: Option<Beginning>
    } -> Concluded
        = |shard| shard.conclude(*id, caller.as_deref(), *verdict, next.as_ref());
    143 REPEATABLE EndPart { id: TransactionId, participant: Participant, commits: bool } -> Option<Range<Offset>>
        = |shard| shard.end_part(*id, participant, *commits);
    144 REPEATABLE ClaimRecords { name: TopicName, member: Member, enlistment: Enlistment, claim: Claim } -> ()
        = |shard| shard.claim(name, member, *enlistment, claim);
    145 ONCE CommitWithAppend {
        id: TransactionId, caller: Option<String>, name: TopicName, records: Batch, next: Option<Beginning>
    } -> Option<Concluded>
        = |shard| shard.commit_with_append(*id, caller.as_deref(), name, records, next.as_ref());

    // Stores.
    170 REPEATABLE SeizeStore { name: TopicName, holder: u64 } -> Option<TransactionId>
        = |shard| shard.seize_store(name, *holder);
    171 REPEATABLE StageInStore { name: TopicName, holder: u64, enlistment: Enlistment, changes: Batch } -> ()
        = |shard| shard.stage_in_store(name, *holder, *enlistment, changes);
    172 REPEATABLE ScanStore { name: TopicName, prefix: Vec<u8>, after: Option<Vec<u8>>, limit: usize }
        -> Vec<(Bytes, Bytes)> = |shard| shard.scan_store(name, prefix, after.as_deref(), *limit);
    173 REPEATABLE ClearStore { name: TopicName } -> () = |shard| shard.clear_store(name);

    // Notes.
    160 REPEATABLE ReadNote { path: String, known: u64, wait: Duration } -> Option<Option<NoteRow>>
        = |shard| shard.read_note(path, *known, *wait);
    161 REPEATABLE WriteNote { path: String, expected: Option<u64>, new: Option<NoteRow> } -> bool
        = |shard| shard.write_note(path, *expected, new.as_ref());
    162 REPEATABLE ListNotes { prefix: String, after: Option<String> } -> (Vec<(String, Bytes)>, Slot)
        = |shard| shard.list_notes(prefix, after.as_deref());
    163 REPEATABLE ClearNotes { prefix: String } -> ((), Slot) = |shard| shard.clear_notes(prefix);

    // Links.
    150 REPEATABLE TakeStretch { name: TopicName, origin: String, stretch: Stretch, records: Batch } -> Offset
        = |shard| shard.take_stretch(name, origin, stretch, records);
    151 REPEATABLE PassOver { name: TopicName, member: Member, id: u64, runs: Vec<Range<Offset>> } -> ()
        = |shard| shard.pass_over(name, member, *id, runs);
    152 REPEATABLE ChangeHome { name: TopicName, change: HomeChange } -> String = |shard| shard.change_home(name, change);
    153 REPEATABLE LinkLags { serial: u64 } -> (BTreeMap<String, LinkLag>, Slot) = |shard| shard.link_lags(*serial);

    // Tenants.
    130 REPEATABLE ListOccupied { serial: u64 } -> (Vec<Namespace>, Slot)
        = |shard| shard.occupied_namespaces(*serial).map_ok(|namespaces| (namespaces, shard.slots.end));
    131 REPEATABLE Census { group: Group } -> (Holdings, Slot)
        = |shard| shard.census(group).map_ok(|holdings| (holdings, shard.slots.end));
    132 ONCE AddTraffic { traffic: Vec<(Namespace, Usage)> } -> () = |shard| shard.add_traffic(traffic);
    133 REPEATABLE ReadTraffic { tenant: String } -> Holdings = |shard| shard.traffic(tenant);

    // The Iceberg catalog.
    110 REPEATABLE LoadTable { name: TopicName } -> LoadedTable = |shard| shard.load_table(name);
    111 REPEATABLE ListNamespaces {} -> (Vec<Namespace>, Slot)
        = |shard| shard.namespaces().map_ok(|namespaces| (namespaces, shard.slots.end));

    // Partitioned topics.
    50 REPEATABLE LookUp { name: TopicName } -> Option<TopicHead> = |shard| shard.look_up(name);
    51 REPEATABLE ConfigureParent { name: TopicName, change: ConfigChange } -> TopicHead
        = |shard| shard.configure_parent(name, change);
    52 REPEATABLE Adopt { name: TopicName, membership: Membership, config: TopicConfig } -> ()
        = |shard| shard.adopt(name, *membership, config);
    53 REPEATABLE SettleParent { name: TopicName, id: TopicId, revision: Revision, partitions: u32 } -> ()
        = |shard| shard.settle_parent(name, *id, *revision, *partitions).map_ok(drop);
    54 REPEATABLE DoomParent { name: TopicName, id: TopicId } -> TopicHead = |shard| shard.doom_parent(name, *id);
    55 REPEATABLE DeleteMember { name: TopicName, parent: TopicId } -> () = |shard| shard.delete(name, Some(*parent));
    56 REPEATABLE Admit { name: TopicName, admission: Admission } -> Option<Route>
        = |shard| shard.admit_to_parent(name, admission);
    57 ONCE AppendPart { name: TopicName, parent: TopicId, batch: Batch, recognition: Recognition } -> PartStored
        = |shard| shard.append_part(name, *parent, batch, recognition);
    58 REPEATABLE Complete { name: TopicName, id: TopicId, producer: ProducerName, end: u64 } -> ()
        = |shard| shard.complete(name, *id, producer, *end);
    80 REPEATABLE Withdraw { name: TopicName, id: TopicId, key: IdempotencyKey, fingerprint: u64 } -> ()
        = |shard| shard.withdraw(name, *id, key, *fingerprint);

    // Schemas.
    100 REPEATABLE ReadRegistry { name: TopicName } -> Option<Registered> = |shard| shard.registry(name);
    101 REPEATABLE ReadSchema { topic: TopicRef, version: u32 } -> Option<SchemaDefinition>
        = |shard| shard.schema(*topic, *version);
    102 REPEATABLE RegisterSchema { name: TopicName, new: Registration } -> Option<SchemaSummary>
        = |shard| shard.register_schema(name, new);
    103 ONCE DeleteSchemas { name: TopicName } -> () = |shard| shard.delete_schemas(name);

    // Subscriptions.
    60 REPEATABLE Subscribe { name: TopicName, member: Member, change: SubscriptionChange } -> ()
        = |shard| shard.keeping_start(name, shard.subscribe(name, member, change));
    61 REPEATABLE Enrol { name: TopicName, home: Definition, from: Position } -> ()
        = |shard| shard.keeping_start(name, shard.enrol(name, home, from));
    62 ONCE Unsubscribe { name: TopicName, member: Member, home: Option<u64> } -> ()
        = |shard| shard.unsubscribe(name, member, *home);
    63 REPEATABLE AtHome { of: SubscriptionRef, step: HomeStep } -> [Option<Definition>; 2]
        = |shard| shard.at_home(of, step);
    64 REPEATABLE ListSubscriptions { scope: Scope, after: String, limit: usize } -> (Vec<Member>, Slot)
        = |shard| shard.subscriptions_of(scope, after, *limit).map_ok(|members| (members, shard.slots.end));
    65 REPEATABLE DescribeSubscription { name: TopicName, member: Member } -> Report
        = |shard| shard.report(name, member);
    66 REPEATABLE TakeRecords { name: TopicName, member: Member, take: Take } -> Taken
        = |shard| shard.take(name, member, take);
    67 REPEATABLE GiveBack { name: TopicName, member: Member, ticket: u64 } -> ()
        = |shard| shard.give_back(name, member, *ticket);
    68 REPEATABLE Settle {
        name: TopicName, member: Member, issuer: (u32, u64), stamps: Vec<Stamp>, settlement: Settlement
    } -> Vec<Stamp> = |shard| shard.settle(name, member, *issuer, stamps, settlement);
    69 REPEATABLE AckOffsets { name: TopicName, member: Member, offsets: Vec<Offset> } -> ()
        = |shard| shard.ack_offsets(name, member, offsets);
    70 REPEATABLE AckThrough { name: TopicName, member: Member, last: Offset } -> ()
        = |shard| shard.ack_through(name, member, *last);
    71 REPEATABLE Leave { name: TopicName, member: Member, consumer: ConsumerName, session: Option<u64> } -> ()
        = |shard| shard.leave(name, member, consumer, *session);
    72 REPEATABLE Seek { name: TopicName, member: Member, to: Position } -> ()
        = |shard| shard.keeping_start(name, shard.seek(name, member, to));
    73 ONCE SkipRecords { name: TopicName, member: Member, skip: Skip } -> u64 = |shard| shard.skip(name, member, skip);
    74 REPEATABLE Revive { name: TopicName, member: Member, log: String, offsets: Vec<Offset> } -> Vec<Offset>
        = |shard| shard.keeping_start(name, shard.revive_young(name, member, log, offsets));
    76 REPEATABLE Release { name: TopicName, member: Member, visitor: Visitor } -> ()
        = |shard| shard.release(name, member, visitor);
    75 REPEATABLE Retire { name: TopicName, member: Member, consumer: ConsumerName } -> ()
        = |shard| shard.retire(name, member, consumer);
}
