# A Prometheus rule file. docs/operations.md has an entry for each alert.
groups:
  - name: refit
    rules:
      - alert: RefitNoLeader
        expr: absent(refit_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "No operator leads, so nothing is rolled out or rolled back."
      - alert: RefitBreakerOpen
        expr: max by (release) (refit_breaker_open) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The rollout of {{ $labels.release }} was stopped by its breaker."
      - alert: RefitReleaseHalted
        expr: max by (release) (refit_release_phase{phase="Halted"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.release }} failed, and some nodes may still have the bad revision."
      - alert: RefitReleaseNeedsAttention
        expr: max by (release, phase) (refit_release_phase{phase=~"Degraded|Invalid|NoTargets"}) == 1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.release }} is {{ $labels.phase }}."
      - alert: RefitRolloutStuck
        expr: |-
          max by (release) (refit_release_phase{phase=~"Progressing|RollingBack|Removing"}) == 1
          unless on (release) changes(refit_release_nodes{state="updated"}[1h]) > 0
        for: 6h
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.release }} has moved no node for six hours."
      - alert: RefitPluginUnhealthy
        expr: count by (plugin) (refit_plugin_healthy == 0)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.plugin }} is unhealthy on {{ $value }} of its nodes."
      - alert: RefitNodesOffline
        expr: sum(refit_nodes{liveness="Offline"}) / sum(refit_nodes{liveness!="Left"}) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the nodes are offline."
      - alert: RefitSecurityEvent
        expr: sum by (reason) (increase(refit_security_events_total[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: "A task, receipt or artifact was refused with {{ $labels.reason }}."
      - alert: RefitAuditBacklog
        expr: max(refit_audit_backlog) > 0 and sum(increase(refit_audit_webhook_failures_total[10m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "The audit webhook has yet to take {{ $value }} records."
      - alert: RefitInventoryFailing
        expr: sum(increase(refit_inventory_syncs_total{result=~"Rejected|Failed"}[15m])) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "Inventory syncs have kept failing for an hour."
      - alert: RefitAPIErrors
        # A disruption budget refuses an eviction with 429, which is no fault of the API server.
        expr: |-
          sum(rate(refit_api_requests_total{code=~"none|401|403|429|5.."}[5m])
            unless refit_api_requests_total{method="POST", code="429"})
          / sum(rate(refit_api_requests_total[5m])) > 0.2
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value | humanizePercentage }} of Refit's calls to the API server fail."
