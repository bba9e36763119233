"""`gpumend operator` and `gpumend agent`, the two programs that the chart runs."""

from collections.abc import Callable, Coroutine
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from gpumend.api.keys import DEFAULT_NAMESPACE, KURED_DAEMON_SET, KURED_LOCK, KURED_NAMESPACE
from gpumend.api.vocabulary import CheckName, OrderAction
from gpumend.cli.durations import seconds


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


Namespace = Annotated[str, typer.Option("--namespace", "-n", help="The namespace that gpumend is installed in.")]
Metrics = Annotated[str | None, typer.Option(metavar="HOST:PORT", help="Serve /metrics, /healthz and /readyz here.")]
Format = Annotated[LogFormat, typer.Option(help="How to write the log.")]
Verbose = Annotated[bool, typer.Option("--verbose", "-v", help="Also log each write.")]


def _serve(main: Callable[[], Coroutine[Any, Any, None]], log_format: LogFormat, verbose: bool) -> None:
    import asyncio

    from gpumend.kube.client import ApiError
    from gpumend.kube.login import LoginError
    from gpumend.observe import logs

    logs.configure(as_json=log_format is LogFormat.JSON, verbose=verbose)
    try:
        asyncio.run(main())
    except (asyncio.CancelledError, KeyboardInterrupt):
        return
    except (ApiError, LoginError, OSError, ValueError) as error:
        missing = isinstance(error, ApiError) and error.status == 404
        typer.echo(f"error: {'the CRDs are missing: run `gpumend install-crds`' if missing else error}", err=True)
        raise typer.Exit(1) from None


def operator(
    namespace: Namespace = DEFAULT_NAMESPACE,
    metrics_address: Metrics = None,
    log_format: Format = LogFormat.TEXT,
    verbose: Verbose = False,
    lease_duration: Annotated[str, typer.Option(help="How long another replica waits for a silent leader.")] = "15s",
    identity: Annotated[
        str | None, typer.Option(help="This replica's name in the leader Lease. Must be unique.")
    ] = None,
    notify_file: Annotated[
        Path | None, typer.Option(help="A file with one Apprise URL a line. It is read again for each message.")
    ] = None,
    cluster_name: Annotated[
        str, typer.Option(envvar="GPUMEND_CLUSTER_NAME", help="Shown in notifications.", show_default=False)
    ] = "",
    kured_namespace: Annotated[str, typer.Option(help="The namespace of kured's DaemonSet.")] = KURED_NAMESPACE,
    kured_daemonset: Annotated[str, typer.Option(help="The DaemonSet that has kured's lock.")] = KURED_DAEMON_SET,
    kured_lock_annotation: Annotated[str, typer.Option(help="The annotation that is kured's lock.")] = KURED_LOCK,
) -> None:
    """Run the operator. Outside a cluster it uses $KUBECONFIG."""
    lease_seconds = seconds(lease_duration, "--lease-duration", at_least=1)

    async def main() -> None:
        import socket
        import uuid
        from contextlib import AsyncExitStack

        from gpumend.controller.main import Operator
        from gpumend.controller.node.kured import KuredLock
        from gpumend.kube.login import login
        from gpumend.observe.metrics.endpoints import serving
        from gpumend.observe.metrics.job_metrics import JobMetrics
        from gpumend.observe.metrics.operator_metrics import FleetMetrics, RepairMetrics
        from gpumend.observe.metrics.series import new_registry
        from gpumend.observe.notify.notifier import Notifier, new_counter

        kured = KuredLock(kured_namespace, kured_daemonset, kured_lock_annotation)
        running = Operator(
            login, namespace, identity or f"{socket.gethostname()}_{uuid.uuid4().hex[:8]}", lease_seconds, kured
        )
        registry = new_registry("operator")
        registry.register(FleetMetrics(running, running.open_incidents, running.jobs.incidents.all))
        running.listeners.append(RepairMetrics(registry).on_notice)
        running.job_listeners.append(JobMetrics(registry).on_job_notice)
        async with AsyncExitStack() as stack:
            await stack.enter_async_context(serving(metrics_address, registry, lambda: running.ready))
            attempts = new_counter(registry)
            if notify_file:
                notifier = Notifier(notify_file, attempts, cluster_name)
                running.listeners.append(notifier.on_notice)
                running.job_listeners.append(notifier.on_job_notice)
                running.policy_listeners.append(notifier.on_policy_status)
                running.maintenance_listeners.append(notifier.on_maintenance)
                running.planned.deletion_listeners.append(notifier.on_maintenance_deleted)
                await stack.enter_async_context(notifier.running())
            await running.run()

    _serve(main, log_format, verbose)


