"""Against a mock of NVML, so that they need no GPU."""

from pathlib import Path

from tests.support.server import eventually, running_server

FAKE_NVML = {"PYTHONPATH": str(Path(__file__).with_name("fake_nvml")), "CUDA_VISIBLE_DEVICES": "0,1,2,GPU-4"}
SHOW = 'echo "<${CUDA_VISIBLE_DEVICES-unset}>"; '


def test_no_two_jobs_hold_the_same_gpu_even_across_a_crash():
    with running_server(env=FAKE_NVML) as server:

        def devices(job):
            return eventually(lambda: server.run("logs", job).stdout.strip())

        first = server.submit(SHOW + "sleep 600", "--gpu", 2)
        assert devices(first) == "<GPU-0abc,GPU-2abc>"
        assert devices(server.submit(SHOW)) == "<>"

        server.kill()
        server.start()
        assert devices(server.submit(SHOW + "sleep 600", "--gpu", 1)) == "<GPU-4abc>"
        third = server.submit(SHOW, "--gpu", 1)
        assert server.app(third)["usedResource"] == {}
        server.run("cancel", first)
        assert devices(third) == "<GPU-0abc>"
        assert "this machine has 3" in server.run("submit", "--gpu", 4, "true").stderr
