import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpumend.offline.nvidia_smi import xml_form
from gpumend.offline.review import Unreadable
from tests.offline.reading import damaged, memory_is_flat, review, seeded, survives, verdicts

GPU = "0000:4a:00"
BUS = "00000000:4A:00.0"
LOST = f"{GPU}/Lost/unreachable Critical RebootNode"
RESET = f"{GPU}/ResetRequired/recovery-action Critical ResetGPU"
HEALTHY = {
    "fan": "N/A",
    "temp": "41",
    "pstate": "P0",
    "util": "7",
    "action": "None",
    "ecc": "Enabled",
    "pending": "No",
    "failed": "No",
    "state": "Completed",
    "status": "Success",
    "dram": "0",
    "process": "python",
}


def table(**changes):
    gpu = HEALTHY | changes
    temp, util = (gpu[name] + unit * gpu[name].isdigit() for name, unit in (("temp", "C"), ("util", "%")))
    return f"""| NVIDIA-SMI 570.86.15   Driver Version: 570.86.15   CUDA Version: 12.8 |
|=======================+======================+======================|
|   0  NVIDIA L40S   On |   {BUS} Off |                    0 |
|{gpu["fan"]} {temp} {gpu["pstate"]}   80W / 350W |   9MiB / 46068MiB |  {util}   Default |
|                       |                      |                  N/A |
+-----------------------+----------------------+----------------------+
| Processes:                                                          |
|    0   N/A  N/A      7001      C   {gpu["process"]}            9MiB |
"""


def query(**changes):
    return """==============NVSMI LOG==============
Attached GPUs                 : 1
GPU {bus}
    Product Name              : NVIDIA H200
    Addressing Mode           : Unknown Error
    GPU Recovery Action       : {action}
    Fan Speed                 : {fan}
    Performance State         : {pstate}
    Utilization
        GPU                   : {util}
    ECC Mode
        Current               : {ecc}
        Pending               : Enabled
    ECC Errors
        Volatile
            DRAM Uncorrectable : {dram}
        Aggregate
            DRAM Uncorrectable : 12
    Remapped Rows
        Pending               : {pending}
        Remapping Failure Occurred : {failed}
    Temperature
        GPU Current Temp      : {temp}
    Fabric
        State                 : {state}
        Status                : {status}
    Processes
        Process ID            : 7001
            Name              : {process}
""".format(bus=BUS, **HEALTHY | changes)


def xml(**changes):
    return """<?xml version="1.0" ?>
<!DOCTYPE nvidia_smi_log SYSTEM "nvsmi_device_v12.dtd">
<nvidia_smi_log>
  <gpu id="{bus}">
    <gpu_recovery_action>{action}</gpu_recovery_action>
    <fan_speed>{fan}</fan_speed>
    <performance_state>{pstate}</performance_state>
    <utilization><gpu_util>{util}</gpu_util></utilization>
    <ecc_mode><current_ecc>{ecc}</current_ecc></ecc_mode>
    <ecc_errors><volatile><dram_uncorrectable>{dram}</dram_uncorrectable></volatile></ecc_errors>
    <remapped_rows>
      <remapped_row_pending>{pending}</remapped_row_pending>
      <remapped_row_failure>{failed}</remapped_row_failure>
    </remapped_rows>
    <temperature><gpu_temp>{temp}</gpu_temp></temperature>
    <fabric><state>{state}</state><status>{status}</status></fabric>
    <processes>
      <process_name>{process}</process_name>
    </processes>
  </gpu>
</nvidia_smi_log>
""".format(bus=BUS, **HEALTHY | changes)


def csv(**changes):
    gpu = {name: f"[{value}]" if "GPU" in value or "Error" in value else value for name, value in changes.items()}
    return (
        "pci.bus_id, gpu_recovery_action, fan.speed [%], pstate, utilization.gpu [%], ecc.mode.current, "
        "ecc.errors.uncorrected.volatile.dram, remapped_rows.pending, remapped_rows.failure, temperature.gpu, "
        "fabric.state, fabric.status\n"
        "{bus}, {action}, {fan}, {pstate}, {util}, {ecc}, {dram}, {pending}, {failed}, {temp}, {state}, {status}\n"
    ).format(bus=BUS, **HEALTHY | gpu)


