"""A Dask preload that makes workers misbehave on cue, as the file named by HOOKS says.

`pause_at` holds the writing of an array, after one piece of it, for as long as the file says so.
`die_on` ends the process when it decodes that image. `slow` adds seconds to every write.
"""

import json
import os
import time
from pathlib import Path

from p4dask.sources import images
from p4dask.store.arrays import StoredArray


def cues():
    return json.loads(Path(os.environ["HOOKS"]).read_text())


def dask_setup(worker):
    write, decode = StoredArray.__setitem__, images._decode

    def hooked_write(self, selection, values):
        write(self, selection, values)
        time.sleep(cues().get("slow", 0))
        while self.location.url.endswith(cues().get("pause_at", "\0")):
            Path(os.environ["HOOKS"]).with_name(f"paused.{os.getpid()}").touch()
            time.sleep(0.1)

    def hooked_decode(location, *args):
        if location.name == cues().get("die_on"):
            os._exit(1)
        return decode(location, *args)

    StoredArray.__setitem__, images._decode = hooked_write, hooked_decode
