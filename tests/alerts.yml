# Run with `promtool test rules tests/alerts.yml`. A series has one sample a minute.
rule_files: [../docs/alerts.yml]
tests:
  - name: a lasting failure alerts, also over a change of leader, and a short one doesn't
    interval: 1m
    input_series:
      - series: cq_shim_cq_lag_seconds{job="plant", instance="a", cq="water", health="failing"}
        values: 1000+60x5 stale
      - series: cq_shim_cq_lag_seconds{job="plant", instance="b", cq="water", health="failing"}
        values: _x6 1360+60x10
      - series: cq_shim_cq_lag_seconds{job="plant", instance="a", cq="blip", health="failing"}
        values: 0+60x4 stale
    alert_rule_test:
      - { eval_time: 9m, alertname: CqShimCqFailing }
      - eval_time: 11m
        alertname: CqShimCqFailing
        exp_alerts:
          - exp_labels: { job: plant, cq: water, severity: critical }
            exp_annotations:
              summary: CQ water has been failing for 10 minutes
              description: "`cq-shim history ID` shows the error in IoTDB's words."
      - { eval_time: 11m, alertname: CqShimCqBehind }

  - name: a late CQ alerts unless it is paused
    interval: 1m
    input_series:
      - series: cq_shim_cq_lag_seconds{job="plant", cq="quarter", health="waiting"}
        values: 0+60x30
      - series: cq_shim_cq_lag_seconds{job="plant", cq="slow", health="behind"}
        values: 1000x23 stale
      - series: cq_shim_cq_lag_seconds{job="plant", cq="gas", health="paused"}
        values: 9000+60x30
    alert_rule_test:
      - eval_time: 20m
        alertname: CqShimCqBehind
        exp_alerts:
          - exp_labels: { job: plant, cq: slow, severity: warning }
            exp_annotations:
              summary: CQ slow is 16m 40s behind
              description: "`cq-shim list` shows what it waits for."
      - eval_time: 25m
        alertname: CqShimCqBehind
        exp_alerts:
          - exp_labels: { job: plant, cq: quarter, severity: warning }
            exp_annotations:
              summary: CQ quarter is 25m 0s behind
              description: "`cq-shim list` shows what it waits for."

  - name: strays, a dropped user and progress ahead of the clock alert until they are fixed
    interval: 1m
    input_series:
      - series: cq_shim_strays{job="plant"}
        values: 2x7 0x5
      - series: cq_shim_ownerless_cqs{job="plant"}
        values: 3x7 0x5
      - series: cq_shim_cqs{job="plant", health="ahead"}
        values: 1x7 0x5
      - series: cq_shim_cqs{job="plant", health="ok"}
        values: 9x13
    alert_rule_test:
      - { eval_time: 4m, alertname: CqShimStray }
      - eval_time: 6m
        alertname: CqShimStray
        exp_alerts:
          - exp_labels: { job: plant, severity: warning }
            exp_annotations:
              summary: 2 stray CQ(s), which may be writing wrong rows
              description: "`cq-shim doctor` names each one and its remedy."
      - eval_time: 6m
        alertname: CqShimCqAhead
        exp_alerts:
          - exp_labels: { job: plant, severity: warning }
            exp_annotations:
              summary: The progress of 1 CQ(s) is ahead of the clock
              description: Check the host's clock. `cq-shim list` shows which windows will run again.
      - eval_time: 6m
        alertname: CqShimCqOwnerless
        exp_alerts:
          - exp_labels: { job: plant, severity: warning }
            exp_annotations:
              summary: 3 CQ(s) were paused because their user is gone
              description: "`cq-shim list` names them."
      - { eval_time: 9m, alertname: CqShimCqOwnerless }
      - { eval_time: 9m, alertname: CqShimStray }
      - { eval_time: 9m, alertname: CqShimCqAhead }

  - name: damage alerts at once, and a risk, a gap and a missing CQ alert if they last
    interval: 1m
    input_series:
      - series: cq_shim_cqs{job="plant", health="damaged"}
        values: 1x7 0x5
      - series: cq_shim_cqs{job="plant", health="at_risk"}
        values: 2x7 0x5
      - series: cq_shim_cqs{job="plant", health="incomplete"}
        values: 3x7 0x5
      - series: cq_shim_upstream_gone_cqs{job="plant"}
        values: 4x7 0x5
    alert_rule_test:
      - eval_time: 1m
        alertname: CqShimCqDamaged
        exp_alerts:
          - exp_labels: { job: plant, severity: critical }
            exp_annotations:
              summary: 1 stored CQ(s) are damaged, and don't run
              description: "`cq-shim list` names them. Drop each one and create it again."
      - { eval_time: 4m, alertname: CqShimCqAtRisk }
      - { eval_time: 4m, alertname: CqShimCqIncomplete }
      - { eval_time: 4m, alertname: CqShimCqUpstreamGone }
      - eval_time: 6m
        alertname: CqShimCqAtRisk
        exp_alerts:
          - exp_labels: { job: plant, severity: critical }
            exp_annotations:
              summary: The coming rows of 2 CQ(s) will be missing or wrong
              description: "`cq-shim list` shows the TTL or the statement to change."
      - eval_time: 6m
        alertname: CqShimCqIncomplete
        exp_alerts:
          - exp_labels: { job: plant, severity: warning }
            exp_annotations:
              summary: 3 CQ(s) have periods without a right row
              description: "`cq-shim list` shows the gaps. Use `cq-shim backfill` or `cq-shim acknowledge`."
      - eval_time: 6m
        alertname: CqShimCqUpstreamGone
        exp_alerts:
          - exp_labels: { job: plant, severity: warning }
            exp_annotations:
              summary: 4 CQ(s) wait for a CQ that is gone
              description: "`cq-shim list` names them, and says how to go on."
      - { eval_time: 9m, alertname: CqShimCqDamaged }
      - { eval_time: 9m, alertname: CqShimCqAtRisk }
      - { eval_time: 9m, alertname: CqShimCqIncomplete }
      - { eval_time: 9m, alertname: CqShimCqUpstreamGone }

  - name: a gap doesn't hide that a CQ is late
    interval: 1m
    input_series:
      - series: cq_shim_cq_lag_seconds{job="plant", cq="late", health="incomplete"}
        values: 1000x10
      - series: cq_shim_cq_lag_seconds{job="plant", cq="punctual", health="incomplete"}
        values: 0x10
    alert_rule_test:
      - eval_time: 6m
        alertname: CqShimCqBehind
        exp_alerts:
          - exp_labels: { job: plant, cq: late, severity: warning }
            exp_annotations:
              summary: CQ late is 16m 40s behind
              description: "`cq-shim list` shows what it waits for."

  - name: a change log alerts from half of its limit until it is trimmed
    interval: 1m
    input_series:
      - series: cq_shim_change_log_bytes{job="plant", instance="a"}
        values: 500x6 600x6 100x5
      - series: cq_shim_change_log_limit_bytes{job="plant", instance="a"}
        values: 1000x20
    alert_rule_test:
      - { eval_time: 6m, alertname: CqShimChangeLogHalfFull }
      - eval_time: 13m
        alertname: CqShimChangeLogHalfFull
        exp_alerts:
          - exp_labels: { job: plant, severity: warning }
            exp_annotations:
              summary: The change log is 60% full
              description: "When it is full, no figure is corrected. Make room with `cq-shim trim-changes`."
      - { eval_time: 15m, alertname: CqShimChangeLogHalfFull }

  - name: a replica that catches up is quiet, and one that stays behind is not
    interval: 1m
    input_series:
      - series: cq_shim_replica_behind{job="plant", instance="a"}
        values: 1x5 0x2 1x15
    alert_rule_test:
      - { eval_time: 15m, alertname: CqShimReplicaBehind }
      - eval_time: 21m
        alertname: CqShimReplicaBehind
        exp_alerts:
          - exp_labels: { job: plant, severity: warning }
            exp_annotations:
              summary: A replica is behind, so new rows may be short and none becomes final
              description: "`cq-shim doctor` names the DataNode."

  - name: a login that fails for a moment is quiet, and one that stays refused is not
    interval: 1m
    input_series:
      - series: cq_shim_login_error{job="plant", instance="a"}
        values: 1x2 0x2 1x8 0x3
    alert_rule_test:
      - { eval_time: 8m, alertname: CqShimLoginError }
      - eval_time: 13m
        alertname: CqShimLoginError
        exp_alerts:
          - exp_labels: { job: plant, severity: warning }
            exp_annotations:
              summary: The shim can't log in to IoTDB, so no row is verified or revised
              description: "`cq-shim doctor` names the cause. Scheduled runs go on."
      - { eval_time: 16m, alertname: CqShimLoginError }

  - name: a failover is quiet, but a lost owner and a lost only shim are not
    interval: 1m
    input_series:
      - series: cq_shim_leader{job="failover", instance="a"}
        values: 1x4 stale
      - series: cq_shim_leader{job="failover", instance="b"}
        values: 0x5 1x20
      - series: cq_shim_leader{job="owner", instance="a"}
        values: 1x4 stale
      - series: cq_shim_leader{job="owner", instance="b"}
        values: 0x25
      - series: cq_shim_leader{job="solo", instance="a"}
        values: 1x4 stale
    alert_rule_test:
      - { eval_time: 6m, alertname: CqShimNoLeader }
      - eval_time: 20m
        alertname: CqShimNoLeader
        exp_alerts:
          - exp_labels: { job: owner, severity: critical }
            exp_annotations: &no_leader
              summary: No shim leads, so no CQ of the shims runs
              description: "`cq-shim doctor` names the cause. The windows wait, and none is lost."
          - exp_labels: { job: solo, severity: critical }
            exp_annotations: *no_leader
