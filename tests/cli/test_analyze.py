import bz2
import gzip
import io
import json
import lzma
import random
import subprocess
import sys
import tracemalloc
import zlib
from pathlib import Path
from unittest import mock

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner
from xopen import xopen

from gpumend.cli.analyze import analyze
from gpumend.offline import analysis, files
from gpumend.offline.review import Unreadable

app = typer.Typer()
app.command()(analyze)

TELEMETRY = Path(__file__).parents[1] / "data/telemetry"
LOST = "NVRM: Xid (PCI:0000:5e:00): 79, GPU has fallen off the bus."
MESSAGES = [
    "eth0: link up",
    "NVRM: Xid (PCI:0000:3b:00): 31, pid=8, name=python3, Ch 00000010, intr 00000000.",
    "nvidia-nvswitch0: SXid (PCI:0000:c4:00.0): 22013, Non-fatal, Link 3",
    "INFO: task trainer:71 blocked for more than 122 seconds.",
    "Call Trace:",
    " schedule+0x10/0x90",
    " os_acquire_mutex+0x31/0x40 [nvidia]",
    LOST,
]
FAULTS = {"0000:3b:00/ApplicationError/31", "node/LinkError/22013", "node/Hung/hung-task", "0000:5e:00/Lost/79"}
DMESG = "".join(f"[  512.000100] {message}\n" for message in MESSAGES).encode()


def run(data: bytes, *options: str):
    return CliRunner().invoke(app, ["-", *options], input=data)


def verdict(data: bytes, *options: str) -> dict:
    result = run(data, "-o", "json", *options)
    assert result.exit_code in (0, 1), result.output
    answer = json.loads(result.stdout)
    assert result.exit_code == any(fault["severity"] != "Info" for fault in answer["faults"])
    return answer


def ids(data: bytes) -> set[str]:
    return {fault["id"] for fault in verdict(data)["faults"]}


@pytest.mark.parametrize(
    "prefix",
    [
        "",
        "<4>[  512.000100] ",
        "[  512.000100][ T1946] ",
        "[  512.000100 <    0.000020>] ",
        "[  +0.000020] ",
        "[Dec25 04:10] ",
        "[...] ",
        "[Fri Dec 25 04:10:59 2026] ",
        "[ven. déc. 25 04:10:59 2026] ",
        "2026-12-25T04:10:59,000100+01:00 ",
        "kern  :warn  : [  512.000100] ",
        "4,1201,512000100,-;",
        "4,1201,512000100,-,caller=T19;",
        "kernel: ",
        "Dec  5 04:10:59 gpu-1 kernel: ",
        "Dec 25 04:10:59 gpu-1.example kernel: [  512.000100] ",
        "déc. 25 04:10:59.000100 gpu-1 kernel: ",
        "12月 25 04:10:59 gpu-1 kernel: ",
        "Dec 25 04:10:59 gpu-1 kern.warn kernel: [  512.000100] ",
        "2026-12-25T04:10:59.000100+00:00 gpu-1 kernel: ",
        "Fri 2026-12-25 04:10:59 UTC gpu-1 kernel: ",
        "1798171859.000100 gpu-1 kernel: ",
        "[  512.000100] gpu-1 kernel: ",
        "<4>1 2026-12-25T04:10:59Z gpu-1 kernel - - - [  512.000100] ",
        "192.0.2.4: kern: warning: [2026-12-25T04:10:59.000100Z]: ",
        "/var/log/kern.log.1:Dec 25 04:10:59 gpu-1 kernel: ",
        "gpu-1: [  512.000100] ",
        "731:[  512.000100] ",
        "    [  512.000100] ",
        "> [  512.000100] ",
        "\x1b[32m[  512.000100] \x1b[0m",
    ],
)
def test_every_prefix(prefix):
    assert ids("".join(f"{prefix}{message}\n" for message in MESSAGES).encode()) == FAULTS


def journal(transport: str = "kernel") -> list[dict]:
    fields = {"__CURSOR": "s=1", "__REALTIME_TIMESTAMP": "1798171859000100", "_TRANSPORT": transport}
    return [fields | {"SYSLOG_IDENTIFIER": "kernel", "MESSAGE": message} for message in MESSAGES]


