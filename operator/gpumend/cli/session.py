"""One command's connection to the cluster and to the person, and what becomes of errors."""

import asyncio
import json
import sys
from collections.abc import Awaitable, Callable
from contextlib import redirect_stdout
from typing import TypeVar

import typer
import yaml
from pydantic import ValidationError

from gpumend.api import keys
from gpumend.api.base import Json, Model
from gpumend.cli.durations import seconds
from gpumend.cli.options import Flags, Output
from gpumend.cli.problems import Problem, explain_error
from gpumend.cli.views.screen import Screen
from gpumend.kube.client import Api, ApiError
from gpumend.kube.leases import held_until
from gpumend.kube.login import Credentials, LoginError, login
from gpumend.kube.resources import LEASES, POLICIES, SELF_ACCESS_REVIEWS, Collection
from gpumend.observe.text import plain

M = TypeVar("M", bound=Model)

UNINSTALLER = "gpumend-uninstall"
"""Holds the leader Lease during an uninstall, and is no operator."""
CONNECTIONS = 4
"""A TLS handshake takes longer than most requests."""
_WHO_AM_I = Collection("authentication.k8s.io/v1", "selfsubjectreviews")


class Session:
    def __init__(self, flags: Flags, api: Api) -> None:
        self.flags, self.api = flags, api
        self._namespace = flags.namespace
        self._user: str | None = None

    async def namespace(self, policies: list[Json] | None = None, *, needs_crds: bool = True) -> str:
        """The operator's namespace, from -n or a policy's status. The context's own is almost never that."""
        if self._namespace is None:
            try:
                policies = await self.api.list(POLICIES) if policies is None else policies
            except ApiError as error:
                if error.status != 404 or needs_crds:
                    raise
                policies = []
            named = ((policy.get("status") or {}).get("operatorNamespace") for policy in policies)
            self._namespace = next(filter(None, named), keys.DEFAULT_NAMESPACE)
        return self._namespace

    async def check_namespace(self, policies: list[Json]) -> None:
        """Refuses a -n that is not the operator's. A pause there would stop nothing, and nobody would know."""
        named = {(policy.get("status") or {}).get("operatorNamespace") for policy in policies} - {None}
        namespace = await self.namespace(policies)
        if named and namespace not in named:
            raise Problem(f"the operator runs in namespace {named.pop()}, not in {namespace}. Leave out -n.")

    async def leader_lease(self) -> Json | None:
        """None unless an operator holds it."""
        lease = await self.api.get(LEASES.within(await self.namespace()), keys.LEADER_LEASE)
        holder = lease["spec"].get("holderIdentity") if lease and held_until(lease) > self.api.now() else None
        return lease if holder and holder != UNINSTALLER else None

    async def leader(self) -> str | None:
        lease = await self.leader_lease()
        return lease["spec"]["holderIdentity"] if lease else None

    async def user(self) -> str:
        if self._user is None:
            self._user = str((await self.api.create(_WHO_AM_I, {}))["status"]["userInfo"]["username"])
        return self._user

    async def may(self, verb: str, where: Collection, subresource: str = "") -> bool:
        asked = {"verb": verb, "group": where.api_version.rpartition("/")[0], "namespace": where.namespace or ""}
        asked |= {"resource": where.plural, "subresource": subresource}
        review = await self.api.create(SELF_ACCESS_REVIEWS, {"spec": {"resourceAttributes": asked}})
        return bool(review["status"]["allowed"])

    def tell(self, message: str, style: str = "") -> None:
        """Writes progress or a prompt to stderr, so that stdout holds only the result."""
        screen = Screen(stderr=True)
        screen.say((message, style))
        screen.show()

    def confirm(self, what: str, *, yes: bool) -> None:
        if yes:
            return
        if what:
            self.tell(what)
        try:
            with redirect_stdout(sys.stderr):  # The prompt's last space would go in front of the JSON or YAML.
                agreed = typer.confirm("Go on?", err=True)
        except typer.Abort:
            typer.echo(err=True)
            raise Problem("nothing was changed. Pass --yes to go on without being asked.") from None
        if not agreed:
            raise Problem("nothing was changed.")

    def show(self, result: M, render: Callable[[M, Screen], None]) -> None:
        if self.flags.output is Output.JSON:
            typer.echo(json.dumps(result.wire(), indent=2))
        elif self.flags.output is Output.YAML:
            typer.echo(yaml.safe_dump(result.wire(), sort_keys=False), nl=False)
        else:
            screen = Screen()
            render(result, screen)
            screen.show()


def connect(flags: Flags) -> Api:
    def credentials() -> Credentials:
        return login(flags.kubeconfig, flags.context, server=flags.server or "", token=flags.token or "")

    timeout = seconds(flags.request_timeout, "--request-timeout")
    api = Api(credentials, manager="kubectl-gpumend", timeout=timeout, connections=CONNECTIONS)
    api.extra_headers += [("Impersonate-User", flags.as_user)] if flags.as_user else []
    api.extra_headers += [("Impersonate-Group", group) for group in flags.as_group or ()]
    return api


def run(flags: Flags, command: Callable[[Session], Awaitable[bool]], *, no_cluster: str = "") -> None:
    """Exits 0, 1 if the command says that its answer is no, and 2 if it could not be carried out.

    `no_cluster` is what to say, in place of the usual, when there is no kubeconfig or its server does not answer.
    """

    async def connected() -> bool:
        async with connect(flags) as api:
            return await command(Session(flags, api))

    try:
        raise typer.Exit(0 if asyncio.run(connected()) else 1)
    except KeyboardInterrupt:
        raise typer.Exit(130) from None
    except BrokenPipeError:
        raise  # Typer ends quietly.
    except ApiError as error:
        message = no_cluster if no_cluster and error.status == 0 else explain_error(error)
    except (LoginError, OSError) as error:
        message = f"no cluster to talk to: {str(error).rstrip('.')}. Set KUBECONFIG, or pass --kubeconfig."
        message = no_cluster or message
    except ValidationError as error:
        message = f"a {error.title} holds something that this release cannot read. Upgrade the plugin."
    except Problem as problem:
        message = str(problem)
    print(f"error: {plain(message)}", file=sys.stderr)
    raise typer.Exit(2)


def run_and_show(
    flags: Flags,
    work: Callable[[Session], Awaitable[M]],
    render: Callable[[M, Screen], None],
    succeeded: Callable[[M], bool] = lambda _: True,
) -> None:
    """Runs a command that has one result, shows that, and exits 1 unless it `succeeded`."""

    async def command(session: Session) -> bool:
        session.show(result := await work(session), render)
        return succeeded(result)

    run(flags, command)
