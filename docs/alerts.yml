# Prometheus alert rules for cq-shim; see monitoring.md. Give each cluster's shims a job of their own.
groups:
  - name: cq-shim
    rules:
      # Here and below, `max by` keeps it one alert, whichever shim leads.
      - alert: CqShimCqFailing
        expr: max by (job, cq) (cq_shim_cq_lag_seconds{health="failing"})
        for: 10m
        labels:
          severity: critical
        annotations:
          summary: CQ {{ $labels.cq }} has been failing for 10 minutes
          description: "`cq-shim history ID` shows the error in IoTDB's words."

      - alert: CqShimCqDamaged
        expr: max by (job) (cq_shim_cqs{health="damaged"}) > 0
        labels:
          severity: critical
        annotations:
          summary: "{{ $value }} stored CQ(s) are damaged, and don't run"
          description: "`cq-shim list` names them. Drop each one and create it again."

      - alert: CqShimCqAtRisk
        expr: max by (job) (cq_shim_cqs{health="at_risk"}) > 0
        for: 5m
        labels:
          severity: critical
        annotations:
          summary: The coming rows of {{ $value }} CQ(s) will be missing or wrong
          description: "`cq-shim list` shows the TTL or the statement to change."

      - alert: CqShimCqIncomplete
        expr: max by (job) (cq_shim_cqs{health="incomplete"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} CQ(s) have periods without a right row"
          description: "`cq-shim list` shows the gaps. Use `cq-shim backfill` or `cq-shim acknowledge`."

      - alert: CqShimCqUpstreamGone
        expr: max by (job) (cq_shim_upstream_gone_cqs) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} CQ(s) wait for a CQ that is gone"
          description: "`cq-shim list` names them, and says how to go on."

      - alert: CqShimCqBehind
        expr: max by (job, cq) (cq_shim_cq_lag_seconds{health=~"at_risk|incomplete|behind|waiting"}) > 900
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: CQ {{ $labels.cq }} is {{ $value | humanizeDuration }} behind
          description: "`cq-shim list` shows what it waits for."

      - alert: CqShimCqAhead
        expr: max by (job) (cq_shim_cqs{health="ahead"}) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The progress of {{ $value }} CQ(s) is ahead of the clock
          description: Check the host's clock. `cq-shim list` shows which windows will run again.

      - alert: CqShimCqOwnerless
        expr: max by (job) (cq_shim_ownerless_cqs) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} CQ(s) were paused because their user is gone"
          description: "`cq-shim list` names them."

      - alert: CqShimStray
        expr: max by (job) (cq_shim_strays) > 0
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $value }} stray CQ(s), which may be writing wrong rows"
          description: "`cq-shim doctor` names each one and its remedy."

      - alert: CqShimReplicaBehind
        expr: max by (job) (cq_shim_replica_behind) == 1
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: A replica is behind, so new rows may be short and none becomes final
          description: "`cq-shim doctor` names the DataNode."

      - alert: CqShimLoginError
        expr: max by (job) (cq_shim_login_error) == 1
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The shim can't log in to IoTDB, so no row is verified or revised
          description: "`cq-shim doctor` names the cause. Scheduled runs go on."

      - alert: CqShimChangeLogHalfFull
        expr: max by (job) (cq_shim_change_log_bytes / cq_shim_change_log_limit_bytes) > 0.5
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: The change log is {{ $value | humanizePercentage }} full
          description: "When it is full, no figure is corrected. Make room with `cq-shim trim-changes`."

      - alert: CqShimNoLeader
        # A shim that is down reports nothing, so the job is known by what it reported before.
        expr: >-
          group by (job) (last_over_time(cq_shim_leader[1d]))
          unless max by (job) (cq_shim_leader) == 1
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: No shim leads, so no CQ of the shims runs
          description: "`cq-shim doctor` names the cause. The windows wait, and none is lost."
