"""One node's turn in planned work. It goes through a repair's phases, but never climbs the ladder."""
