"""A tiny model as a run loads it."""

from contextlib import contextmanager

from graphpress.deploy.options import Deployment
from graphpress.run.folder import RunFolder
from graphpress.run.kinds import COMPRESSION
from graphpress.run.options import RunOptions
from graphpress.run.services import start_run
from graphpress.util.clock import Clock
from graphpress.workload.loading import Demands, load_workload
from graphpress.workload.options import Inputs


@contextmanager
def loaded(net, path, **demands):
    model, data = net.save(path)
    folder = RunFolder(COMPRESSION, path / "out", False, [model, data])
    with folder.running(), start_run(RunOptions(quiet=True), 0, folder, Clock()) as services:
        yield load_workload(Inputs(input=model, data=data), Deployment(), services, Demands(**demands))


def workload_of(net, path, **demands):
    """For a test that needs none of the run's services."""
    with loaded(net, path, **demands) as work:
        return work