def agent(
    node: Annotated[str, typer.Option(help="The name of this Node.")],
    namespace: Namespace = DEFAULT_NAMESPACE,
    allow: Annotated[
        list[OrderAction] | None, typer.Option(help="An action that it may take. With none, it only watches.")
    ] = None,
    host_root: Annotated[Path, typer.Option(help="Where the host's root is mounted.")] = Path("/"),
    driver_root: Annotated[str | None, typer.Option(help="The driver's root on the host, if it is not found.")] = None,
    kubelet_root: Annotated[
        str | None, typer.Option(help="The kubelet's directory on the host, if it is not found.")
    ] = None,
    reboot_command: Annotated[
        list[str] | None, typer.Option(help="A word of the command that reboots; repeat it.")
    ] = None,
    gpm: Annotated[bool, typer.Option(help="Read GPM counters on Hopper and newer.")] = True,
    stuck_after: Annotated[str, typer.Option(help="How long utilization must be stuck before it is reported.")] = "5m",
    simulate: Annotated[
        int, typer.Option(min=0, max=15, help="Report this many simulated GPUs, and touch no real one.")
    ] = 0,
    metrics_address: Metrics = None,
    log_format: Format = LogFormat.TEXT,
    verbose: Verbose = False,
    disable_check: Annotated[list[CheckName] | None, typer.Option(help="A check to switch off; repeat it.")] = None,
    ignore_rdma: Annotated[
        list[str] | None, typer.Option(help="An RDMA device that jobs do not use, by name or PCI address; repeat it.")
    ] = None,
    runtime_socket: Annotated[
        str | None, typer.Option(help="The container runtime's socket on the host. By default, the usual places.")
    ] = None,
    stacks: Annotated[bool, typer.Option(help="Read the Python stacks of pods whose GPUs stand still.")] = True,
) -> None:
    """Run the node agent: report this node's GPUs, and carry out the operator's orders."""
    stuck_seconds, allowed = seconds(stuck_after, "--stuck-after", at_least=1), frozenset(allow or ())

    async def main() -> None:
        import asyncio
        import signal
        from contextlib import AsyncExitStack

        from gpumend.agent.intervals import Intervals
        from gpumend.agent.loop import Agent
        from gpumend.kube.client import Api
        from gpumend.kube.login import login
        from gpumend.node.host import Host
        from gpumend.observe.metrics.agent_metrics import AgentMetrics
        from gpumend.observe.metrics.endpoints import serving
        from gpumend.observe.metrics.series import new_registry

        async with AsyncExitStack() as stack:
            host: Host
            if simulate:
                from gpumend.sandbox.hardware import Machine

                host = Machine(simulate, boot_id=Path("/proc/sys/kernel/random/boot_id").read_text().strip(), node=node)
            else:
                from gpumend.node.real import RealHost

                host = real = RealHost(
                    host_root,
                    allowed=allowed,
                    driver_root=driver_root,
                    kubelet_root=kubelet_root,
                    runtime_socket=runtime_socket,
                    reboot_command=reboot_command or (),
                    gpm=gpm,
                    stacks=stacks,
                    ignored_rdma=ignore_rdma or (),
                )
                stack.push_async_callback(real.close)
            api = await stack.enter_async_context(Api(login, manager="gpumend-agent"))
            running = Agent(
                api,
                host,
                node=node,
                namespace=namespace,
                allowed=allowed,
                intervals=Intervals(
                    stuck_after=stuck_seconds, stall_after=min(Intervals.stall_after, stuck_seconds / 2)
                ),
                checks_off=disable_check or (),
            )
            registry = new_registry("agent")
            registry.register(
                AgentMetrics(lambda: running.stored, lambda: running.monitor.last_probe if running.monitor else None)
            )
            await stack.enter_async_context(serving(metrics_address, registry, lambda: running.monitor is not None))
            task = asyncio.create_task(running.run())
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, task.cancel)
            await task

    _serve(main, log_format, verbose)
