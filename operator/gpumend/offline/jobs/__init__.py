"""What a training job leaves behind when it hangs: the status output of NCCL, and the logs of PyTorch."""
