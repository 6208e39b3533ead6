"""Trials on Ray. The search and the database stay with the caller, so a worker holds only one batch."""

from __future__ import annotations

import contextlib
import logging
import os
import socket
import tempfile
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

from strop import _compiler
from strop._errors import DeviceError, Error, InputError, UnsupportedError
from strop._local_ray import on_loopback_alone
from strop._sources import Recipe

try:
    import ray
    from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy
except ImportError as absent:
    raise UnsupportedError("devices= and ray_address= need Ray: pip install 'strop[ray]'") from absent

if TYPE_CHECKING:
    from strop._compiler import Order, Outcome

_log = logging.getLogger("strop")


class _RemoteLab:
    """Ray's actor, with one device."""

    def __init__(self, home: str | None) -> None:
        if home is not None:
            os.environ["HOME"] = home  # a Ray on loopback has one of its own

    def open(self, recipe: Recipe, device: str, threads: int, arrays: list[Any] | None) -> tuple[str, int]:
        self._lab = _compiler.Lab((recipe.open(), device, threads, arrays, False))
        return self._lab.shelf, self._lab.threads

    def run(self, order: Order) -> Outcome:
        return self._lab.run(order)


@dataclass
class _Worker:
    name: str
    actor: Any
    order: Order | None = None
    due: float = float("inf")
    trials: int = 0


def _check_address(address: object) -> None:
    """Ray itself would try an absent cluster for minutes."""
    if address == "auto":
        return
    host, _, port = address.rpartition(":") if isinstance(address, str) else ("", "", "")
    if not host or "/" in host or not port.isdecimal() or int(port) > 65535:
        raise InputError(f"ray_address must be 'auto' or such as '10.0.0.1:6379', but is {address!r}")
    try:
        socket.create_connection((host.strip("[]"), int(port)), timeout=10).close()
    except (OSError, UnicodeError) as error:
        raise DeviceError(f"no Ray answers at {address}: {error}. Check `ray status`") from None


class Fleet(contextlib.ExitStack):
    """A connection to Ray for as long as it is entered. One that the caller made is left as it is."""

    def __init__(self, devices: Sequence[str], address: str | None) -> None:
        super().__init__()
        if address is not None:
            _check_address(address)
        kinds = dict(map(_compiler.identify, devices))
        if len(kinds) < len(devices):
            raise InputError(f"devices names one device twice: {list(devices)}")
        if len(set(kinds.values())) > 1:
            raise InputError(f"the devices are not alike: {kinds}. Tune each kind apart")
        self._devices = list(kinds)
        self._address = address
        self._workers: list[_Worker] = []
        self.closing_seconds = 0.0

    def __enter__(self) -> Fleet:
        with contextlib.ExitStack() as stack:
            if ray.is_initialized():
                if self._address not in (None, "auto", current := ray.get_runtime_context().gcs_address):
                    raise InputError(
                        f"this process is connected to the Ray at {current}, not {self._address}"
                    )
                return self
            options: dict[str, Any] = {"address": self._address}
            starting: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
            if self._address is None:
                home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="strop-ray-")))
                starting = on_loopback_alone(home)
                options = {"address": "local", "_node_ip_address": "127.0.0.1", "include_dashboard": False}
                options["num_cpus"] = 0  # or it would start an idle process for each
                self.closing_seconds = 1.5
            stack.callback(ray.shutdown)
            try:
                with starting:
                    ray.init(**options, logging_level=logging.ERROR, log_to_driver=False)
            except (OSError, ValueError, RuntimeError) as error:
                raise DeviceError(f"Ray cannot be used at {options['address']}: {error}") from error
            self.push(stack.pop_all())
        return self

    def work_for(
        self, tuner: _compiler.Tuner, recipe: Recipe, arrays: list[Any] | None, show: Callable[[str], None]
    ) -> dict[str, int]:
        """Until the tuner has no more orders. Gives each worker's number of trials."""
        try:
            shared = ray.put(recipe)
            calls = {
                worker.actor.open.remote(shared, device, tuner.threads, arrays): worker
                for worker, device in self._start_workers()
            }
            self._serve(tuner, calls, show)
            for worker in calls.values():
                self._lose(tuner, worker, "it was not ready in time")
        finally:
            for worker in self._workers:
                ray.kill(worker.actor)
        return {worker.name: worker.trials for worker in self._workers}

    def _start_workers(self) -> list[tuple[_Worker, str]]:
        here = ray.get_runtime_context().get_node_id()
        nodes = {node["NodeID"]: node["NodeManagerAddress"] for node in ray.nodes() if node["Alive"]}
        # The id names the GPU, so Ray is not to hide any.
        variables = {"RAY_EXPERIMENTAL_NOSET_CUDA_VISIBLE_DEVICES": "1"}
        started = []
        for device in self._devices:
            is_everywhere = self._address is not None and not device.startswith("ssh://")
            for node in nodes if is_everywhere else [here]:
                actor = ray.remote(_RemoteLab).options(
                    num_cpus=0,
                    scheduling_strategy=NodeAffinitySchedulingStrategy(node, soft=False),
                    runtime_env={"env_vars": variables},
                )
                name = f"{device} on {nodes[node]} ({node[:8]})" if is_everywhere else device
                self._workers.append(
                    _Worker(name, actor.remote(os.environ.get("HOME") if node == here else None))
                )
                started.append((self._workers[-1], device))
        return started

    def _serve(self, tuner: _compiler.Tuner, calls: dict[Any, _Worker], show: Callable[[str], None]) -> None:
        idle: list[_Worker] = []
        while calls or idle:
            while idle and (order := tuner.next()) is not None:
                worker = idle.pop()
                worker.order, worker.due = order, time.monotonic() + order[2] + 1
                calls[worker.actor.run.remote(order)] = worker
            if all(worker.order is None for worker in calls.values()):
                # No worker is ready yet, or nothing is left.
                if (order := tuner.next()) is None:
                    return
                tuner.record(order, tuner.run(order))
                show(tuner.progress)
            for call in ray.wait(list(calls), timeout=0.05)[0]:
                worker = calls.pop(call)
                if self._collect(tuner, worker, call):
                    idle.append(worker)
                show(tuner.progress)
            for call in [call for call, worker in calls.items() if time.monotonic() > worker.due]:
                self._lose(tuner, calls.pop(call), "it did not answer in time")

    def _collect(self, tuner: _compiler.Tuner, worker: _Worker, call: Any) -> bool:
        """Whether the worker is of further use."""
        try:
            answer = ray.get(call)
            if worker.order is None and answer != (tuner.shelf, tuner.threads):
                raise DeviceError(f"it is {answer[0]}, unlike {tuner.shelf}")
        except (ray.exceptions.RayError, Error) as error:
            cause = getattr(error, "cause", None) or error
            self._lose(tuner, worker, str(cause).partition("\n")[0])
            return False
        if worker.order is not None:
            tuner.record(worker.order, answer)
            worker.trials += sum(ratio > 0 for ratio in answer[0])
            worker.order = None
        return True

    @staticmethod
    def _lose(tuner: _compiler.Tuner, worker: _Worker, reason: str) -> None:
        _log.warning("tuning goes on without %s: %s", worker.name, reason)
        if worker.order is not None:
            tuner.record(worker.order, ([], ""))
