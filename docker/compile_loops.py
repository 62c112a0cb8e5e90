"""Compiles the numeric loops while the image is built. Any model will do: `python compile_loops.py MODEL.zip`."""

import shutil
import sys
import tempfile
from pathlib import Path

from waferscreen.readers import reading
from waferscreen.screening import screen
from waferscreen_model.scoring.model import Model

with tempfile.TemporaryDirectory() as folder:
    shutil.unpack_archive(sys.argv[1], folder)
    reading.warm_up()
    screen.warm_up(Model.load(Path(folder)))
