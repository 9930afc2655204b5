"""Streaming clients of a server on loopback, in a process that imports only the standard library.

It reads one line of JSON, with the port and each client's requests, and says that it is ready. At
the next line it starts, and at the end it prints what each request took.
"""

import http.client
import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any


def run_client(port: int, requests: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Sends each request when the last has ended. Times are those of the machine's one clock."""
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=600)
    results = []
    for request in requests:
        body = json.dumps(request | {"stream": True, "stream_options": {"include_usage": True}})
        start, times, text, tokens = time.monotonic(), [], "", None
        connection.request("POST", "/v1/chat/completions", body.encode())
        response = connection.getresponse()
        if response.status != 200:
            raise RuntimeError(response.read().decode())
        for line in response:
            if not line.startswith(b"data: {"):
                continue
            event = json.loads(line.removeprefix(b"data: "))
            if "error" in event:
                raise RuntimeError(event["error"]["message"])
            if event["usage"]:
                tokens = event["usage"]["completion_tokens"]
            elif piece := event["choices"][0]["delta"].get("content"):
                times.append(time.monotonic())
                text += piece
        results.append({"start": start, "times": times, "text": text, "tokens": tokens})
    connection.close()
    return results


def main() -> None:
    port, clients = json.loads(input())
    print("ready", flush=True)
    input()
    with ThreadPoolExecutor(len(clients)) as pool:
        results = [result for own in pool.map(partial(run_client, port), clients) for result in own]
    json.dump({"end": time.monotonic(), "results": results}, sys.stdout)


if __name__ == "__main__":
    main()
