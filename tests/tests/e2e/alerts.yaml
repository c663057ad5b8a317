# For `promtool test rules`. Each series has one sample a minute.
rule_files: [../../../charts/refit/files/alerts.yaml]
tests:
  - name: a standby alone is no leader
    interval: 1m
    input_series:
      - {series: 'refit_leader{pod="a"}', values: 1x10 _x30}
      - {series: 'refit_leader{pod="b"}', values: 0x40}
    alert_rule_test:
      - {alertname: RefitNoLeader, eval_time: 10m}
      - alertname: RefitNoLeader
        eval_time: 25m
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations:
              summary: No operator leads, so nothing is rolled out or rolled back.

  - name: only the release whose breaker opened is named
    interval: 1m
    input_series:
      - {series: 'refit_breaker_open{release="a"}', values: 0x4 1x10}
      - {series: 'refit_breaker_open{release="b"}', values: 0x15}
    alert_rule_test:
      - {alertname: RefitBreakerOpen, eval_time: 4m}
      - alertname: RefitBreakerOpen
        eval_time: 7m
        exp_alerts:
          - exp_labels: {severity: warning, release: a}
            exp_annotations:
              summary: The rollout of a was stopped by its breaker.

  - name: a halt pages and a rollback does not
    interval: 1m
    input_series:
      - {series: 'refit_release_phase{release="a", phase="Halted"}', values: 1x10}
      - {series: 'refit_release_phase{release="b", phase="RolledBack"}', values: 1x10}
    alert_rule_test:
      - {alertname: RefitReleaseHalted, eval_time: 4m}
      - alertname: RefitReleaseHalted
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, release: a}
            exp_annotations:
              summary: a failed, and some nodes may still have the bad revision.

  - name: a degraded release needs attention and a paused one does not
    interval: 1m
    input_series:
      - {series: 'refit_release_phase{release="a", phase="Degraded"}', values: 1x20}
      - {series: 'refit_release_phase{release="b", phase="Paused"}', values: 1x20}
    alert_rule_test:
      - {alertname: RefitReleaseNeedsAttention, eval_time: 14m}
      - alertname: RefitReleaseNeedsAttention
        eval_time: 16m
        exp_alerts:
          - exp_labels: {severity: warning, release: a, phase: Degraded}
            exp_annotations:
              summary: a is Degraded.

  - name: a slow rollout is not stuck
    interval: 1m
    input_series:
      - {series: 'refit_release_phase{release="a", phase="Progressing"}', values: 1x400}
      - {series: 'refit_release_nodes{release="a", state="updated"}', values: 3x400}
      - {series: 'refit_release_phase{release="b", phase="Progressing"}', values: 1x400}
      - {series: 'refit_release_nodes{release="b", state="updated"}', values: 3x200 4x200}
    alert_rule_test:
      - {alertname: RefitRolloutStuck, eval_time: 5h}
      - alertname: RefitRolloutStuck
        eval_time: 6h10m
        exp_alerts:
          - exp_labels: {severity: warning, release: a}
            exp_annotations:
              summary: a has moved no node for six hours.

  - name: unhealthy nodes are counted by plugin
    interval: 1m
    input_series:
      - {series: 'refit_plugin_healthy{plugin="a", node="1"}', values: 0x15}
      - {series: 'refit_plugin_healthy{plugin="a", node="2"}', values: 0x15}
      - {series: 'refit_plugin_healthy{plugin="a", node="3"}', values: 1x15}
      - {series: 'refit_plugin_healthy{plugin="b", node="1"}', values: 0x5 1x10}
    alert_rule_test:
      - {alertname: RefitPluginUnhealthy, eval_time: 9m}
      - alertname: RefitPluginUnhealthy
        eval_time: 11m
        exp_alerts:
          - exp_labels: {severity: warning, plugin: a}
            exp_annotations:
              summary: a is unhealthy on 2 of its nodes.

  - name: a tenth may be offline, and nodes that left do not count
    interval: 1m
    input_series:
      - {series: 'refit_nodes{liveness="Online"}', values: 9x20 8x20}
      - {series: 'refit_nodes{liveness="Offline"}', values: 1x20 2x20}
      - {series: 'refit_nodes{liveness="Left"}', values: 50x41}
    alert_rule_test:
      - {alertname: RefitNodesOffline, eval_time: 20m}
      - alertname: RefitNodesOffline
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 20% of the nodes are offline.

  - name: one security event fires at once, and passes
    interval: 1m
    input_series:
      - {series: 'refit_security_events_total{reason="BadSignature"}', values: 0x4 1x30}
      - {series: 'refit_security_events_total{reason="BadNonce"}', values: 0x35}
    alert_rule_test:
      - {alertname: RefitSecurityEvent, eval_time: 30m}
      - alertname: RefitSecurityEvent
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, reason: BadSignature}
            exp_annotations:
              summary: A task, receipt or artifact was refused with BadSignature.

  - name: a backlog matters once the webhook fails
    interval: 1m
    input_series:
      - {series: 'refit_audit_backlog', values: 7x50}
      - {series: 'refit_audit_webhook_failures_total', values: 0x20 1+1x30}
    alert_rule_test:
      - {alertname: RefitAuditBacklog, eval_time: 20m}
      - alertname: RefitAuditBacklog
        eval_time: 40m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: The audit webhook has yet to take 7 records.

  - name: one failed inventory sync is not an outage
    interval: 1m
    input_series:
      - {series: 'refit_inventory_syncs_total{result="Failed"}', values: 0 1x70 2+1x80}
      - {series: 'refit_inventory_syncs_total{result="Diff"}', values: 0+1x150}
    alert_rule_test:
      - {alertname: RefitInventoryFailing, eval_time: 65m}
      - alertname: RefitInventoryFailing
        eval_time: 140m
        exp_alerts:
          - exp_labels: {severity: info}
            exp_annotations:
              summary: Inventory syncs have kept failing for an hour.

  - name: conflicts and refused evictions are normal and throttling is not
    interval: 1m
    input_series:
      - {series: 'refit_api_requests_total{method="PATCH", code="409"}', values: 0+30x60}
      - {series: 'refit_api_requests_total{method="POST", code="429"}', values: 0+30x60}
      - {series: 'refit_api_requests_total{method="PATCH", code="429"}', values: 0x20 60+60x40}
    alert_rule_test:
      - {alertname: RefitAPIErrors, eval_time: 20m}
      - alertname: RefitAPIErrors
        eval_time: 50m
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations:
              summary: 50% of Refit's calls to the API server fail.
