# For `promtool test rules`. A check without exp_alerts expects silence.
rule_files: [../../charts/gpumend/files/alerts.yaml]
tests:
  - name: a standby is no leader
    interval: 1m
    input_series:
      - {series: 'gpumend_leader{pod="a"}', values: "1+0x9 0+0x20"}
      - {series: 'gpumend_leader{pod="b"}', values: "0+0x30"}
    alert_rule_test:
      - {eval_time: 12m, alertname: GpumendNoOperator}
      - eval_time: 16m
        alertname: GpumendNoOperator
        exp_alerts:
          - exp_labels: {severity: critical}
            exp_annotations: {summary: No gpumend operator is acting. Nothing is repaired or given back.}

  - name: a brake alerts once, and a suspension not at all
    interval: 1m
    input_series:
      - {series: 'gpumend_policy_stopped{policy="p",reason="FailureBrake"}', values: "0+0x4 1+0x10"}
      - {series: 'gpumend_policy_stopped{policy="p",reason="Suspended"}', values: "1+0x15"}
      - {series: 'gpumend_open_repairs{policy="p",phase="Waiting",reason="FailureBrake",needs_person="true"}', values: "9+0x15"}
    alert_rule_test:
      - {eval_time: 4m, alertname: GpumendRepairsStopped}
      - {eval_time: 9m, alertname: GpumendRepairNeedsPerson}
      - eval_time: 7m
        alertname: GpumendRepairsStopped
        exp_alerts:
          - exp_labels: {severity: critical, policy: p, reason: FailureBrake}
            exp_annotations: {summary: "Policy p starts no repair: FailureBrake."}

  - name: a blocked drain stays one alert through its retries and a change of leader
    interval: 1m
    input_series:
      - series: 'gpumend_open_repairs{pod="a",policy="p",phase="Waiting",reason="EvictionRefused",needs_person="true"}'
        values: "2+0x4 stale"
      - series: 'gpumend_open_repairs{pod="b",policy="p",phase="Draining",reason="EvictionRefused",needs_person="true"}'
        values: "_ _ _ _ _ 2+0x5"
      - series: 'gpumend_open_repairs{pod="a",policy="p",phase="Waiting",reason="RepairBudget",needs_person="false"}'
        values: "7+0x10"
      - {series: 'gpumend_quarantined_nodes{policy="p"}', values: "0+0x4 1+0x5"}
      - {series: 'gpumend_tainted_gpus{policy="p",quarantined="false"}', values: "3+0x10"}
      - {series: 'gpumend_tainted_gpus{policy="p",quarantined="true"}', values: "0+0x4 2+0x5"}
    alert_rule_test:
      - eval_time: 5m
        alertname: GpumendRepairNeedsPerson
        exp_alerts:
          - exp_labels: {severity: warning, policy: p, reason: EvictionRefused}
            exp_annotations: {summary: "2 repair(s) under policy p wait for a person: EvictionRefused."}
      - {eval_time: 4m, alertname: GpumendNodeQuarantined}
      - eval_time: 7m
        alertname: GpumendNodeQuarantined
        exp_alerts:
          - exp_labels: {severity: warning, policy: p}
            exp_annotations: {summary: 1 node(s) under policy p stay out until a person releases them.}
      - {eval_time: 4m, alertname: GpumendGpuQuarantined}
      - eval_time: 7m
        alertname: GpumendGpuQuarantined
        exp_alerts:
          - exp_labels: {severity: warning, policy: p}
            exp_annotations: {summary: 2 GPU(s) under policy p stay out until a person releases them.}

  - name: faulty nodes in service, in a storm and in Observe, but not a hung job in the queue
    interval: 1m
    input_series:
      - {series: 'gpumend_faulty_schedulable_nodes{policy="storm"}', values: "300+0x10"}
      - {series: 'gpumend_open_repairs{policy="storm",phase="Pending",reason="CordonBudget"}', values: "300+0x10"}
      - {series: 'gpumend_faulty_schedulable_nodes{policy="observe"}', values: "1+0x10"}
      - {series: 'gpumend_faulty_schedulable_nodes{policy="hung"}', values: "0+0x10"}
      - {series: 'gpumend_open_repairs{policy="hung",phase="Pending",reason="CordonBudget"}', values: "50+0x10"}
    alert_rule_test:
      - {eval_time: 3m, alertname: GpumendCordonBudgetExhausted}
      - {eval_time: 3m, alertname: GpumendFaultyNodeInService}
      - eval_time: 6m
        alertname: GpumendCordonBudgetExhausted
        exp_alerts:
          - exp_labels: {severity: critical, policy: storm}
            exp_annotations: {summary: "Policy storm may cordon no more nodes, and faulty ones still take pods."}
      - eval_time: 6m
        alertname: GpumendFaultyNodeInService
        exp_alerts:
          - exp_labels: {severity: warning, policy: observe}
            exp_annotations: {summary: 1 faulty node(s) under policy observe still take pods.}

  - name: a hung job is one alert
    interval: 1m
    input_series:
      - {series: 'gpumend_stuck_workload_nodes{workload_namespace="ml",workload="JobSet/llm"}', values: "256+0x20"}
      - {series: 'gpumend_nodes{policy="p",health="unknown"}', values: "2+0x20"}
      - {series: 'gpumend_nodes{policy="p",health="healthy"}', values: "254+0x20"}
    alert_rule_test:
      - {eval_time: 9m, alertname: GpumendWorkloadStuck}
      - eval_time: 11m
        alertname: GpumendWorkloadStuck
        exp_alerts:
          - exp_labels: {severity: warning, workload_namespace: ml, workload: JobSet/llm}
            exp_annotations: {summary: ml/JobSet/llm looks stuck on 256 node(s).}
      - {eval_time: 14m, alertname: GpumendHealthUnknown}
      - eval_time: 16m
        alertname: GpumendHealthUnknown
        exp_alerts:
          - exp_labels: {severity: warning, policy: p}
            exp_annotations: {summary: A GPU fault would go unseen on 2 node(s) under policy p.}

  - name: a forgotten pause, and errors that last
    interval: 1m
    input_series:
      - {series: gpumend_fleet_paused, values: "1+0x260"}
      - {series: gpumend_reconcile_errors_total, values: "0 3+0x30 3+4x40"}
      - {series: 'gpumend_notifications_total{outcome="failed"}', values: "0+0x30 1+0x30"}
      - {series: 'gpumend_notifications_total{outcome="sent"}', values: "0+1x60"}
    alert_rule_test:
      - {eval_time: 3h, alertname: GpumendFleetPaused}
      - eval_time: 4h5m
        alertname: GpumendFleetPaused
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: GPU repairs have been paused for four hours.}
      - {eval_time: 20m, alertname: GpumendOperatorErrors}
      - eval_time: 55m
        alertname: GpumendOperatorErrors
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: The gpumend operator keeps failing to act on a node.}
      - {eval_time: 30m, alertname: GpumendNotificationsFailing}
      - eval_time: 45m
        alertname: GpumendNotificationsFailing
        exp_alerts:
          - exp_labels: {severity: warning}
            exp_annotations: {summary: A receiver did not get gpumend's notifications.}

  - name: a job has one alert while it hangs, and then one while its restart is blocked
    interval: 1m
    input_series:
      - {series: 'gpumend_stuck_workload_nodes{workload_namespace="ml",workload="Job/llm"}', values: "1023+0x14 stale"}
      - series: 'gpumend_open_job_incidents{workload_namespace="ml",workload="Job/llm",phase="Open",reason="Approval",needs_person="true"}'
        values: "1+0x14 stale"
      - series: 'gpumend_open_job_incidents{workload_namespace="ml",workload="Job/llm",phase="Restarting",reason="EvictionRefused",needs_person="true"}'
        values: "_x15 1+0x5"
    alert_rule_test:
      - {eval_time: 12m, alertname: GpumendJobRestartBlocked}
      - eval_time: 12m
        alertname: GpumendWorkloadStuck
        exp_alerts:
          - exp_labels: {severity: warning, workload_namespace: ml, workload: Job/llm}
            exp_annotations: {summary: ml/Job/llm looks stuck on 1023 node(s).}
      - {eval_time: 18m, alertname: GpumendWorkloadStuck}
      - eval_time: 18m
        alertname: GpumendJobRestartBlocked
        exp_alerts:
          - exp_labels: {severity: warning, workload_namespace: ml, workload: Job/llm}
            exp_annotations: {summary: The restart of ml/Job/llm waits for a person.}

  - name: a failed switch is one alert, and so is a typo in expect
    interval: 1m
    input_series:
      - {series: 'gpumend_shared_incident_nodes{incident="NIC/LinkError",cordoned="true"}', values: "3+0x70"}
      - {series: 'gpumend_shared_incident_nodes{incident="NIC/LinkError",cordoned="false"}', values: "5+0x70"}
      - {series: 'gpumend_shared_incident_nodes{incident="NVSwitch/LinkError",domain="rack r7",cordoned="true"}', values: "18+0x70"}
      - {series: 'gpumend_pool_shortfall_nodes{policy="p",resource="gpus"}', values: "40+0x70"}
      - {series: 'gpumend_preexisting_fault_nodes{policy="p"}', values: "2+0x70"}
    alert_rule_test:
      - {eval_time: 0m, alertname: GpumendSharedIncident}
      - eval_time: 2m
        alertname: GpumendSharedIncident
        exp_alerts:
          - exp_labels: {severity: critical, incident: NIC/LinkError}
            exp_annotations: {summary: "8 nodes got the fault NIC/LinkError together. Look for a switch, or power."}
          - exp_labels: {severity: critical, incident: NVSwitch/LinkError, domain: rack r7}
            exp_annotations: {summary: "18 nodes of rack r7 got the fault NVSwitch/LinkError together. Look for a switch, or power."}
      - {eval_time: 4m, alertname: GpumendPoolFallsShort}
      - eval_time: 6m
        alertname: GpumendPoolFallsShort
        exp_alerts:
          - exp_labels: {severity: warning, policy: p, resource: gpus}
            exp_annotations: {summary: 40 nodes have fewer gpus than policy p expects.}
      - {eval_time: 50m, alertname: GpumendPreexistingFault}
      - eval_time: 65m
        alertname: GpumendPreexistingFault
        exp_alerts:
          - exp_labels: {severity: info, policy: p}
            exp_annotations: {summary: 2 node(s) under policy p have a fault that is only reported until accepted.}

  - name: planned work is quiet until it stops or is stuck
    interval: 1m
    input_series:
      - {series: 'gpumend_nodes{policy="p",health="maintenance"}', values: "4+0x70"}
      - {series: 'gpumend_planned_nodes{policy="p",cause="Maintenance",reason="InMaintenance",needs_person="false"}', values: "4+0x70"}
      - {series: 'gpumend_planned_nodes{policy="p",cause="Maintenance",reason="Approval",needs_person="true"}', values: "1+0x70"}
      - {series: 'gpumend_planned_nodes{policy="p",cause="NewNode",reason="NewNode",needs_person="true"}', values: "0+0x29 2+0x40"}
      - {series: 'gpumend_maintenance_nodes{maintenance="fans",phase="Running",state="active"}', values: "4+0x70"}
      - {series: 'gpumend_maintenance_nodes{maintenance="kernel",phase="Stopped",state="failed"}', values: "_x30 3+0x40"}
      - {series: 'gpumend_load_tests_stopped{policy="p"}', values: "0+0x29 1+0x40"}
    alert_rule_test:
      - {eval_time: 25m, alertname: GpumendHealthUnknown}
      - {eval_time: 25m, alertname: GpumendPlannedWorkStopped}
      - {eval_time: 25m, alertname: GpumendPlannedWorkNeedsPerson}
      - eval_time: 35m
        alertname: GpumendPlannedWorkStopped
        exp_alerts:
          - exp_labels: {severity: warning, maintenance: kernel}
            exp_annotations: {summary: "Nodes kept failing, so the planned work of kernel has stopped."}
          - exp_labels: {severity: warning, policy: p}
            exp_annotations: {summary: "Nodes kept failing, so the planned work of p has stopped."}
      - eval_time: 50m
        alertname: GpumendPlannedWorkNeedsPerson
        exp_alerts:
          - exp_labels: {severity: warning, policy: p, cause: NewNode, reason: NewNode}
            exp_annotations: {summary: "Planned work on 2 node(s) under policy p waits for a person: NewNode."}
