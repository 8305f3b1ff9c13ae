"""Runs in several threads leave what the process shares as it was."""

import logging
import subprocess
import sys
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from graphpress.util.silence import silenced


def test_other_threads_keep_their_prints_logs_and_warnings(capsys, caplog):
    def speak(word):
        print(word)
        print(word, file=sys.stderr)
        logging.getLogger("user").error(word)
        warnings.warn(word, stacklevel=1)

    with pytest.warns(UserWarning, match="heard") as caught, silenced(), ThreadPoolExecutor(1) as pool:
        speak("hidden")
        pool.submit(speak, "heard").result()
    assert capsys.readouterr() == ("heard\n", "heard\n")
    assert caplog.messages == [str(warning.message) for warning in caught] == ["heard"]


def test_a_stream_that_a_library_kept_goes_on_working(capsys):
    with silenced():
        kept = sys.stderr
    print("heard", file=kept)
    assert capsys.readouterr().err == "heard\n"


@pytest.mark.slow
def test_two_runs_at_once_leave_the_process_as_it_was():
    """In a process of its own, as this one keeps torch at one thread."""
    script = Path(__file__).parents[1] / "support/two_threads.py"
    done = subprocess.run([sys.executable, script], capture_output=True, text=True, timeout=600, check=False)
    assert (done.stdout, done.stderr) == ("changed: []; threads of the later run's workers: 1\n", "")
