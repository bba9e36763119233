"""The planner for one job: whether it hangs, who is to blame, and its restart. `decide` is the way in."""
