"""Stands in for nvidia-smi. Its first argument is a JSON file with its GPUs' state and the failures to act out."""

import json
import sys
import time

IN_USE = "The following GPUs could not be reset:\n  GPU 00000000:00:00.0: In use by another client\n\nMore words."


def answer(state: dict, arguments: list[str]) -> tuple[int, str]:
    persistent = set(state["persistent"])
    gpus = set(arguments[1].split(",")) if arguments[0] == "-i" else set()
    if "-pm" in arguments:
        if arguments[-1] in state.get("refuse_pm", ""):
            return 255, "Unable to set persistence mode"
        state["persistent"] = sorted(persistent | gpus if arguments[-1] == "1" else persistent - gpus)
        return 0, "All done."
    if "--query-gpu=persistence_mode" in arguments:
        return 0, "Enabled" if gpus <= persistent else "Disabled"
    gpus = set(arguments[2].split(",")) if arguments[1:] else persistent
    if gpus & persistent:
        return 255, IN_USE
    if state.get("busy_for"):
        state["busy_for"] -= 1
        return 255, IN_USE
    time.sleep(state.get("takes", 0))
    return state.get("reset", (0, "GPU 00000000:00:00.0 was successfully reset."))


if __name__ == "__main__":
    with open(sys.argv[1]) as file:
        state = json.load(file)
    code, words = answer(state, sys.argv[2:])
    with open(sys.argv[1], "w") as file:
        json.dump(state, file)
    print(words)
    sys.exit(code)