def fields(entry: dict, indent: str = "") -> str:
    return "".join(f"{indent}{name}={value}\n" for name, value in entry.items())


JOURNALS = {
    "json": lambda entry: json.dumps(entry, separators=(",", ":")) + "\n",
    "json with bytes": lambda entry: json.dumps(entry | {"MESSAGE": list(entry["MESSAGE"].encode())}) + "\n",
    "json-pretty": lambda entry: json.dumps(entry, indent="\t", separators=(",", " : ")) + "\n",
    "export": lambda entry: fields(entry) + "\n",
    "verbose": lambda entry: "Fri 2026-12-25 04:10:59.000100 UTC [s=1;i=2]\n" + fields(entry, "    "),
}


@pytest.mark.parametrize("form", JOURNALS)
def test_journal_forms_count_only_the_kernel(form):
    assert ids("".join(map(JOURNALS[form], journal())).encode()) == FAULTS
    assert ids("".join(map(JOURNALS[form], [journal()[0], *journal("syslog")])).encode()) == set()
    assert run("".join(map(JOURNALS[form], journal("syslog"))).encode()).exit_code == 2


def test_dmesg_json_counts_only_the_kernel():
    for priority, expected in ((4, FAULTS), (12, set())):
        entries = [{"pri": priority, "time": 512.0001, "msg": message} for message in MESSAGES]
        entries[0]["pri"] = 6
        assert ids(json.dumps({"dmesg": entries}, indent=3).encode()) == expected


def zstd(data: bytes) -> bytes:
    packed = io.BytesIO()
    with xopen(packed, "wb", format="zst", threads=0) as stream:
        stream.write(data)
    return packed.getvalue()


SAVED = {
    "gzip": gzip.compress,
    "two gzip members": lambda data: gzip.compress(data[:100]) + gzip.compress(data[100:]),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zstd": zstd,
    "CRLF": lambda data: data.replace(b"\n", b"\r\n"),
    "CR": lambda data: data.replace(b"\n", b"\r"),
    "BOM": lambda data: b"\xef\xbb\xbf" + data,
    "UTF-16": lambda data: data.decode().encode("utf-16"),
    "UTF-16 without a mark": lambda data: data.decode().encode("utf-16-be"),
    "UTF-16 in gzip": lambda data: gzip.compress(data.decode().encode("utf-16")),
    "UTF-32": lambda data: data.decode().encode("utf-32"),
    "grep's colours": lambda data: data.replace(b"Xid", b"\x1b[01;31m\x1b[KXid\x1b[m\x1b[K"),
    "stray bytes": lambda data: b"\xff\xfe" + data.replace(b"\n", b"\n\xff\x00\x80"),
    "a hole from a crash": lambda data: b"[  1.000000] half a li" + bytes(4096) + data,
    "a hole before the first line": lambda data: bytes(10_000) + data,
    "a progress bar": lambda data: b"".join(b"\r%5d/30000 [" % n + b"#" * 60 for n in range(30_000)) + b"\n" + data,
    "no-break spaces": lambda data: data.replace(b" ", "\N{NO-BREAK SPACE}".encode()),
    "no last newline": bytes.rstrip,
    "a bug report": lambda data: b"Start of NVIDIA bug report log file.\n" + b"*** /proc/x\n" * 90_000 + data,
}


@pytest.mark.parametrize("way", SAVED)
def test_every_way_of_saving(way):
    assert ids(SAVED[way](DMESG)) == FAULTS


@settings(derandomize=True, max_examples=300, deadline=None, database=None)
@given(st.integers(1, 80), st.lists(st.tuples(st.integers(0, 80), st.sampled_from(b"\x80\xe9\xfe\xff")), max_size=3))
def test_stray_bytes_do_not_make_a_short_log_another_encoding(length, strays):
    data = bytearray(DMESG[:length])
    for place, byte in strays:
        data.insert(place, byte)
    assert b"".join(files.chunks(io.BytesIO(data))) == data


def test_a_file_is_unpacked_by_its_content_and_not_by_its_name(tmp_path):
    answer = json.loads(run_files(tmp_path, **{"plain.gz": DMESG, "gzip.xz": gzip.compress(DMESG)}).stdout)
    assert {fault["id"]: fault["count"] for fault in answer["faults"]} == dict.fromkeys(FAULTS, 2)


