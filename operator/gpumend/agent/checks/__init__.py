"""The checks that the agent runs. table.py lists them."""
