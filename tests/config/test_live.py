"""Reloading from a real file."""

import asyncio
import os
import threading
from contextlib import asynccontextmanager

from fairfill.config import live as live_module
from fairfill.config.live import LiveConfig
from fairfill.config.loading import load_config, parse_config
from tests.support.queue_files import queue_file

FIRST, SECOND = queue_file("- name: a"), queue_file("- name: b\n- name: c")


@asynccontextmanager
async def watching(path):
    """Yields the holder, and the names of root's children after each change that it announced."""
    live, changes = LiveConfig(load_config(path)), []
    live.listeners.append(lambda new: changes.append([each.name for each in new.partition.root.children]))
    task = asyncio.create_task(live.watch(path, interval=0.005))
    try:
        yield live, changes
    finally:
        task.cancel()


async def until(condition):
    async with asyncio.timeout(30):
        while not condition():
            await asyncio.sleep(0.005)


def test_a_bad_an_empty_or_a_missing_file_leaves_the_old_queues_until_a_good_one_comes(tmp_path, caplog):
    path = tmp_path / "queues.yaml"
    path.write_text(FIRST)

    async def story():
        async with watching(path) as (live, changes):
            path.write_text(queue_file("- name: a.b"))
            await until(lambda: "is not a queue name" in live.error)
            path.write_text("")
            await until(lambda: "no longer holds any queues" in live.error)
            path.write_text("partitions:\n")
            await until(lambda: "no partition named default" in live.error)
            path.unlink()
            await until(lambda: "cannot be read" in live.error)
            assert live.current.checksum == parse_config(FIRST).checksum

            path.write_text(SECOND)
            await until(lambda: changes)
            assert (changes, live.error) == ([["b", "c"]], "")

    asyncio.run(story())
    assert f"{path}:7: queues.root.a.b.name" in caplog.text


def test_the_valid_first_half_of_a_file_is_never_loaded(tmp_path, monkeypatch):
    path = tmp_path / "queues.yaml"
    path.write_text(FIRST)
    half = SECOND.index("          - name: c")
    looks, version = [], live_module._version
    monkeypatch.setattr(live_module, "_version", lambda path: looks.append(path) or version(path))

    async def story():
        async with watching(path) as (_, changes):
            with path.open("w") as slow_writer:
                print(SECOND[:half], end="", file=slow_writer, flush=True)
                await until(lambda: len(looks) > 10)
                slow_writer.write(SECOND[half:])
            await until(lambda: changes)
            assert changes == [["b", "c"]]

    asyncio.run(story())


def test_a_swapped_link_is_followed_as_in_a_mounted_configmap(tmp_path):
    for name, text in (("old", FIRST), ("new", SECOND)):
        (tmp_path / name).write_text(text)
        (tmp_path / f"{name}-link").symlink_to(name)

    async def story():
        async with watching(tmp_path / "old-link") as (_, changes):
            (tmp_path / "new-link").replace(tmp_path / "old-link")
            await until(lambda: changes)
            assert changes == [["b", "c"]]

    asyncio.run(story())


def test_a_pipe_in_the_files_place_blocks_nothing(tmp_path):
    path = tmp_path / "queues.yaml"
    path.write_text(FIRST)
    os.mkfifo(tmp_path / "pipe")
    (tmp_path / "file").write_text(SECOND)

    async def story():
        async with watching(path) as (live, changes):
            await asyncio.sleep(0)
            (tmp_path / "pipe").replace(path)
            await until(lambda: "has become a pipe" in live.error)
            (tmp_path / "file").replace(path)
            await until(lambda: changes)

    asyncio.run(story())


def test_the_loop_runs_on_during_a_reload_and_any_failure_keeps_the_old_queues():
    live, loop_ran = LiveConfig(parse_config(FIRST)), threading.Event()

    def load():
        assert loop_ran.wait(30)
        raise MemoryError

    async def story():
        asyncio.get_running_loop().call_soon(loop_ran.set)
        await live.reload(load)

    asyncio.run(story())
    assert (live.error, live.current) == ("could not be loaded: MemoryError()", parse_config(FIRST))


def test_a_change_that_the_checksum_leaves_out_still_applies():
    text = "{checksum: '', partitions: [{queues: [{name: %s, submitacl: '*'}]}]}"
    live, changes = LiveConfig(parse_config(text % "a")), []
    live.listeners.append(changes.append)
    live.offer(lambda: parse_config(text % "b"))
    assert [each.partition.root.children[0].name for each in changes] == ["b"]


def test_going_back_to_the_same_text_clears_the_error_and_announces_nothing():
    live, changes = LiveConfig(parse_config(FIRST)), []
    live.listeners.append(changes.append)
    live.offer(lambda: parse_config("partitions: 3"))
    assert "must be a list" in live.error

    live.offer(lambda: parse_config(FIRST))
    assert (live.error, changes) == ("", [])