def test_lack_of_memory_is_no_fault():
    packed = bytearray(lzma.compress(DMESG))
    packed[16] = 37  # the size of the dictionary: 1.5 GiB
    packed[20:24] = zlib.crc32(packed[12:20]).to_bytes(4, "little")
    command = ["bash", "-c", 'ulimit -v 1000000; exec "$0" -m gpumend analyze', sys.executable]
    done = subprocess.run(command, input=packed, capture_output=True)
    assert (done.returncode, b"too little memory" in done.stderr) == (2, True), done.stderr


@pytest.mark.parametrize("error", [MemoryError(), ImportError("failed to map segment from shared object")])
@pytest.mark.parametrize("place", ["offline.files.blocks", "offline.analysis.Analysis.finish", "cli.verdict.report"])
def test_lack_of_memory_is_no_fault_at_any_step(monkeypatch, place, error):
    monkeypatch.setattr(f"gpumend.{place}", mock.Mock(side_effect=error))
    result = run(DMESG)
    assert (result.exit_code, "memory" in result.stderr) == (2, True)


@pytest.mark.timeout(20)
@pytest.mark.parametrize("form", [b"Job summary%s", b"Job summary\n%sx", b"%sMISMATCH", b"{%s"])
@pytest.mark.parametrize("space", [b" ", b"\n"])
def test_much_white_space_does_not_stall_it(form, space):
    assert run(form % (space * 200_000)).exit_code == 2


def test_other_commands_and_the_agent_do_not_load_its_libraries():
    imports = "import sys, gpumend.cli.main, gpumend.agent.loop, gpumend.offline.review; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", imports], capture_output=True, text=True, check=True).stdout
    assert not {"ahocorasick_rs", "xopen"} & set(loaded.split())


def test_chunk_edges_lose_and_repeat_nothing(monkeypatch):
    for data in (DMESG, "".join(map(JOURNALS["json-pretty"], journal())).encode()):
        for size in range(40, 200):
            monkeypatch.setattr(files, "CHUNK", size)
            review = analysis.review(io.BytesIO(data * 3), 10)
            assert {name: tally.count for name, tally in review.faults.items()} == dict.fromkeys(FAULTS, 3), size


@pytest.mark.parametrize(
    "line",
    [
        f"12,1202,512000100,-;{LOST}",
        f"<12>[  512.000100] {LOST}",
        f"user  :warn  : [  512.000100] {LOST}",
        f"192.0.2.4: user: warning: [2026-12-25T04:10:59Z]: {LOST}",
        f"Dec 25 04:10:59 gpu-1 app[4]: {LOST}",
        f"Dec 25 04:10:59 gpu-1 app[4]: kernel: {LOST}",
        f"Dec 25 04:10:59 gpu-1 user.notice kernel: {LOST}",
        f"[  512.000100] process '/tmp/a kernel: {LOST}' started with executable stack",
    ],
)
def test_a_line_that_the_driver_did_not_write_is_left_out_with_a_note(line):
    answer = verdict(f"[  1.000000] Linux version 6.8\n{line}\n".encode())
    assert answer["faults"] == []
    assert "left out: 1" in answer["notes"][0]


def test_json_has_the_fields_of_a_fault():
    [fault] = verdict(f"2026-12-25T05:10:59+01:00 gpu-1 kernel: {LOST}\n".encode() * 2)["faults"]
    assert fault == {
        "id": "0000:5e:00/Lost/79",
        "kind": "Lost",
        "severity": "Critical",
        "remedy": "RebootNode",
        "pci": "0000:5e:00",
        "xid": 79,
        "count": 2,
        "firstSeen": "2026-12-25T04:10:59Z",
        "message": "Xid 79: The GPU has fallen off the bus",
        "evidence": [f"2026-12-25T05:10:59+01:00 gpu-1 kernel: {LOST}"],
    }


def test_text_gives_the_verdict_the_evidence_and_what_to_do():
    text = run(DMESG).stdout
    assert text.startswith("Critical")
    assert f"[  512.000100] {LOST}" in text
    assert "What to do: Drain the node and reboot it" in text


