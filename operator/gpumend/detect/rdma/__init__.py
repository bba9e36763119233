"""Rules for RDMA ports: InfiniBand, RoCE and EFA."""
