# Prometheus rules. They expect Esker's nodes to be scraped as the job `esker`.
groups:
  - name: esker
    rules:
      - alert: EskerDown
        expr: up{job="esker"} == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The node does not answer Prometheus, or refuses its token.
      - alert: EskerNotReady
        expr: esker_ready == 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: The node has no way to some topics. Its /readyz says why.
      - alert: EskerUnderReplicated
        expr: max(esker_under_replicated_segments) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Fewer bookies are up than the write quorum.
      - alert: EskerOffloadLagging
        expr: esker_offload_lag_seconds > 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Records are not reaching the bucket. Raise this bound if --segment-age is over 5m.
      - alert: EskerJournalFilling
        expr: esker_journal_disk_bytes / esker_journal_capacity_bytes > 0.8
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: Appends are refused once the journal is full.
      - alert: EskerSlowSync
        expr: histogram_quantile(0.99, sum by (instance, le) (rate(esker_journal_commit_seconds_bucket[5m]))) > 0.1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: The journal's disk is slow, and so is every append.
      - alert: EskerServerErrors
        expr: sum by (instance) (rate(esker_http_requests_total{status="500"}[5m])) > 0
        for: 1m
        labels:
          severity: critical
        annotations:
          summary: Stored data is damaged, or the server has a fault. Its log has the cause.
      - alert: EskerBacklogAging
        expr: esker_subscription_oldest_age_seconds > 3600 and esker_subscription_delayed == 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A record has waited for an hour without being acknowledged.
      - alert: EskerLinkFailing
        expr: max by (link) (esker_link_failing) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Records are not reaching another cluster. `esker cluster links` says why.
      - alert: EskerLinkLagging
        expr: max by (link) (esker_link_lag_seconds) > 600
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: Losing this region would lose more than ten minutes of records.