def test_the_driver_can_take_back_its_recovery_action():
    change = "NVRM: Xid (PCI:0000:5e:00): 154, GPU recovery action changed from 0x{} (a) to 0x{} (b)\n".format
    assert verdict((change(0, 1) + change(1, 0)).encode())["remedy"] == "None"
    assert verdict((change(0, 1) + change(1, 0) + change(0, 2)).encode())["remedy"] == "RebootNode"


@pytest.mark.parametrize("log", ["[    0.1000] x", "Linux version 6.8.0", "Dec 25 04:10:59 gpu-1 kernel: x"])
def test_a_log_without_the_driver_is_healthy(log):
    result = run(log.encode())
    assert (result.exit_code, result.stdout) == (0, "No GPU fault found.\nRead 1 kernel line.\n")


SAMPLE = b'{"t": 1, "pci": "0000:00:06", "gpu_util": 0, "memory_util": 0}\n'
UNREADABLE = {
    "empty": b"",
    "is empty": b" \n\n",
    "neither a kernel log": b"name: gpumend\nkind: Chart\n",
    "nor a recording": b'{"name": "gpumend"}\n',
    "it is a log with no line": b'{"level": "info", "msg": "hello"}\n',
    "no line from the kernel": b"Dec 25 04:10:59 gpu-1 cron[1]: x\n",
    "not in a form that can be read: NVRM: Xid (PCI:0000:5e:": b"[  2.000000] NVRM: Xid (PCI:0000:5e:",
    "not in a form that can be read: Xid 79": b"[  1.000000] eth0: up\nand then we saw Xid 79\n",
    "could not ask any GPU": b"[  1.000000] eth0: up\nNo devices were found\n",
    "has no output of nvidia-smi": b"My machine hangs.\n",
    "a log with no line from": b"kernel: 6.8.0\n",
    "binary file": random.Random(1).randbytes(9000),
    "cut short": gzip.compress(DMESG)[:-20],
    "compressed, but damaged": b"\x28\xb5\x2f\xfd" + DMESG,
    "longer than 1 MiB": DMESG + b"x" * (2 << 20),
    "line 2 is not a telemetry sample": SAMPLE + b'{"t": 2\n' + SAMPLE,
    "one sample on each line": b"[" + SAMPLE + b"]",
    "nothing to judge": b'{"t": 1, "pci": "0000:00:06"}',
    "different faults": "".join(f"NVRM: Xid (PCI:0000:01:00): {n}, x\n" for n in range(10_001)).encode(),
}


@pytest.mark.parametrize("complaint", UNREADABLE)
def test_unreadable_input_exits_2_with_the_reason(complaint):
    result = run(UNREADABLE[complaint], "-o", "json")
    assert (result.exit_code, result.stdout) == (2, "")
    assert complaint in result.stderr


def test_files_that_cannot_be_opened_and_bad_windows_exit_2(tmp_path):
    for arguments in ([str(tmp_path / "absent")], [str(tmp_path)], ["--stuck-after", "soon"], ["--stuck-after", "0s"]):
        assert CliRunner().invoke(app, arguments, input=DMESG).exit_code == 2


def test_unpacking_stops_at_the_limit(monkeypatch):
    monkeypatch.setattr(files, "LARGEST_UNPACKED", 1 << 20)
    assert "unpacks to more than" in run(gzip.compress(bytes(2 << 20))).stderr


def test_memory_is_flat(tmp_path):
    path = tmp_path / "syslog"
    path.write_bytes((b"Dec 25 04:10:59 gpu-1 kubelet[1]: nothing to see\n" * 20_000 + DMESG) * 60)
    with path.open("rb") as stream:
        tracemalloc.start()
        review = analysis.review(stream, 10)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert review.faults["0000:5e:00/Lost/79"].count == 60
    assert peak < 8 << 20


FRAGMENTS = [
    *DMESG.splitlines(True),
    SAMPLE,
    b"\x1f\x8b",
    b"\xff\xfe",
    b"\0",
    b"{\n ",
    b'"',
    b"\n}",
    b"__CURSOR=",
    b"\x1b[",
]


