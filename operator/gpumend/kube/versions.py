"""What can be told from two resourceVersions."""


def older(version: str, than: str) -> bool:
    """Whether `version` looks like the earlier of the two.

    Only a hint. Versions need not be numbers, and they go back when etcd is restored, so a consistent read wins.
    """
    return version.isdecimal() and than.isdecimal() and int(version) < int(than)
