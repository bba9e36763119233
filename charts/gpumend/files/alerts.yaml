# A plain Prometheus rule file. Each alert has a section of the same name in docs/runbook.md.
# No alert carries a node's name, so a storm is one alert; `kubectl gpumend status` has the names.
# `max by` drops the pod's labels, so an alert stays the same one when the leader changes.
groups:
  - name: gpumend
    rules:
      - alert: GpumendNoOperator
        expr: absent(gpumend_leader == 1)
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: No gpumend operator is acting. Nothing is repaired or given back.

      - alert: GpumendRepairsStopped
        expr: max by (policy, reason) (gpumend_policy_stopped{reason=~"FailureBrake|Invalid"}) == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Policy {{ $labels.policy }} starts no repair: {{ $labels.reason }}."

      - alert: GpumendRepairNeedsPerson
        expr: >-
          sum by (policy, reason) (max by (policy, phase, reason) (
            gpumend_open_repairs{needs_person="true", reason!~"Release|FailureBrake|InvalidPolicy|RestartLimit|CordonBudget"}
          )) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} repair(s) under policy {{ $labels.policy }} wait for a person: {{ $labels.reason }}."

      - alert: GpumendNodeQuarantined
        expr: max by (policy) (gpumend_quarantined_nodes) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} node(s) under policy {{ $labels.policy }} stay out until a person releases them."

      - alert: GpumendGpuQuarantined
        expr: max by (policy) (gpumend_tainted_gpus{quarantined="true"}) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} GPU(s) under policy {{ $labels.policy }} stay out until a person releases them."

      - alert: GpumendCordonBudgetExhausted
        expr: >-
          max by (policy) (gpumend_open_repairs{reason="CordonBudget"}) > 0
          and max by (policy) (gpumend_faulty_schedulable_nodes) > 0
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Policy {{ $labels.policy }} may cordon no more nodes, and faulty ones still take pods."

      - alert: GpumendFaultyNodeInService
        expr: >-
          max by (policy) (gpumend_faulty_schedulable_nodes) > 0
          unless max by (policy) (gpumend_open_repairs{reason="CordonBudget"}) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} faulty node(s) under policy {{ $labels.policy }} still take pods."

      - alert: GpumendWorkloadStuck
        expr: max by (workload_namespace, workload) (gpumend_stuck_workload_nodes) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.workload_namespace }}/{{ $labels.workload }} looks stuck on {{ $value }} node(s)."

      # A job whose restart has begun is no longer in gpumend_stuck_workload_nodes, so it has one alert at a time.
      - alert: GpumendJobRestartBlocked
        expr: >-
          max by (workload_namespace, workload) (gpumend_open_job_incidents{phase="Restarting", needs_person="true"}) > 0
          unless max by (workload_namespace, workload) (gpumend_stuck_workload_nodes) > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "The restart of {{ $labels.workload_namespace }}/{{ $labels.workload }} waits for a person."

      - alert: GpumendSharedIncident
        expr: sum by (incident, domain) (max by (incident, domain, cordoned) (gpumend_shared_incident_nodes)) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $value }} nodes{{ with $labels.domain }} of {{ . }}{{ end }} got the fault {{ $labels.incident }} together. Look for a switch, or power."

      - alert: GpumendPoolFallsShort
        expr: max by (policy, resource) (gpumend_pool_shortfall_nodes) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $value }} nodes have fewer {{ $labels.resource }} than policy {{ $labels.policy }} expects."

      - alert: GpumendPreexistingFault
        expr: max by (policy) (gpumend_preexisting_fault_nodes) > 0
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $value }} node(s) under policy {{ $labels.policy }} have a fault that is only reported until accepted."

      # Of the two labels, the alert has one.
      - alert: GpumendPlannedWorkStopped
        expr: >-
          max by (maintenance) (gpumend_maintenance_nodes{phase="Stopped"}) > 0
          or max by (policy) (gpumend_load_tests_stopped) == 1
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: "Nodes kept failing, so the planned work of {{ $labels.maintenance }}{{ $labels.policy }} has stopped."

      # Whoever asks for maintenance is told that it needs approval.
      - alert: GpumendPlannedWorkNeedsPerson
        expr: >-
          max by (policy, cause, reason) (gpumend_planned_nodes{needs_person="true"}) > 0
          unless max by (policy, cause, reason) (gpumend_planned_nodes{cause="Maintenance", reason="Approval"})
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Planned work on {{ $value }} node(s) under policy {{ $labels.policy }} waits for a person: {{ $labels.reason }}."

      - alert: GpumendHealthUnknown
        expr: max by (policy) (gpumend_nodes{health="unknown"}) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "A GPU fault would go unseen on {{ $value }} node(s) under policy {{ $labels.policy }}."

      - alert: GpumendFleetPaused
        expr: max(gpumend_fleet_paused) == 1
        for: 4h
        labels: {severity: warning}
        annotations:
          summary: GPU repairs have been paused for four hours.

      - alert: GpumendOperatorErrors
        expr: sum(increase(gpumend_reconcile_errors_total[5m])) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: The gpumend operator keeps failing to act on a node.

      - alert: GpumendNotificationsFailing
        expr: sum(increase(gpumend_notifications_total{outcome="failed"}[30m])) > 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: A receiver did not get gpumend's notifications.
