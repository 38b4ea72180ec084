import os
import re
import subprocess
import sys
from contextlib import ExitStack

import pytest


@pytest.fixture
def studio():
    """Return a function that starts `blemish studio` and returns its process and URL."""
    with ExitStack() as stack:

        def start_studio(directory, *arguments, port=0, **environment):
            command = [sys.executable, "-m", "blemish", "studio", directory, "--port", str(port), *arguments]
            process = stack.enter_context(
                subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=os.environ | environment)
            )
            stack.callback(process.kill)
            return process, re.search(r"http://\S+", process.stdout.readline())[0]

        yield start_studio