@pytest.mark.parametrize("form", [query, xml, csv])
@pytest.mark.parametrize(
    ("changes", "expected"),
    [
        ({}, []),
        ({"temp": "GPU is lost"}, [LOST]),
        ({"temp": "Unknown Error", "pstate": "Unknown Error"}, [LOST]),
        ({"fan": "Unknown Error"}, [f"{GPU}/Other/sensor Info None"]),
        ({"pstate": "GPU requires reset", "status": "GPU requires reset"}, [RESET]),
        ({"action": "Reboot"}, [f"{GPU}/ResetRequired/recovery-action Critical RebootNode"]),
        ({"action": "Drain and Reset"}, [f"{GPU}/ResetRequired/recovery-action Degraded ResetGPU"]),
        ({"pending": "Yes"}, [f"{GPU}/MemoryError/remap-pending Degraded ResetGPU"]),
        ({"failed": "Yes"}, [f"{GPU}/MemoryError/remap-failed Degraded Quarantine"]),
        ({"failed": "Yes", "ecc": "Disabled"}, []),
        ({"dram": "2"}, [f"{GPU}/MemoryError/uncorrected Info None"]),
        ({"status": "Timeout"}, [f"{GPU}/LinkError/fabric Degraded ResetGPU"]),
        ({"state": "In Progress", "status": "N/A"}, [f"{GPU}/LinkError/no-fabric Info None"]),
    ],
)
def test_every_form_gives_the_same_verdict(form, changes, expected):
    assert verdicts(form(**changes)) == expected


def test_the_table_tells_a_dead_gpu_from_a_dead_fan():
    assert verdicts(table()) == []
    assert verdicts(table(fan="ERR!")) == [f"{GPU}/Other/sensor Info None"]
    assert verdicts(table(fan="ERR!", temp="ERR!", pstate="ERR!")) == [LOST]


@pytest.mark.parametrize("form", [table, query, xml, csv])
@pytest.mark.parametrize(
    "prefix", ["", "> ", "    ", "[pod/smi-x7/main] ", "2026-12-25T04:10:59.1Z ", "gpu-7: ", "3: "]
)
def test_output_is_read_among_other_text_and_behind_prefixes(form, prefix):
    error = "ERR!" if form is table else "Unknown Error"
    lines = "".join(prefix + line for line in form(temp=error, pstate=error).splitlines(True))
    assert verdicts(f"It broke again:\n```\n{lines}```\nAny ideas?\n") == [LOST]


def test_a_query_survives_the_loss_of_its_indentation_and_of_its_gpu():
    flat = "".join(line.lstrip() for line in query(pending="Yes").splitlines(True))
    assert verdicts(flat) == [f"{GPU}/MemoryError/remap-pending Degraded ResetGPU"]
    grepped = "    Remapped Rows\n        Pending : No\n--\n    Remapped Rows\n        Pending : Yes\n"
    assert verdicts(grepped) == ["GPU/MemoryError/remap-pending Degraded ResetGPU"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("Unable to determine the device handle for GPU 0000:4A:00.0: GPU is lost.  Reboot the system", LOST),
        ("Unable to determine the device handle for GPU2: 0000:4A:00.0: Unknown Error", LOST),
        ("Unable to determine the device handle for gpu 0000:4A:00.0: GPU requires reset", RESET),
        (f"2026/12/25 10:20:15.104, 0, {BUS}, [GPU is lost], 3 MiB", LOST),
        ("4a:00.0 3D controller: NVIDIA Corporation Device 2330 (rev ff)", f"{GPU}/Lost/lspci Critical RebootNode"),
        (
            "Failed to initialize NVML: Driver/library version mismatch",
            "node/InitFailed/version-mismatch Info Quarantine",
        ),
    ],
)
def test_error_lines(line, expected):
    assert verdicts(line) == [expected]


def test_a_pasted_command_names_the_columns():
    paste = "$ nvidia-smi --query-remapped-rows=gpu_bus_id,remapped_rows.failure --format=csv,noheader\n"
    assert verdicts(f"{paste}{BUS}, 1\n") == [f"{GPU}/MemoryError/remap-failed Degraded Quarantine"]


