"""A child process that hands messages to Apprise.

Apprise is large, blocks, and logs what it talks to. Here its memory is given back, a receiver that hangs can be
killed, and nothing that it says reaches a log. Addresses come on stdin, so they show in no process listing.
"""

import json
import os
import sys
from concurrent.futures import ThreadPoolExecutor

SENT, FAILED, INVALID = "sent", "failed", "invalid"


def main() -> None:
    import apprise

    def send(index: int, receiver: apprise.Apprise, message: dict[str, str]) -> None:
        kind, text = apprise.NotifyType(message["severity"]), apprise.NotifyFormat.TEXT
        sent = len(receiver) and receiver.notify(message["body"], message["title"], kind, body_format=text)
        os.write(1, f"{index} {SENT if sent else FAILED if len(receiver) else INVALID}\n".encode())

    messages = json.load(sys.stdin)
    with ThreadPoolExecutor(len(messages)) as threads:
        for index, message in enumerate(messages):
            threads.submit(send, index, apprise.Apprise(message["url"]), message)


if __name__ == "__main__":
    main()
