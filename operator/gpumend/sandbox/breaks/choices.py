"""The ways to break a simulated node. The command imports this for its help, so it imports nothing heavy."""

from enum import StrEnum


class What(StrEnum):
    XID = "xid"
    LOG = "log"
    HANG = "hang"
    FAILING_RESET = "failing-reset"
    STUCK = "stuck"
    LAG = "lag"
    CANARY = "canary"
    MISCALCULATE = "miscalculate"
    SLOW = "slow"
    WORN_OUT = "worn-out"
    HEAT = "heat"
    POWER_BRAKE = "power-brake"
    PORT_DOWN = "port-down"
    PORT_FLAP = "port-flap"
    SLOW_LINK = "slow-link"
    NIC_FIRMWARE = "nic-firmware"
    NOTICE = "notice"
    HUNG_JOB = "hung-job"
    LOST_RANK = "lost-rank"
    BUSY_RANK = "busy-rank"
    DEADLOCK = "deadlock"
    IDLE_JOB = "idle-job"
    HUNG_SERVER = "hung-server"
    REJECTS_PODS = "rejects-pods"


class CuredBy(StrEnum):
    RESET = "reset"
    REBOOT = "reboot"
    PERSON = "person"


MEANINGS = {
    What.XID: "a GPU logs the Xid whose code is DETAIL, by default 119",
    What.LOG: "the kernel logs DETAIL, with the GPU's address for {pci}",
    What.HANG: "the driver hangs, and logs nothing",
    What.FAILING_RESET: "a GPU times out, and its reset fails",
    What.STUCK: "a pod's GPUs spin at 100%",
    What.LAG: "one of a pod's GPUs keeps falling to 0%",
    What.CANARY: "the check after a repair cannot run",
    What.MISCALCULATE: "a card gives wrong results in the load test",
    What.SLOW: "a card runs the load test at half speed",
    What.WORN_OUT: "a card's memory has more errors than it can repair",
    What.HEAT: "a fan fails, and a busy GPU slows down",
    What.POWER_BRAKE: "the power supply slows a GPU down",
    What.PORT_DOWN: "an InfiniBand cable fails",
    What.PORT_FLAP: "a port's link drops three times",
    What.SLOW_LINK: "a bad cable makes a network test slow",
    What.NIC_FIRMWARE: "a NIC's firmware dies",
    What.NOTICE: "the cloud gives notice of maintenance",
    What.HUNG_JOB: "the node's rank sleeps, and the rest of its job waits",
    What.LOST_RANK: "a rank's GPU falls off the bus, and its job waits",
    What.BUSY_RANK: "rank 0 saves a checkpoint here, and its job waits",
    What.DEADLOCK: "the node's rank enters a barrier that no other does",
    What.IDLE_JOB: "every rank of the node's job waits for storage",
    What.HUNG_SERVER: "a pod's vLLM engine stops, while requests wait",
    What.REJECTS_PODS: "the kubelet rejects every GPU pod, and is sent three",
}
