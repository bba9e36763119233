"""The load test: heats a GPU, and checks its arithmetic, its memory and its copies against known answers."""
