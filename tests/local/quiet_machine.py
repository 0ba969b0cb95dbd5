"""Runs `fairfill` on a machine that seems idle, whatever else the host is doing.

Memory seems to run out while the file `pressure` exists beside the state folder.
"""

import os
import sys
from pathlib import Path

from msgspec.structs import replace

from fairfill.agent import embedded
from fairfill.cli.main import main
from fairfill.linux.machine import machine_capacity
from fairfill.model.resources import MEMORY

QUIET_MACHINE = [sys.executable, __file__]  # A prefix for the server's command.


def meter():
    pressed = Path(os.environ["FAIRFILL_STATE"]).with_name("pressure").exists()
    return 0, 0, 0 if pressed else machine_capacity()[MEMORY]


if __name__ == "__main__":
    embedded.MachineMeter = lambda: meter
    embedded.PACE = replace(embedded.PACE, cool_down=0)
    embedded.TICK_SECONDS = 0.1
    del sys.argv[0]
    main()
