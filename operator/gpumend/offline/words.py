"""The words that make a line of a large file worth decoding. Every line that a reader starts on holds one.

Each kernel word costs a pass over the whole file, so one word stands for a family of lines.
"""

GPU_ADDRESS = b".0: "
"""The end of a GPU's PCI address, at the start of a message."""
SYSTEM_LOG = (
    b"NVRM",
    b"Xid ",
    GPU_ADDRESS,
    b"mlx5",
    b"efa 0",
    b"EDAC",
    b"ardware",  # machine checks and the firmware's error records
    b"cmanager",
    b"deset: ERROR",
    b"[nvidia",
    b"[efa",
)
DRIVER_FRAMES = (b"[nvidia", b"mlx5", b"[efa")
AFTER_A_GPU_ADDRESS = (b"AER:",)
ONLY_INFO = (b"DMAR", b"AMD-Vi", b"arm-smmu", b"ia: probe")
DUMP_HEADERS = (
    *(b"INFO: task", b"INFO: rcu", b"BUG: ", b"BUG at", b"Oops", b"e:D stack:", b"LOCKUP", b"panic - "),
    *(b"protection fault", b"opcode: ", b"divide error", b"Unable to handle"),
)
JOURNAL_BYTES = (b'"MESSAGE":[', b'"MESSAGE": [', b'"MESSAGE" : [')

SMI_TABLE = ("| 0000", "|  0000", "|   0000", "|0000", ".0 Off", ".0  On")
SMI_QUERY = ("NVSMI LOG", "GPU 0", "Remapped Rows", "Recovery Action", "Reset Status", "Fabric")
SMI_XML = ("<gpu id=",)
SMI_CSV = (".gpu", "bus_id", "remapped_rows.", "ecc.errors.", "pstate", "power.draw", "y.used", "_recovery_action")
SMI_ERRORS = ("device handle", "No devices were", "-SMI has", "NVML: ", "[GPU ", "ROM is corrupted")
LSPCI = ("(rev ff)", "header type 7f", ": NVIDIA Corp", "Mellanox Tech")
FABRIC_MANAGER = ("cmanager", "[tid ", "abric manager", "abric Manager", "NVSwitch")
NCCL_STATUS = ("Job summary", "Communicators...", '"nccl_version"', "MISMATCH", "INCOMPLETE")
PYTORCH = ("[rank", "GroupNCCL", "llective", "A error: ", "Root Cause (")

TOOLS = tuple(
    word.encode()
    for words in (SMI_TABLE, SMI_QUERY, SMI_XML, SMI_CSV, SMI_ERRORS, LSPCI, FABRIC_MANAGER, NCCL_STATUS, PYTORCH)
    for word in words
)
"""The words of every reader but the kernel log's."""
