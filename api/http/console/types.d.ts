// The parts of the server's answers that the console uses.

type Child = Node | string | null | undefined | false;

interface Topic {
  name: string;
  config: Record<string, unknown>;
  inherited?: Record<string, unknown>;
  start_offset: number;
  offloaded_offset: number;
  end_offset: number;
  hot_bytes: number;
  cold_bytes: number;
  location: string | null;
  partitions?: Topic[];
}

interface Subscription {
  name: string;
  topic?: string;
  namespace?: string;
  type: string;
  config: { max_deliveries?: number | null; dead_letter_topic?: string | null };
  backlog: number;
  in_flight: number;
  delayed: number;
  acked: number;
  redeliveries: number;
  dead_lettered: number;
  oldest_age_seconds: number | null;
  consumers: { name: string; in_flight: number; active: boolean }[];
  topics: { topic: string; next_offset: number; backlog: number }[];
}

interface SubscriptionList {
  subscriptions: string[];
  namespace_subscriptions?: string[];
  next: string | null;
}

interface StoredRecord {
  offset: number;
  partition?: number;
  publish_time: string;
  event_time?: string;
  deliver_at?: string;
  key?: string;
  key_base64?: string;
  key_version?: number;
  origin?: { cluster: string; offset: number };
  headers?: Record<string, string>;
  header_list?: { name: string; value?: string; value_base64?: string }[];
  value_base64?: string;
}

interface Cluster {
  id: string;
  stale: boolean;
  under_replicated_segments: number;
  offload_lag_seconds: number;
  nodes: { id: string; address: string | null; zone: string; roles: string[]; version: string; state: string; shards: number; hot_segments: number }[];
  shards: { id: string; owner: string | null; serving: boolean; hot_bytes: number; load_bytes_per_second: number; offload_lag_seconds: number; offload_failure: string | null }[];
}

interface ClusterLink {
  name: string;
  state: string;
  error: string | null;
  namespaces: string[];
  lag_records: number;
  lag_seconds: number;
}

interface Job {
  name: string;
  type: string;
  state: string;
  error: string | null;
  inputs: string[];
  output: string | null;
  settings: { dead_letter_topic?: string };
  backlog: number;
  read: number;
  written: number;
  dead_lettered: number;
  last_dead_letter: string | null;
  instances: { state: string; worker: string | null; backlog: number; read: number }[];
}

interface StateEntry {
  key?: string;
  key_base64?: string;
  value_text?: string;
  value_base64?: string;
  counter?: number;
}

interface Traffic {
  step_seconds: number;
  silent_nodes: number;
  steps: { start: string; bytes_in: number; bytes_out: number; records_in: number; records_out: number; append_p50_seconds: number | null; append_p99_seconds: number | null }[];
}

interface Column<Row> {
  title: string;
  cell: (row: Row) => Child;
  kind?: "number" | "wide" | "mono";
}

interface JSON {
  rawJSON?: (text: string) => unknown;
}
