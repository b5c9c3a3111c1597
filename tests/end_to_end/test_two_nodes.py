"""Two torchrun nodes that share only a disk and one link."""

import shutil
import subprocess
import sys
from contextlib import ExitStack, suppress
from functools import partial
from pathlib import Path

import psutil
import pytest

from scripts.drill.job import Job, wait_for

TOY = ["batch.shards=2", "trainer.max_steps=12", "checkpoint.every_steps=4", "trainer.rehearse=false"]


@pytest.fixture
def namespaces():
    """For each of two network namespaces, the words that run a command in it. A veth pair joins them."""
    tools = all(map(shutil.which, ["unshare", "nsenter", "ip"]))
    if not tools or subprocess.run(["unshare", "--net", "true"], capture_output=True).returncode:
        pytest.skip("Needs the right to make network namespaces.")
    with ExitStack() as stack:
        command, pipes = ["unshare", "--net", "sh", "-c", "echo; exec cat"], dict.fromkeys(["stdin", "stdout"], -1)
        holders = [stack.enter_context(subprocess.Popen(command, **pipes)) for _ in range(2)]
        assert all(holder.stdout.readline() for holder in holders)  # they are now in namespaces of their own
        within = [["nsenter", f"--target={holder.pid}", "--net"] for holder in holders]
        link = f"ip link add wire type veth peer name wire netns {holders[1].pid}"
        subprocess.run([*within[0], *link.split()], check=True)
        for number, words in enumerate(within, 1):
            setup = f"ip address add 192.0.2.{number}/24 dev wire && ip link set wire up && ip link set lo up"
            subprocess.run([*words, "sh", "-c", setup], check=True)
        yield within


def kill(node):
    """torchrun gives its workers sessions of their own."""
    with suppress(psutil.NoSuchProcess):
        for process in [agent := psutil.Process(node.process.pid), *agent.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                process.kill()
    node.process.wait()


@pytest.mark.slow
def test_they_check_in_parts_and_train_although_one_is_killed_in_each(new_job, namespaces, tmp_path, request):
    (alone := new_job(*TOY, f"data.cache_dir={tmp_path / 'own'}")).finish()
    nodes = [new_job(*TOY, f"data.cache_dir={tmp_path / 'shared'}") for _ in namespaces]
    nodes[1].run, counts = nodes[0].run, tmp_path / "counts"
    for node, words in zip(nodes, namespaces, strict=True):
        node.spawn = partial(lambda node, words, command, env: Job.spawn(node, [*words, *command], env), node, words)
        request.addfinalizer(lambda node=node: node.process.poll() is None and kill(node))

    def start(*script, **second):
        for rank, node in enumerate(nodes):
            torchrun = ["-m", "torch.distributed.run", "--nnodes=2", f"--node-rank={rank}", "--master-addr=192.0.2.1"]
            environment = {"GLOO_SOCKET_IFNAME": "wire", "COUNTS": str(counts)} | (second if rank else {})
            node.start(launcher=[*torchrun, *script], environment=environment)

    def finish():
        assert [node.wait() for node in nodes] == [0, 0], nodes[0].output + nodes[1].output

    def decoded():
        return [line.split() for line in counts.read_text().splitlines() if len(line) > 30]

    counts.touch()
    for node in nodes:
        node.arguments.insert(0, "check")
    start(script := str(Path(__file__).with_name("counted_check.py")), HANG_AT="5")
    wait_for(lambda: "hangs" in counts.read_text() and len(decoded()) == 11 + 4, "the first node's part")
    for node in reversed(nodes):  # a scheduler ends a job that has lost a node
        kill(node)
    counts.write_text(counts.read_text() + "began\n")  # only one part has work left
    start(script)
    finish()
    assert len(decoded()) == len({digest for _, digest in decoded()}) == 21
    assert "The corpus is ready" in nodes[0].output

    for node in nodes:
        node.arguments.remove("check")
    indexes = list(tmp_path.glob("shared/corpora/*/*.index"))
    nodes[1].order("hang", rank=1, steps=[7])
    start()
    nodes[1].wait_for_step(7, rank=1)
    kill(nodes[1])
    assert nodes[0].wait()
    start()
    finish()
    assert "after step 4" in nodes[0].output
    assert list(tmp_path.glob("shared/corpora/*/*.index")) == indexes  # neither start checked the corpus again
    assert nodes[0].distance(alone) == 0


@pytest.mark.long
def test_the_tasks_of_the_submitit_launcher_take_a_part_each(spoken_corpus, tmp_path):
    words = ["check", "--multirun", "hydra/launcher=submitit_local", "hydra.launcher.tasks_per_node=2"]
    words += ["recipe=vits_ms", "size=tiny", f"data.path={spoken_corpus}", f"data.cache_dir={tmp_path / 'cache'}"]
    subprocess.run(
        [sys.executable, "-m", "tts_trainer", *words, f"run_dir={tmp_path}", "speaker_encoder=null"], check=True
    )
    said = [log.read_text() for log in sorted(tmp_path.rglob("*_log.out"))]
    assert ["The corpus is ready" in one for one in said] == [True, False]
    assert all("".join(said).count(f"Part {part} of 2: reading the audio") == 1 for part in (1, 2))
