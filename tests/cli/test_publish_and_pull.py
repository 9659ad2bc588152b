import json
import re
import subprocess
import sys

import pytest
import safetensors.torch
import torch
import transformers

import tiny_model
from gst_cli.base import files
from gst_cli.base.errors import InputError
from gst_cli.cli import publish, pull
from gst_cli.sync import Publisher, Subscriber
from gst_cli.sync.store import mirror, parts
from harness import TESTS, gst_run
from stores import anchors, bits, files_below, objects


class Places:
    def __init__(self, root):
        self.source, self.store, self.copy = (root / name for name in ("my model", "a=(é),b", "copy"))
        self.model = load(tiny_model.save(self.source))

    def publish(self, *words, shard="4KB"):
        """After a small step."""
        with torch.no_grad():
            for parameter in self.model.parameters():
                parameter += 1e-4 * torch.randn_like(parameter)
        for old in self.source.glob("model*"):
            old.unlink()
        self.model.save_pretrained(self.source, max_shard_size=shard)
        publish.main([f"path={self.source}", f"store={self.store}", *words])

    def pull(self):
        pull.main([f"store={self.store}", f"path={self.copy}"])

    def is_mirrored(self):
        return bits(load(self.copy).state_dict()) == bits(self.model.state_dict())


def load(folder, dtype=torch.bfloat16):
    model, report = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=dtype, output_loading_info=True)
    assert not any(report.values())
    return model


def visible(folder):
    return {name: data for name, data in files_below(folder).items() if not name.startswith(".")}


@pytest.fixture
def places(tmp_path, monkeypatch):
    monkeypatch.setattr(parts, "PART_BYTES", 1000)
    monkeypatch.setattr(parts, "MAX_PARTS_PER_OBJECT", 4)
    return Places(tmp_path)


def test_sharded_tied_model_is_mirrored_version_after_version(places, capsys):
    for version, shard in enumerate(["4KB", "4KB", "1MB", "6KB"], 1):
        places.publish(shard=shard)
        places.pull()
        assert places.is_mirrored()
        assert visible(places.copy).keys() == visible(places.source).keys()
        start = "the anchor of version 1" if version == 1 else f"version {version - 1}"
        shown = capsys.readouterr()
        assert shown.out.endswith(f"is now at version {version}, from {start}\n")
        assert re.search(r"sending an? \w+ .*pulling .* kB", shown.err, re.DOTALL)
    assert transformers.AutoTokenizer.from_pretrained(places.copy)("12+3")["input_ids"] == [1, 2, 10, 3]
    stamps = [path.stat().st_ino for path in sorted(places.copy.iterdir())]
    places.pull()
    assert "already at version 4" in capsys.readouterr().out
    assert stamps == [path.stat().st_ino for path in sorted(places.copy.iterdir())]
    worker = load(places.source).apply(lambda module: getattr(module, "reset_parameters", lambda: None)())
    Subscriber(places.store).pull(worker.state_dict())
    assert bits(worker.state_dict()) == bits(places.model.state_dict())


@pytest.mark.parametrize("shard_bytes", [3000, 10**9])
def test_trainers_state_dict_becomes_a_folder_and_the_command_carries_it_on(places, monkeypatch, shard_bytes):
    monkeypatch.setattr(mirror, "SHARD_BYTES", shard_bytes)
    Publisher(places.store, files=places.source).publish(places.model.state_dict())
    places.pull()
    assert places.is_mirrored()
    assert (places.copy / "model.safetensors").exists() == (shard_bytes > 3000)
    places.publish()
    places.pull()
    assert places.is_mirrored()
    assert anchors(places.store) == [1]


def test_publisher_keeps_the_files_of_the_model_that_it_carries_on(places):
    places.publish()
    places.pull()
    with Publisher(places.store) as publisher:
        publisher.publish(places.model.state_dict())
    places.pull()
    assert places.is_mirrored()
    with Publisher(places.store) as publisher:
        publisher.publish({"other": torch.ones(4)})
    places.pull()
    assert list(visible(places.copy)) == ["model.safetensors"]


def test_floats_are_rounded_with_a_notice_unless_kept(places, capsys):
    places.model.float()
    (places.source / "optimizer.pt").write_text("state")
    for words, dtype in (([], torch.bfloat16), (["dtype=keep"], torch.float32)):
        places.publish(*words, shard="1MB")
        places.pull()
        ours, theirs = (
            safetensors.torch.load_file(path / "model.safetensors") for path in (places.copy, places.source)
        )
        assert bits(ours) == bits({name: tensor.to(dtype) for name, tensor in theirs.items()})
        notices = capsys.readouterr().err
        assert ("float32 weights are published as bf16" in notices) == (not words)
        assert "not published: optimizer.pt" in notices


@pytest.mark.parametrize("name", ["config.json", "model.safetensors", "model.safetensors.index.json"])
@pytest.mark.parametrize("pulled_before", [False, True])
def test_users_file_is_never_replaced(places, name, pulled_before):
    places.publish()
    places.pull() if pulled_before else places.copy.mkdir()
    (places.copy / name).write_text("mine")
    before = visible(places.copy)
    with pytest.raises(InputError, match=f"{name} would be overwritten"):
        places.pull()
    assert visible(places.copy) == before


