"""The commands for the person on call. Only `commands` and `options` are imported before one of them runs."""
