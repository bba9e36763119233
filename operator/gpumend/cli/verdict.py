"""What `analyze` and `check` print, and how they exit."""

import json
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from gpumend.api.vocabulary import Remedy, Severity, parse_duration

if TYPE_CHECKING:
    from gpumend.offline.review import Review, Tally

_COLOURS = {Severity.CRITICAL: "red", Severity.DEGRADED: "yellow", Severity.INFO: None}
_MOST_SHOWN = 50


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def duration(text: str, option: str) -> float:
    try:
        seconds = parse_duration(text)
    except ValueError as error:
        raise typer.BadParameter(str(error), param_hint=option) from None
    if not seconds:
        raise typer.BadParameter("it must be longer than zero", param_hint=option)
    return seconds


def give_up(message: str) -> NoReturn:
    typer.echo(f"gpumend: {message}", err=True)
    raise typer.Exit(2)


def report(review: "Review", output: Format, **more: Any) -> None:
    if output is Format.JSON:
        faults = [_as_json(tally) for tally in review.worst_first()]
        typer.echo(json.dumps({"remedy": review.remedy, "faults": faults, "notes": review.notes, **more}, indent=2))
    else:
        _print_text(review)


def exit_code(review: "Review") -> int:
    return int(review.severity is not Severity.INFO)


def _as_json(tally: "Tally") -> dict[str, Any]:
    finding = tally.finding
    fields = {name: getattr(finding, name) for name in ("id", "kind", "severity", "remedy", "pci", "xid", "sxid")}
    fields |= {"count": tally.count, "firstSeen": tally.first_seen, "since": finding.since}
    fields |= {"process": finding.process, "message": finding.message, "evidence": finding.evidence}
    return {name: value for name, value in fields.items() if value is not None}


def _print_text(review: "Review") -> None:
    tallies = review.worst_first()
    if not tallies:
        typer.secho("No GPU fault found.", fg="green", bold=True)
    elif review.severity is Severity.INFO:
        typer.secho("Nothing here takes a GPU out of service.", fg="green", bold=True)
    else:
        state = "cannot be used" if review.severity is Severity.CRITICAL else "works, but needs repair"
        typer.secho(f"{review.severity}: a GPU {state}.", fg=_COLOURS[review.severity], bold=True)
    for tally in tallies[:_MOST_SHOWN]:
        finding = tally.finding
        facts = [f"GPU {finding.pci}" if finding.pci else "node", finding.kind, f"remedy {finding.remedy}"]
        facts += [f"{tally.count:,} times"] if tally.count > 1 else []
        facts += [f"process {finding.process}"] if finding.process else []
        typer.echo(f"\n{typer.style(f'{finding.severity:<9}', fg=_COLOURS[finding.severity])} {', '.join(facts)}")
        typer.echo(f"{'':<9} {finding.message}")
        for line in finding.evidence:
            typer.secho(f"{'':<9} > {line}", dim=True)
    if len(tallies) > _MOST_SHOWN:
        typer.echo(f"\n{len(tallies) - _MOST_SHOWN:,} more faults, none worse than these. -o json lists them all.")
    if advice := _advice(tallies):
        typer.echo(f"\n{typer.style('What to do:', bold=True)} {advice}")
    for note in review.notes:
        typer.echo(f"\nNote: {note}")


def _advice(tallies: list["Tally"]) -> str | None:
    findings = [tally.finding for tally in tallies]
    findings = [finding for finding in findings if finding.severity is not Severity.INFO] or findings
    remedy = max((finding.remedy for finding in findings), key=lambda remedy: remedy.rank, default=Remedy.NONE)
    addresses = {finding.pci for finding in findings if finding.remedy is remedy}
    gpus = "the node's GPUs" if None in addresses else f"GPU {', '.join(sorted(filter(None, addresses))[:16])}"
    return {
        Remedy.RESTART_WORKLOAD: f"Restart the program on {gpus}. Reset the GPU only if that does not free it.",
        Remedy.RESET_GPU: f"Stop all work on {gpus}, then reset with `nvidia-smi -r`. If that fails, reboot the node.",
        Remedy.REBOOT_NODE: "Drain the node and reboot it. If the fault comes back, have the hardware inspected.",
        Remedy.QUARANTINE: f"Keep work off {gpus} until a person has looked: no reset or reboot cures this.",
    }.get(remedy)
