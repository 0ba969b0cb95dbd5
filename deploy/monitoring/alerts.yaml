# Prometheus alert rules for the scheduler and its agents. Load them with `rule_files`, or put
# `groups` under the `spec` of a PrometheusRule.
groups:
  - name: fairfill-scheduler
    rules:
      - alert: FairfillNotScheduling
        expr: (max(fairfill_ready) or vector(0)) < 1
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: No Fairfill server is scheduling.
          description: None answers, or all are standbys or still starting. Read the scheduler's log.
      - alert: FairfillUnhealthy
        expr: min by (check) (fairfill_health_check) < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The health check "{{ $labels.check }}" fails.
          description: /ws/v1/scheduler/healthcheck and the overview page give the cause.
      - alert: FairfillLedgerBehind
        expr: max(fairfill_ledger_backlog) > 100000
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} changes wait in memory for the ledger."
          description: Placing stops at 300,000. Check the database and its disk before you restart the scheduler.
      - alert: FairfillLongWait
        expr: max by (queue) (fairfill_queue_longest_wait_seconds) > 21600
        for: 10m
        labels: {severity: info}
        annotations:
          summary: An application in {{ $labels.queue }} has waited for {{ $value | humanizeDuration }}.
          description: Find it with `fairfill apps --status accepted`, and ask `fairfill why`.
      - alert: FairfillLosesWorkToEviction
        expr: >-
          sum by (queue) (rate(fairfill_queue_preempted_resource_seconds_total{resource="vcore"}[1h]))
          / sum by (queue) (rate(fairfill_queue_resource_seconds_total{resource="vcore"}[1h])) > 0.25
        for: 30m
        labels: {severity: info}
        annotations:
          summary: "{{ $value | humanizePercentage }} of the core time in {{ $labels.queue }} is cut short."
          description: Raise its guarantee, or set preemption.minruntime on it.
  - name: fairfill-agents
    rules:
      - alert: FairfillAgentQuiet
        expr: max(fairfill_agents{state="quiet"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} agents have stopped reporting."
          description: "`fairfill nodes` names their nodes."
      - alert: FairfillControlFailed
        expr: fairfill_agent_control{state="failed"} > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The control {{ $labels.control }} has failed on {{ $labels.instance }}.
          description: The agent's /healthz gives the cause and the fix.
      - alert: FairfillAgentConfigRefused
        expr: fairfill_agent_config_valid < 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: The agent on {{ $labels.instance }} refused its latest configuration.
          description: The last good one is in force. `fairfill check` lists the mistakes.
