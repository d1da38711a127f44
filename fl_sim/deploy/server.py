"""The server's side: the framework's `ServerApp` on a real `Grid`, and the SuperLink under it."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from flwr.app import Context
from flwr.serverapp import Grid

from fl_sim.config.compose import Request
from fl_sim.config.sources import source_digests
from fl_sim.deploy.bundle import APP, AUTHORITY, CERTIFICATE, KEY, Bundle
from fl_sim.deploy.gateway import Gateway
from fl_sim.deploy.grid import RemoteGrid
from fl_sim.deploy.processes import LOG, Died, daemon
from fl_sim.errors import InputError, RunError
from fl_sim.report.build import write_report
from fl_sim.report.records import Record
from fl_sim.report.terminal import print_summary
from fl_sim.runs import placement
from fl_sim.runs.cell import Cell, digest_of
from fl_sim.runs.folder import REPORT, RESULT
from fl_sim.runs.progress import Display
from fl_sim.runs.result import Result
from fl_sim.runs.serve import Job, Run, failure, opened, server_app
from fl_sim.runtime.flower import TRANSPORT_ERRORS, start_run
from fl_sim.runtime.machine import cores, like_a_worker, use_threads
from fl_sim.task import Task

_TRIES = 3  # SuperLinks that may die under one command
_log = logging.getLogger(__name__)


class Experiment:
    """A server bundle's run, in its folder."""

    def __init__(self, bundle: Bundle, task: Task, run: Run) -> None:
        self.bundle, self.task, self.run = bundle, task, run

    def conduct(self, grid: Grid, context: Context, gateway: Gateway | None = None) -> None:
        """Run the rounds that are left, and write the result, which may be a failure."""
        bundle, run, job = self.bundle, self.run, Job(self.run)
        keys, threads = bundle.public_keys(), run.cell.config.threads
        clients = RemoteGrid(grid, keys, wait=bundle.wait, deadline=bundle.deadline)
        if gateway:  # it spares both sides most of their polling
            clients.on_post, gateway.on_idle = gateway.wake, clients.ring
        with opened(run, self.task), like_a_worker():
            use_threads(threads)
            try:
                clients.gather()
                with Display([run]) as display:
                    display.started(job)
                    server_app(job, max(cores() // threads, 1), self.task)(clients, context)
            except Exception as error:
                run.folder.write_json(RESULT, failure(run, error).model_dump(mode="json"))

    def sum_up(self) -> Result:
        record = Record.read(self.run.folder)
        assert record.result
        print_summary([record], [])
        if record.status == "failed":
            raise RunError(f"The run failed: {record.result.reason}")
        if not (record.folder.path / REPORT).exists():
            write_report([record], record.folder.path)
        print(f"The results and {REPORT} are in {record.folder.path}")
        return record.result


@contextmanager
def claimed(bundle: Bundle) -> Iterator[Experiment]:
    """As in a simulation, a folder is never reused for other settings, data or code."""
    if bundle.client is not None:
        raise InputError(f"{bundle.path} is a client's bundle, and not the server's.")
    task, config = bundle.task(), bundle.run_config
    code = {key: source_digests(node) for key, node in config.essentials().items() if key != "data"}
    inputs = {key: digest_of(found) for key, found in code.items() if found}
    inputs["data"] = digest_of(task.inputs())
    identity = digest_of(["deployed", config.essentials(), inputs])
    cell = Cell(identity, config, inputs, None, 1, task.device)
    with bundle.in_use(), placement.locked(bundle.results):
        (run,) = placement.place(Request([config], [{}], False, None), [cell], bundle.results)
        yield Experiment(bundle, task, run)


def serve(bundle: Bundle) -> None:
    """`fl-sim deploy server`. If it is interrupted, the clients wait for it to come back."""
    with claimed(bundle) as experiment:
        gateway, folder = Gateway(bundle), experiment.run.folder
        with gateway.open():
            _log.info("Listening on %s.", bundle.address)
            tries = 0
            while not folder.is_done() and not _served(experiment, gateway):
                if (tries := tries + 1) == _TRIES:
                    raise RunError(f"The SuperLink keeps stopping: see {bundle.path / LOG}.")
                _log.warning("The SuperLink stopped. Starting another.")
            result = folder.result()
            gateway.announce(result.status if result else "failed")
        experiment.sum_up()


def _served(experiment: Experiment, gateway: Gateway) -> bool:
    """Whether the SuperLink lived to the end. It keeps no state, since a run cannot survive it."""
    bundle, path = experiment.bundle, experiment.bundle.path
    options = ["--ssl-ca-certfile", path / AUTHORITY, "--ssl-certfile", path / CERTIFICATE]
    options += ["--ssl-keyfile", path / KEY, "--enable-supernode-auth"]
    try:
        with daemon(bundle, "flower-superlink", *options) as link:
            nodes = start_run(link.address, bundle.authority(), bundle.public_keys(), path / APP)
            with link.executor.grid(link.executor.acquire(is_server=True)) as (grid, context):
                gateway.lead_to(link.address, nodes)
                experiment.conduct(grid, context, gateway)
            if link.is_alive and (result := experiment.run.folder.result()):
                gateway.announce(result.status)
                return True
    except (Died, *TRANSPORT_ERRORS):
        pass
    return False