def test_a_csv_may_have_been_through_a_spreadsheet():
    sheet = f"PCI.BUS_ID;remapped_rows.failure;My notes\n{BUS};Yes;again\n"
    assert verdicts(sheet) == [f"{GPU}/MemoryError/remap-failed Degraded Quarantine"]


@pytest.mark.parametrize("spell", [str.upper, str.title, lambda header: header.title().replace("_", " ")])
def test_a_header_may_be_spelled_otherwise(spell):
    sheet = spell("pci.bus_id, temperature.gpu, remapped_rows.failure") + f"\n{BUS}, 40, Yes\n"
    assert verdicts(sheet) == [f"{GPU}/MemoryError/remap-failed Degraded Quarantine"]


def over_time(rows):
    header = "timestamp, index, utilization.gpu [%], utilization.memory [%], power.draw [W]\n"
    return header + "".join(
        f"2026/12/25 04:{n // 60 % 60:02}:{n % 60:02}.000, 0, {row}\n" for n, row in enumerate(rows)
    )


def test_a_csv_over_time_is_a_recording_that_is_judged_on_its_end():
    work, spin, dead = "98 %, 60 %, 600.0 W", "100 %, 0 %, 120.0 W", "[GPU is lost], [GPU is lost], [N/A]"
    assert verdicts(over_time([work] * 80), 30) == []
    assert verdicts(over_time([work] * 40 + [spin] * 40), 30) == ["GPU 0/StuckUtilization Critical RestartWorkload"]
    assert verdicts(over_time([work, dead]), 30) == ["GPU 0/Lost/unreachable Critical RebootNode"]
    assert verdicts(over_time([dead, work]), 30) == ["GPU 0/Lost/unreachable Info None"]


def test_xml_defines_no_entities(tmp_path):
    (tmp_path / "answer").write_text("Yes")
    for definition in ('"Yes"', f'SYSTEM "file://{tmp_path}/answer"'):
        document = xml(failed="&x;").replace('SYSTEM "nvsmi_device_v12.dtd"', f"[<!ENTITY x {definition}>]")
        with pytest.raises(Unreadable, match="undefined entity"):
            review(document)


def test_xml_that_is_cut_short_or_endless_gives_no_clean_verdict(monkeypatch):
    with pytest.raises(Unreadable, match="cut short"):
        review(xml().partition("<remapped_rows>")[0])
    monkeypatch.setattr(xml_form, "LARGEST_ELEMENT", 1000)
    with pytest.raises(Unreadable, match="takes more than"):
        review(xml(fan="<!--" + "x\n" * 1000))


FORGERIES = [
    "NVRM: Xid (PCI:0000:4a:00): 79, x",
    "Unable to determine the device handle for GPU0000:4A:00.0: Unknown Error",
    *("GPU is lost", "ERR! ERR!", "0, [GPU is lost]", "Xid 79", "<", "&", "</gpu>", "|", " "),
]


@seeded
@given(st.sampled_from([table, query, xml]), st.lists(st.sampled_from(FORGERIES), min_size=1, max_size=3).map("".join))
def test_no_process_name_forges_or_hides_a_fault(form, name):
    error = "ERR!" if form is table else "Unknown Error"
    assert verdicts(form(process=name)) == []
    assert verdicts(form(process=name, temp=error, pstate=error)) == [LOST]


@seeded
@given(st.sampled_from([table(), query(), xml(), csv(), over_time(["1 %, 1 %, 1 W"] * 3)]), st.randoms())
def test_damaged_output_gives_a_verdict_or_a_reason(text, chance):
    survives(damaged(text, chance))


@pytest.mark.parametrize("text", [table(), query(), xml(), over_time(["1 %, 1 %, 1 W"] * 9)], ids=lambda text: text[:9])
def test_memory_is_flat(text):
    assert memory_is_flat(text)


def test_the_number_of_gpus_is_limited():
    with pytest.raises(Unreadable, match="more than 1024 GPUs"):
        review("index, pstate\n" + "".join(f"{index}, P0\n" for index in range(1025)))
