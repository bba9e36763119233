"""Where a node stands: the labels that name its rack and its switch."""

from typing import Annotated

from pydantic import Field

from gpumend.api.base import Model

_Labels = Annotated[list[Annotated[str, Field(min_length=1, max_length=317)]], Field(max_length=16)]


class TopologyLabels(Model):
    rack: _Labels = [
        "nvidia.com/gpu.clique",
        "accelerator.topograph.run/domain",
        "network.topology.nvidia.com/accelerator",
        "topology.k8s.aws/ultraserver-id",
        "oci.oraclecloud.com/host.gpu_memory_fabric_id",
    ]
    """Node labels that name the NVLink clique, such as an NVL72 rack. The first that a node has applies."""
    switch: _Labels = [
        "fabric.topograph.run/tier-0",
        "network.topology.nvidia.com/leaf",
        "cloud.google.com/gce-topology-subblock",
        "topology.k8s.aws/network-node-layer-3",
        "oci.oraclecloud.com/rdma.local_block_id",
    ]
    """Node labels that name the nearest network switch. The first that a node has applies."""
