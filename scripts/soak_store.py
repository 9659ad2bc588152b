"""One publisher and several subscribers on one store, while processes are killed and objects damaged at random.

After every pull, a subscriber's weights are compared with what the trainer had at that version. POSIX only.
"""

import argparse
import contextlib
import hashlib
import json
import multiprocessing
import random
import sys
import tempfile
import time
from pathlib import Path

import fsspec
import torch

from gst_cli.base import bucket, machine
from gst_cli.sync import DamagedStoreError, Publisher, Subscriber
from gst_cli.sync.store import parts

sys.path.append(str(Path(__file__).resolve().parents[1] / "tests"))
import s3_server

FORK = multiprocessing.get_context("fork")  # from this warm process, so that a restart costs no import
VALUES = 24_000
LEASE_SECONDS = 2.0


def model(values: torch.Tensor, version: int) -> dict[str, torch.Tensor]:
    embedding = values[:9000].view(90, 100)
    return {"embedding": embedding, "body": values[9000:], "head": embedding, "step": torch.tensor(version)}


def fingerprint(state: dict[str, torch.Tensor]) -> str:
    return hashlib.sha256(b"".join(state[name].view(-1).view(torch.uint8).numpy() for name in state)).hexdigest()


class Soak:
    def __init__(self, args: argparse.Namespace, url: str, options: dict) -> None:
        self.args, self.url, self.options = args, url, options
        steps = torch.randn(args.versions + 1, VALUES, generator=torch.Generator().manual_seed(args.seed))
        self.masters = 0.05 * steps[0] + 2e-5 * steps.cumsum(0)
        self.truth = [fingerprint(model(master.bfloat16(), number)) for number, master in enumerate(self.masters)]
        # Each has one writer and no lock, which a killed process would keep.
        self.published, self.allowed, self.peak_bytes = (FORK.RawValue("q", 1) for _ in range(3))
        self.held, self.pulls, self.refusals = (FORK.RawArray("q", args.subscribers) for _ in range(3))

    def files(self) -> tuple[fsspec.AbstractFileSystem, str]:
        return fsspec.url_to_fs(self.url, **self.options, skip_instance_cache=True, use_listings_cache=False)

    def publish(self) -> None:
        (system, root), remove = self.files(), bucket.Bucket.remove

        def measure_and_remove(place: bucket.Bucket, names: list[str]) -> None:  # the store is largest just then
            if any(name.startswith("objects/") for name in names):
                with contextlib.suppress(FileNotFoundError):
                    size = sum(entry["size"] for entry in system.find(root, detail=True).values())
                    self.peak_bytes.value = max(self.peak_bytes.value, size)
            remove(place, names)

        bucket.Bucket.remove = measure_and_remove
        with Publisher(self.url, lease_seconds=LEASE_SECONDS, storage_options=self.options) as publisher:
            version = self.published.value = Subscriber(self.url, storage_options=self.options).newest()
            while version < self.args.versions:
                if version < self.allowed.value:
                    version += 1
                    assert publisher.publish(model(self.masters[version], version)) == version
                    self.published.value = version
                time.sleep(0.005)

    def subscribe(self, number: int) -> None:
        """It starts from noise, or from the last version that it held, as if from a checkpoint of its own."""
        last = self.held[number] * random.SystemRandom().randrange(2)
        state = model((self.masters[last] if last else torch.randn(VALUES)).bfloat16(), last)
        subscriber, expected = Subscriber(self.url, storage_options=self.options), fingerprint(state)
        while subscriber.version < self.args.versions and subscriber.wait():
            try:
                expected = self.truth[subscriber.pull(state)]
                self.pulls[number] += 1
            except DamagedStoreError:
                self.refusals[number] += 1
                time.sleep(0.05)
            assert fingerprint(state) == expected, f"subscriber {number} holds weights that were not published"
            self.held[number] = subscriber.version

    def start(self, who: int) -> multiprocessing.Process:
        process = FORK.Process(target=self.publish) if who < 0 else FORK.Process(target=self.subscribe, args=(who,))
        process.start()
        return process

    def damage(self, chance: random.Random, system: fsspec.AbstractFileSystem, root: str) -> None:
        name = chance.choice(sorted(system.ls(f"{root}/gst-store/objects", detail=False))[-6:])
        with contextlib.suppress(FileNotFoundError):
            data = system.cat_file(name)
            system.rm_file(name) if chance.random() < 0.5 else system.pipe_file(name, data[:-1] + b"!!")

    def run(self) -> dict:
        args, chance, (system, root) = self.args, random.Random(self.args.seed), self.files()
        with Publisher(self.url, storage_options=self.options) as first:  # two versions, to load every kernel
            state, subscriber = (
                model(torch.zeros(VALUES).bfloat16(), 0),
                Subscriber(self.url, storage_options=self.options),
            )
            for version in (1, 2):
                first.publish(model(self.masters[version], version))
                subscriber.pull(state)
        events = [(chance.randrange(2, args.versions - 3), "kill") for _ in range(args.kills)]
        events += [(chance.randrange(2, args.versions * 2 // 3), "damage") for _ in range(args.damages)]
        processes = {who: self.start(who) for who in range(-1, args.subscribers)}
        kills = {"publisher": 0, "subscribers": 0}

        def wait_until(condition) -> None:
            deadline = time.monotonic() + 300
            while True:
                done = condition()
                if any(process.exitcode for process in processes.values()) or time.monotonic() > deadline:
                    raise SystemExit(f"the soak failed at version {self.published.value}")
                if done:
                    return
                time.sleep(0.005)

        try:
            for version, event in sorted(events):
                self.allowed.value = version + 3
                wait_until(lambda due=version: self.published.value >= due)
                time.sleep(chance.uniform(0, 0.03))
                if event == "damage":
                    self.damage(chance, system, root)
                    continue
                who = -1 if chance.random() < 0.4 else chance.randrange(args.subscribers)
                processes[who].kill()
                processes[who].join()
                if processes[who].exitcode != -9:
                    raise SystemExit(f"a process ended by itself at version {self.published.value}")
                processes[who] = self.start(who)
                kills["publisher" if who < 0 else "subscribers"] += 1
            self.allowed.value = args.versions
            wait_until(lambda: not any(process.is_alive() for process in processes.values()))
        finally:
            for process in processes.values():
                process.kill()
        return {
            "versions_held": list(self.held),
            "kills": kills,
            "pulls_checked": sum(self.pulls),
            "pulls_refused": sum(self.refusals),
            "peak_over_model": round(self.peak_bytes.value / (2 * VALUES + 8), 2),
        }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--s3", action="store_true", help="through MinIO, and not a folder")
    for name, default in {"subscribers": 8, "versions": 500, "kills": 200, "damages": 20, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    args = parser.parse_args()
    machine.use_threads(1)
    parts.PART_BYTES, parts.MAX_PARTS_PER_OBJECT = 1 << 13, 3  # so that a kill can fall between a version's objects
    with contextlib.ExitStack() as stack:
        url, options = stack.enter_context(tempfile.TemporaryDirectory()), {}
        if args.s3:
            server = stack.enter_context(s3_server.running(url))
            url, options = f"s3://{s3_server.BUCKET}/soak", s3_server.options(server.port)
        print(json.dumps(Soak(args, url, options).run()))


if __name__ == "__main__":
    main()
