"""A peer for benchmark_speed.py: plain dense TD3 on a GPU, made fast in the manner of LeanRL.

The twin critics are one batched product, Adam is fused, the replay buffer is on the device, and acting, the critics'
update and the actor's are a CUDA graph each. It has no acting copy, keeps no log, and never waits for a loss.
"""

import copy
import json
import sys
import time
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import gymnasium
import torch
from torch import Tensor, nn

SETTLING_STEPS = 20


class Stack(nn.Module):
    """Some MLPs of one shape, which take the same input."""

    def __init__(self, count: int, sizes: list[int]) -> None:
        super().__init__()
        self.weights = nn.ParameterList(
            torch.empty(count, i, o).uniform_(-(i**-0.5), i**-0.5) for i, o in pairwise(sizes)
        )
        self.biases = nn.ParameterList(torch.zeros(count, 1, width) for width in sizes[1:])

    def forward(self, inputs: Tensor, count: int = 1) -> Tensor:
        inputs = inputs.expand(count, -1, -1)
        for number, (weight, bias) in enumerate(zip(self.weights, self.biases, strict=True)):
            own = (bias, weight) if count == len(weight) else (bias[:count], weight[:count])
            inputs = torch.baddbmm(own[0], inputs.relu() if number else inputs, own[1])
        return inputs


def graphed(work: Callable[[], object]) -> Callable[[], None]:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        work()
    with torch.cuda.graph(graph, stream=stream):
        work()
    return graph.replay


def steps_per_second(config: dict) -> float:
    algo, env = config["algo"], gymnasium.wrappers.RescaleAction(gymnasium.make(config["env"]["id"]), -1.0, 1.0)
    states, actions, batch = *env.observation_space.shape, *env.action_space.shape, algo["batch_size"]
    torch.set_default_device(config["device"])
    actor, critics = (
        Stack(1, [states, *algo["hidden_sizes"], actions]),
        Stack(2, [states + actions, *algo["hidden_sizes"], 1]),
    )
    slow_actor, slow_critics = copy.deepcopy(actor), copy.deepcopy(critics)
    adams = {
        net: torch.optim.Adam(net.parameters(), algo["learning_rate"], fused=True, capturable=True)
        for net in (actor, critics)
    }
    widths = [states + actions, states, 1, 1]
    replay, filled, rows = torch.zeros(config["steps"], sum(widths)), torch.ones(()), torch.zeros(batch, sum(widths))
    seen, chosen = torch.zeros(1, states), torch.zeros(actions)

    def descend(network: Stack, loss: Tensor) -> None:
        adams[network].zero_grad()
        loss.backward(inputs=list(network.parameters()))
        adams[network].step()

    def update_critics() -> None:
        rows.copy_(replay[(torch.rand(batch) * filled).long()])
        now, following, reward, goes_on = rows.split(widths, 1)
        with torch.no_grad():
            noise = (algo["target_noise"] * torch.randn(batch, actions)).clamp(
                -algo["target_noise_clip"], algo["target_noise_clip"]
            )
            action = (slow_actor(following)[0].tanh() + noise).clamp(-1, 1)
            target = reward + algo["gamma"] * goes_on * slow_critics(torch.cat((following, action), 1), 2).amin(0)
        descend(critics, (critics(now, 2) - target).square().sum() / batch)

    def update_actor() -> None:
        descend(actor, -critics(torch.cat((rows[:, :states], actor(rows[:, :states])[0].tanh()), 1)).mean())
        with torch.no_grad():
            slow, fast = (
                [*slow_actor.parameters(), *slow_critics.parameters()],
                [*actor.parameters(), *critics.parameters()],
            )
            torch._foreach_lerp_(slow, fast, algo["tau"])

    @torch.no_grad()
    def choose() -> None:
        chosen.copy_((actor(seen)[0, 0].tanh() + algo["exploration_noise"] * torch.randn(actions)).clamp(-1, 1))

    critic_step, actor_step, act = map(graphed, (update_critics, update_actor, choose))
    torch.set_default_device(None)
    observation, first = env.reset(seed=config["seed"])[0], algo["warmup_steps"] + SETTLING_STEPS
    for step in range(config["steps"]):
        if step == first:
            torch.cuda.synchronize()
            started = time.perf_counter()
        seen.copy_(torch.from_numpy(observation))
        act()
        action = chosen.cpu() if step >= algo["warmup_steps"] else torch.rand(actions) * 2 - 1
        following, reward, terminated, truncated, _ = env.step(action.numpy())
        parts = (
            torch.from_numpy(observation),
            action,
            torch.from_numpy(following),
            torch.tensor([reward, 1 - terminated]),
        )
        replay[step].copy_(torch.cat(parts))
        filled.fill_(step + 1)
        observation = env.reset()[0] if terminated or truncated else following
        if step >= algo["warmup_steps"]:
            critic_step()
            if step % algo["policy_delay"] == 0:
                actor_step()
    torch.cuda.synchronize()
    return (config["steps"] - first) / (time.perf_counter() - started)


if __name__ == "__main__":
    speed = steps_per_second(json.loads(sys.argv[1]))
    Path(sys.argv[2], "summary.json").write_text(json.dumps({"steps_per_second": speed}))
