"""Train a language model, while a worker in another process follows it: python store_training.py MODEL STORE"""

import multiprocessing
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from gst_cli.sync import Publisher, Subscriber

STEPS = 5


def work(name: str, store: str, last_version: int) -> None:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.bfloat16)
    tokenizer = AutoTokenizer.from_pretrained(name)
    prompt = tokenizer("12+31=", return_tensors="pt")["input_ids"]
    subscriber = Subscriber(store)
    while subscriber.version < last_version and subscriber.wait():
        version = subscriber.pull(model.state_dict())  # in place
        answer = model.generate(prompt, max_new_tokens=2, do_sample=False)[0]
        print(f"worker, version {version}: {tokenizer.decode(answer)!r}", flush=True)


def train(name: str, store: str) -> None:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    tokens = AutoTokenizer.from_pretrained(name)("12+31=43", return_tensors="pt")["input_ids"]
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-6)
    with Publisher(store) as publisher:
        last_version = publisher.publish(model.state_dict()) + STEPS
        worker = multiprocessing.get_context("spawn").Process(
            target=work, args=(name, store, last_version), daemon=True
        )
        worker.start()
        for _ in range(STEPS):
            model(tokens, labels=tokens).loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            print(f"trainer, version {publisher.publish(model.state_dict())}", flush=True)
    worker.join()


if __name__ == "__main__":
    train(*sys.argv[1:])