def test_files_come_and_go_with_the_store_but_for_the_users(places):
    for name in ("a.txt", "b.txt", "c.txt"):
        (places.source / name).write_text("published")
    places.publish()
    places.pull()
    mine = {
        "b.txt": b"edited",
        "notes.txt": b"mine",
        "adapter.safetensors": safetensors.torch.save({"w": torch.ones(1)}),
    }
    for name, data in mine.items():
        (places.copy / name).write_bytes(data)
    (places.source / "a.txt").unlink()
    (places.source / "b.txt").unlink()
    (places.source / "c.txt").write_text("changed")
    places.publish()
    places.pull()
    assert visible(places.copy).items() > (mine | {"c.txt": b"changed"}).items()
    assert not (places.copy / "a.txt").exists()


def test_pulled_shard_that_the_user_copied_or_saved_again_is_theirs(places):
    places.publish(shard="1MB")
    places.pull()
    shard, kept = places.copy / "model.safetensors", places.copy / "best.safetensors"
    kept.write_bytes(first := shard.read_bytes())
    places.publish(shard="1MB")
    places.pull()
    assert kept.read_bytes() == first
    assert places.is_mirrored()
    with safetensors.safe_open(shard, "pt") as opened:
        metadata = opened.metadata()
    for _ in range(8):  # the library writes the metadata in any order
        shard.write_bytes(safetensors.torch.save({"w": torch.ones(1)}, metadata))
        with pytest.raises(InputError, match="would be overwritten"):
            places.pull()


def test_damaged_store_leaves_the_folder_and_a_damaged_folder_is_repaired(places):
    places.publish()
    places.pull()
    places.publish()
    objects(places.store, "*.patch.*")[-1].unlink()
    before = files_below(places.copy)
    with pytest.raises(InputError, match="patch of version 2 is missing"):
        places.pull()
    assert files_below(places.copy) == before
    places.publish()
    for harm in (lambda data: data[:-1], lambda data: data[:-1] + bytes([data[-1] ^ 1])):
        shard = max(places.copy.glob("*.safetensors"))
        shard.write_bytes(harm(shard.read_bytes()))
        places.pull()
        assert places.is_mirrored()


def test_pull_that_dies_between_shards_leaves_no_mixture_that_opens(places, monkeypatch):
    places.publish()
    places.pull()
    places.publish()
    rename = files.rename_durably

    def dying(source, target):
        if target.name.startswith("model-00002"):
            raise KeyboardInterrupt
        rename(source, target)

    with monkeypatch.context() as patch:
        patch.setattr(files, "rename_durably", dying)
        with pytest.raises(KeyboardInterrupt):
            places.pull()
    with pytest.raises(OSError, match="no file named"):
        load(places.copy)
    places.pull()
    assert places.is_mirrored()


@pytest.mark.parametrize(
    ("contents", "word", "message"),
    [
        ({"pytorch_model.bin": b""}, "", "has no .safetensors file"),
        ({"model.safetensors": safetensors.torch.save({"w": torch.ones(4)})[:-1]}, "", "not a whole safetensors"),
        ({"model.safetensors": safetensors.torch.save({"w": torch.tensor(torch.nan)})}, "", "w is not finite"),
        ({"model.safetensors": safetensors.torch.save({})}, "", "have 0 bytes"),
        ({"model.safetensors.index.json": {"weight_map": {"w": "a.safetensors"}}}, "", "a.safetensors .* missing"),
        ({"model.safetensors.index.json": {"weight_map": {"w": "../a.safetensors"}}}, "", "in its own folder"),
        ({f"{n}.safetensors": safetensors.torch.save({"w": torch.ones(4)}) for n in "ab"}, "", "w is in both"),
        ({}, "dtype=bf61", "did you mean bf16"),
        ({}, "stor=x", "did you mean store"),
    ],
)
def test_bad_folder_is_named_and_nothing_is_published(tmp_path, contents, word, message):
    for name, data in contents.items():
        (tmp_path / name).write_bytes(data if isinstance(data, bytes) else json.dumps(data).encode())
    with pytest.raises(InputError, match=message):
        publish.main([f"path={tmp_path}", f"store={tmp_path}/store", *word.split()])
    assert Subscriber(tmp_path / "store").newest() == 0


def test_real_command_refuses_a_secret_with_one_line(tmp_path):
    result = gst_run("command=pull", "store=memory://key:hunter2@a/b", "path=copy", cwd=tmp_path)
    assert (result.returncode, result.stderr.count("\n"), list(tmp_path.iterdir())) == (2, 1, [])
    assert "no credentials" in result.stderr
    assert "hunter2" not in result.stderr


def test_example_runs_as_the_docs_say(tmp_path):
    command = re.search(
        r"^python (examples/\S+) \S+ \S+$", (TESTS.parent / "docs" / "stores.md").read_text(), re.MULTILINE
    )
    model = tiny_model.save(tmp_path / "model")
    lines = subprocess.check_output([sys.executable, TESTS.parent / command[1], model, tmp_path / "store"], text=True)
    assert "worker, version 6: '12+31=" in lines
    assert bits(Subscriber(tmp_path / "store").read()).keys() == load(model).state_dict().keys()
    assert bits(Subscriber(tmp_path / "store").read()) != bits(load(model).state_dict())
