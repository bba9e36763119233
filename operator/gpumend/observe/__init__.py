"""Metrics, Events, notifications and logs."""
