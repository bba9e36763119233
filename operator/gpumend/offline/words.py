"""The words of each tool's output. A reader is given only the lines that hold one of its words, and those it asks for.

They stand apart from the readers, which are loaded only when a file has such a line.
"""

import re

SMI_TABLE = ("| 0000", "|  0000", "|   0000", "|0000", ".0 Off", ".0  On")
SMI_QUERY = ("NVSMI LOG", "GPU 0", "Remapped Rows", "Recovery Action", "Reset Status", "Fabric")
SMI_XML = ("<gpu id=",)
SMI_CSV = (
    *(".gpu", "bus_id", "remapped_rows.", "ecc.errors."),
    *("pstate", "power.draw", "memory.used", "_recovery_action"),
    *(".GPU", ".Gpu", "REMAPPED_ROWS.", "Remapped_Rows."),
)
SMI_ERRORS = ("device handle", "No devices were", "-SMI has", "NVML: ", "[GPU ", "ROM is corrupted")
LSPCI = ("(rev ff)", "header type 7f", ": NVIDIA Corp", "Mellanox Tech")
FABRIC_MANAGER = ("fabricmanager", "[tid ", "fabric manager", "NVSwitch")
NCCL_STATUS = ("Job summary", "Communicators...", '"nccl_version"', "MISMATCH", "INCOMPLETE")
PYTORCH = ("[rank", "GroupNCCL", "collective", "Collective", "CUDA error: ", "Root Cause (")

TOOLS = (*SMI_TABLE, *SMI_QUERY, *SMI_XML, *SMI_CSV, *SMI_ERRORS, *LSPCI, *FABRIC_MANAGER, *NCCL_STATUS, *PYTORCH)
ANY = re.compile("|".join(map(re.escape, TOOLS)))
