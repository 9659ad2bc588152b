"""Small models and ways to look into a store that do not go through the code under test."""

import json
import zlib

import torch


def walk(count, size=3000, rate=3e-5, seed=0):
    """An fp32 trainer's states, with a tied embedding and a counter. `walk(n)[v]` is meant for version v."""
    steps = torch.randn(count + 1, size, generator=torch.Generator().manual_seed(seed))
    states = []
    for number, values in enumerate(0.05 * steps[0] + rate * steps.cumsum(0)):
        embedding = values[: size // 3].view(10, -1)
        states.append({"embed": embedding, "body": values[size // 3 :], "a_head": embedding, "n": torch.tensor(number)})
    return states


def rounded(state):
    """As a worker holds it: in bf16, in memory of its own, and tied alike."""
    made = {id(tensor): tensor.bfloat16() if tensor.is_floating_point() else tensor for tensor in state.values()}
    made = {key: tensor.clone() for key, tensor in made.items()}
    return {name: made[id(tensor)] for name, tensor in state.items()}


def blank(state):
    return {name: tensor.zero_() for name, tensor in rounded(state).items()}


def bits(state):
    flat = {name: tensor.detach().contiguous().view(-1).clone() for name, tensor in state.items()}
    return {name: (t.dtype, state[name].shape, bytes(t.view(torch.uint8).numpy())) for name, t in flat.items()}


def objects(store, pattern="*"):
    return sorted((store / "gst-store" / "objects").glob(pattern))


def index(store):
    return json.loads(zlib.decompress((store / "gst-store" / "index").read_bytes().partition(b"\n")[2]))


def anchors(store):
    return [version["number"] for version in index(store)["versions"] if "anchor_bytes" in version]


def files_below(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}