@settings(derandomize=True, max_examples=400, deadline=None, database=None)
@given(st.lists(st.sampled_from(FRAGMENTS) | st.binary(), max_size=10).map(b"".join))
def test_any_bytes_give_a_verdict_or_a_reason(data):
    try:
        review = analysis.review(io.BytesIO(data), 10)
    except Unreadable as error:
        assert str(error).isprintable()
    else:
        assert review.faults.keys() <= FAULTS


def test_a_recording_is_judged_on_its_end():
    stuck = (TELEMETRY / "h200-training-then-deadlock.jsonl").read_bytes()
    assert verdict(stuck, "--stuck-after", "10s")["remedy"] == "RestartWorkload"
    assert verdict(stuck + b'{"t": 25, "pc', "--stuck-after", "10s")["remedy"] == "RestartWorkload"
    assert verdict(b"// from gpu-7\n" + stuck, "--stuck-after", "10s")["remedy"] == "RestartWorkload"
    [fault] = verdict(stuck + SAMPLE.replace(b": 1,", b": 25,"), "--stuck-after", "10s")["faults"]
    assert (fault["severity"], fault["message"][:13]) == ("Info", "Ended at t=25")


def test_a_recording_shorter_than_the_window_says_so():
    answer = verdict((TELEMETRY / "h200-spin-collective.jsonl").read_bytes())
    assert answer["faults"] == []
    assert "--stuck-after" in answer["notes"][0]


def test_one_job_names_the_gpu_that_lags():
    steady, starved = ((TELEMETRY / f"h200-{name}.jsonl").read_bytes() for name in ("training", "training-starved"))
    pairs = zip(steady.splitlines(True), starved.replace(b"00:06", b"00:07").splitlines(True), strict=True)
    both = b"".join(first + second for first, second in pairs)
    assert verdict(both, "--stuck-after", "10s")["faults"] == []
    [fault] = verdict(both, "--stuck-after", "10s", "--one-job")["faults"]
    assert fault["id"] == "0000:00:07/StalledUtilization"


def run_files(tmp_path, **contents):
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data)
    return CliRunner().invoke(app, [*(str(tmp_path / name) for name in contents), "-o", "json"])


def test_several_files_give_one_verdict_that_names_each_file(tmp_path):
    smi = b"Unable to determine the device handle for GPU0000:65:00.0: Unknown Error\n"
    answer = json.loads(run_files(tmp_path, a=DMESG, b=smi, c=LOST.encode(), d=b"hello\n").stdout)
    found = {fault["id"]: [Path(file).name for file in fault["files"]] for fault in answer["faults"]}
    assert (found["0000:5e:00/Lost/79"], found["0000:65:00/Lost/unreachable"]) == (["a", "c"], ["b"])
    assert answer["read"] == {"kernelLines": 9, "gpus": 1}
    assert f"Not judged: {tmp_path / 'd'}" in answer["notes"][0]


def test_a_file_without_evidence_spoils_a_clean_verdict(tmp_path):
    result = run_files(tmp_path, a=b"[  1.000000] eth0: up\n", b=b"hello\n")
    assert (result.exit_code, result.stdout) == (2, "")
    assert str(tmp_path / "b") in result.stderr


def test_one_file_a_rank_names_the_rank_that_logged_nothing(tmp_path):
    lines = (TELEMETRY.parent / "jobs/watchdog-ddp.log").read_bytes().splitlines(True)
    logs = {f"r{rank}": b"".join(line for line in lines if line.startswith(b"[rank%d]" % rank)) for rank in (0, 2, 3)}
    logs["r3"] = logs["r2"].replace(b"rank2", b"rank3").replace(b"Rank 2", b"Rank 3")
    result = run_files(tmp_path, **logs, r1=b"")
    assert result.exit_code == 1
    assert [suspect["rank"] for suspect in json.loads(result.stdout)["suspects"]] == [1]


def test_text_names_the_component_and_the_suspect():
    nic = run(b"[  9.000000] mlx5_core 0000:3c:00.0: health recovery failed\n").stdout
    assert nic.startswith("Critical: a NIC cannot be used.")
    assert "NIC 0000:3c:00.0, Hung" in nic
    job = run((TELEMETRY.parent / "jobs/ddp-asleep.txt").read_bytes()).stdout
    assert job.startswith("Critical: a job is hung.")
    assert "rank 3 (process 5 on 10.244.1.5)" in job
