"""What `analyze` and `check` print, and how they exit."""

import json
from enum import StrEnum
from typing import TYPE_CHECKING, Any, NoReturn

import typer

from gpumend.api.vocabulary import Component, Remedy, Severity
from gpumend.cli import durations

if TYPE_CHECKING:
    from gpumend.detect.findings import Finding
    from gpumend.offline.review import Basis, CountedFault, Review

_COLOURS = {Severity.CRITICAL: "red", Severity.DEGRADED: "yellow", Severity.INFO: None}
_MOST_SHOWN = 50
_SUBJECTS = {
    Component.GPU: "a GPU",
    Component.NIC: "a NIC",
    Component.NVSWITCH: "the NVSwitch fabric",
    Component.HOST: "the host",
}
_RESTART_JOB = "Look at the suspect's stack and at its node's kernel log, then restart the whole job."


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"


def duration(text: str, option: str) -> float:
    """The seconds of a flag that may not be zero."""
    return durations.seconds(text, option, positive=True)


def give_up(message: str) -> NoReturn:
    typer.echo(f"gpumend: {message}", err=True)
    raise typer.Exit(2)


def report(review: "Review", output: Format, **more: Any) -> None:
    if output is Format.JSON:
        faults = [_as_json(tally) for tally in review.worst_first()]
        answer: dict[str, Any] = {"remedy": review.remedy, "faults": faults, "notes": review.notes}
        if review.basis:
            answer["read"] = _basis_as_json(review.basis)
        if review.suspects is not None:
            answer["suspects"] = [_without_none(suspect._asdict()) for suspect in review.suspects]
        typer.echo(json.dumps(answer | more, indent=2))
    else:
        _print_text(review)


def exit_code(review: "Review") -> int:
    return int(review.severity is not Severity.INFO)


def _as_json(tally: "CountedFault") -> dict[str, Any]:
    finding = tally.finding
    fields = {name: getattr(finding, name) for name in ("id", "kind", "severity", "remedy", "pci", "xid", "sxid")}
    fields |= {"count": tally.count, "firstSeen": tally.first_seen, "since": finding.since}
    fields |= {"process": finding.process, "message": finding.message, "evidence": finding.evidence}
    fields |= {"component": None if finding.component is Component.GPU else finding.component}
    fields |= {"code": finding.code, "device": finding.device, "files": tally.files or None}
    return _without_none(fields)


def _without_none(fields: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in fields.items() if value is not None}


def _basis_as_json(basis: "Basis") -> dict[str, int]:
    counts = {
        "kernelLines" if basis.all_lines_counted else "kernelLinesAtLeast": basis.kernel_lines,
        "gpus": basis.gpu_count,
        "fabricManagerLines": basis.fabric_manager_lines,
        "ncclAnswers": basis.nccl_answers,
        "ranks": basis.ranks,
    }
    return {name: count for name, count in counts.items() if count}


def _basis_as_text(basis: "Basis") -> str:
    counts = (
        (basis.kernel_lines, "{} kernel line{}" if basis.all_lines_counted else "at least {} kernel line{}"),
        (basis.gpu_count, "the state of {} GPU{}"),
        (basis.fabric_manager_lines, "{} line{} of Fabric Manager"),
        (basis.nccl_answers, "{} answer{} of NCCL's status port"),
        (basis.ranks, "the logs of {} rank{}"),
    )
    parts = [words.format(f"{count:,}", "s" * (count != 1)) for count, words in counts if count]
    return f"Read {', '.join(parts)}."


def _headline(review: "Review") -> str:
    if review.severity is Severity.INFO:
        if review.remedy is Remedy.QUARANTINE:
            return "No GPU is shown to be broken, but a person has to look."
        if review.suspects is not None:
            return "No rank stands out."
        return "Nothing here takes a GPU out of service." if review.faults else "No GPU fault found."
    worst = review.worst_first()[0].finding
    if review.suspects and worst.remedy is Remedy.RESTART_WORKLOAD:
        return f"{review.severity}: a job is hung."
    state = "cannot be used" if review.severity is Severity.CRITICAL else "works, but needs repair"
    return f"{review.severity}: {_SUBJECTS[worst.component]} {state}."


def _place(finding: "Finding") -> str:
    if finding.component is not Component.GPU:
        return " ".join(filter(None, (finding.component, finding.device)))
    return f"GPU {finding.pci}" if finding.pci else finding.device or "node"


def _print_text(review: "Review") -> None:
    tallies = review.worst_first()
    all_clear = review.severity is Severity.INFO and review.remedy is not Remedy.QUARANTINE
    typer.secho(_headline(review), fg="green" if all_clear else _COLOURS[review.severity], bold=True)
    if review.basis and review.severity is Severity.INFO:
        typer.echo(_basis_as_text(review.basis))
    for tally in tallies[:_MOST_SHOWN]:
        finding = tally.finding
        facts = [_place(finding), finding.kind, f"remedy {finding.remedy}"]
        facts += [f"{tally.count:,} times"] if tally.count > 1 else []
        facts += [f"process {finding.process}"] if finding.process else []
        facts += [f"in {', '.join(tally.files[:4])}"] if tally.files else []
        typer.echo(f"\n{typer.style(f'{finding.severity:<9}', fg=_COLOURS[finding.severity])} {', '.join(facts)}")
        typer.echo(f"{'':<9} {finding.message}")
        for line in finding.evidence:
            typer.secho(f"{'':<9} > {line}", dim=True)
    if len(tallies) > _MOST_SHOWN:
        typer.echo(f"\n{len(tallies) - _MOST_SHOWN:,} more faults, none worse than these. -o json lists them all.")
    restart_job = review.suspects and review.remedy is Remedy.RESTART_WORKLOAD
    if advice := _RESTART_JOB if restart_job else _advice(tallies):
        typer.echo(f"\n{typer.style('What to do:', bold=True)} {advice}")
    for note in review.notes:
        typer.echo(f"\nNote: {note}")


def _advice(tallies: list["CountedFault"]) -> str | None:
    findings = [tally.finding for tally in tallies]
    findings = [finding for finding in findings if finding.severity is not Severity.INFO] or findings
    remedy = max((finding.remedy for finding in findings), key=lambda remedy: remedy.rank, default=Remedy.NONE)
    addresses = {finding.pci for finding in findings if finding.remedy is remedy}
    gpus = "the node's GPUs" if None in addresses else f"GPU {', '.join(sorted(filter(None, addresses))[:16])}"
    return {
        Remedy.WAIT_FOR_RECOVERY: "Keep new work off the node, and have the cable, cooling or power looked at.",
        Remedy.RESTART_WORKLOAD: f"Restart the program on {gpus}. Reset the GPU only if that does not free it.",
        Remedy.RESET_GPU: f"Stop all work on {gpus}, then reset with `nvidia-smi -r`. If that fails, reboot the node.",
        Remedy.REBOOT_NODE: "Drain the node and reboot it. If the fault comes back, have the hardware inspected.",
        Remedy.QUARANTINE: f"Keep work off {gpus} until a person has looked: no reset or reboot cures this.",
    }.get(remedy)
