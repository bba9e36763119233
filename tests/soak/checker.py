"""Holds a run against the promises. It imports nothing from gpumend, and reads only raw events and machines' logs."""

from tests.soak.checks import cards, jobs, nodes, planned, racks


def the_soak_was_played_out(run):
    """Nothing that it waited for failed to come, and it saw every change."""
    yield from run.mishaps


CHECKS = (
    the_soak_was_played_out,
    nodes.no_step_under_running_work,
    nodes.pods_leave_only_by_eviction,
    nodes.orders_run_once_in_their_boot_on_a_held_node,
    nodes.only_our_own_changes_are_undone,
    nodes.budgets_hold,
    nodes.no_loops,
    nodes.no_step_on_a_healthy_node,
    nodes.a_hung_driver_is_reported,
    nodes.silence_and_lies_are_no_fault,
    nodes.a_node_returns_on_evidence,
    nodes.a_refused_write_shows_on_the_node,
    nodes.no_node_is_left_behind,
    nodes.a_node_that_rejects_pods_is_not_rebooted,
    nodes.rejected_pods_are_answered_once,
    cards.no_claim_gets_a_card_that_is_out,
    cards.a_pod_on_a_healthy_card_is_left_alone,
    planned.no_load_test_beside_a_workload,
    planned.planned_work_evicts_no_job_without_a_deadline,
    planned.planned_work_keeps_its_limit_and_runs_once,
    planned.most_planned_work_runs_to_its_end,
    planned.a_network_test_convicts_only_the_bad_link,
    jobs.a_hung_job_is_one_incident_that_names_its_rank,
    jobs.a_hung_job_is_restarted_once,
    jobs.a_job_that_works_or_idles_is_not_restarted,
    jobs.a_hung_job_takes_no_node_and_no_budget,
    jobs.no_working_rank_is_evicted,
    jobs.nothing_is_evicted_in_another_namespace,
    racks.an_echo_or_a_switch_costs_no_gpu_a_step,
    racks.an_echo_or_a_switch_costs_no_pod,
)


def violations(run):
    """By check, each once."""
    return {check.__name__: found for check in CHECKS if (found := list(dict.fromkeys(check(run))))}
