"""Runs a training command in several processes on this machine, as torchrun does on Linux.

    python -m cliplab.parallel 2 train --from_scratch --dataset=cifar10 --out=runs/two

PyTorch's builds for Windows cannot start torchrun.
"""

import os
import socket
import subprocess
import sys
import time

import psutil


def run_in_processes(count: int, arguments: list[str]) -> int:
    """Run Python `count` times. If one fails, the others would wait for ever, and are stopped."""
    with socket.create_server(("127.0.0.1", 0)) as unused:
        port = unused.getsockname()[1]
    threads = max(1, (psutil.cpu_count(logical=False) or 1) // count)
    shared = {"WORLD_SIZE": count, "LOCAL_WORLD_SIZE": count, "OMP_NUM_THREADS": threads}
    shared_text = {name: str(value) for name, value in shared.items()}
    shared_text |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
    command = [sys.executable, *arguments]
    processes = [
        subprocess.Popen(command, env=os.environ | shared_text | {"RANK": rank, "LOCAL_RANK": rank})
        for rank in map(str, range(count))
    ]
    try:
        while not any(statuses := [each.poll() for each in processes]) and None in statuses:
            time.sleep(0.1)
        return next(filter(None, statuses), 0)
    except KeyboardInterrupt:
        return 130
    finally:
        for process in processes:
            process.kill()


if __name__ == "__main__":
    number, *words = sys.argv[1:] or [""]
    if not (
        number.isdecimal() and 1 <= int(number) <= 64 and {"train", "train-vit"} & {*words[:2]}
    ):
        sys.exit("Error: give the number of processes (1 to 64), and then a command that trains.")
    sys.exit(run_in_processes(int(number), ["-m", "cliplab", *words]))
