from __future__ import annotations

import contextlib
import os
import time
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from strop import _runtime
from strop._arguments import FilePath, quoted, real_number, to_path
from strop._bench import BenchResult, Comparison, run_bench
from strop._builds import Build, BuildsBySize, milliseconds_since, to_placement
from strop._errors import Error, InputError
from strop._libraries import library_of
from strop._profile import ProfileResult, to_profile_result
from strop._pytorch.calling import Calling, name_arguments
from strop._shapes import Dims, Port, Shapes, to_sizes
from strop._sources import Recipe
from strop._state import State
from strop._verify import VerifyResult, to_verify_result

if TYPE_CHECKING:
    from strop._compiler import Source, Trial


class Model:
    """A model that is ready to run, from `strop.compile` or `strop.load`. Threads may share it.

    It can be pickled. The copy holds the compiled code and the weights, and loads them at its first run.
    """

    def __init__(
        self,
        builds: Build | BuildsBySize,
        state: Mapping[str, str] | None,
        recipe: Recipe | None = None,
        dropped_inputs: Sequence[str] = (),
        calling: Calling | None = None,
    ) -> None:
        self._calling = recipe.calling if recipe else calling
        self._state = State(builds, state)
        self._recipe = recipe
        self._dropped_inputs = dropped_inputs
        self._builds = builds
        files = (*recipe.files, recipe.origin) if recipe else ()
        self._source_files = [os.path.abspath(file) for file in files if file]
        self._input_names = [port.name for port in builds.inputs]
        self._output_names = [port.name for port in builds.outputs]

    @property
    def device(self) -> str:
        """The id of the device that it runs on. Until something has been loaded, it is as it was given."""
        return self._builds.placement.device

    @property
    def tuned_choices(self) -> int:
        """How many of its kernels and nestings were chosen by tuning. It is 0 while dimensions are free."""
        build = self._builds if isinstance(self._builds, Build) else self._builds.usual
        return build.compiled.tuned_choices if build else 0

    @property
    def inputs(self) -> list[Port]:
        return list(self._builds.inputs)

    @property
    def outputs(self) -> list[Port]:
        return list(self._builds.outputs)

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Run on arrays given by name, and return the outputs by name, in the model's order.

        Inputs are NumPy arrays of any strides, or anything with DLPack. Outputs named in `out` are written
        into those arrays. The others are new: NumPy arrays, unless an input was a PyTorch tensor or lay on
        a CUDA device. With PyTorch's or CuPy's tensors there, the run is work in the current stream.
        """
        # A GPU stands idle for as long as this takes, so the usual call has no more Python in it.
        if (runner := self._builds.loaded) and (named := runner.run_by_name(inputs, out)) is not None:
            return named
        arrays = self._order_inputs(inputs)
        given = [] if out is None else self._order_outputs(out)
        results = self._builds.build_for(arrays).runner().run(arrays, given, ())
        return dict(zip(self._output_names, results, strict=True))

    def __call__(self, /, *inputs: Any, **named: Any) -> Any:
        """Run on arrays in the model's order or by name, and return one array, or a tuple of several.

        A PyTorch model takes its module's arguments, and returns what the module does.
        """
        if self._calling is not None:
            return self._calling.result(self.run(self._calling.inputs(self._builds.name, inputs, named)))
        if named:
            by_name = name_arguments(self._builds.name, self._input_names, inputs, named)
            inputs = tuple(self._order_inputs(by_name))
        if len(inputs) != len(self._input_names):
            raise InputError(
                f"{self._builds.name} takes one array for each of its inputs ({quoted(self._input_names)}), "
                f"but was given {len(inputs)}"
            )
        arrays = list(inputs)
        results = self._builds.build_for(arrays).runner().run(arrays, [], ())
        return results[0] if len(results) == 1 else tuple(results)

    def context(self) -> Context:
        """A new stream of runs, with a state of its own. See `state` in `strop.compile`."""
        return Context(self)

    def save(self, path: FilePath) -> None:
        """Write a `.strop` file. If that fails, an earlier file stays whole."""
        path = to_path(path)
        if os.path.exists(path) and any(
            os.path.exists(file) and os.path.samefile(path, file) for file in self._source_files
        ):
            raise InputError(f"saving to {path} would overwrite the source model. Choose another name")
        self._builds.only_build("saved").compiled.save(path, self._state.pairs)

    def bench(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        seconds: float = 2.0,
        shapes: Shapes | None = None,
        dims: Dims | None = None,
        kernels: bool = False,
        fps: float | None = None,
        concurrency: int = 1,
    ) -> BenchResult:
        """Warm up until runs are steady, and then time them for `seconds`.

        Without `inputs`, seeded ones are made up, with each range at its upper bound unless `shapes` or
        `dims` chooses within it. `fps` paces the runs, `concurrency` runs that many streams of them at once,
        and `kernels` also times each launch.
        """
        trial, _ = self._trial(inputs, shapes, dims, "timed")
        return run_bench([trial], seconds, kernels, fps, concurrency).results[0]

    def profile(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        seconds: float | None = None,
        shapes: Shapes | None = None,
        dims: Dims | None = None,
    ) -> ProfileResult:
        """Tell where a run's time goes, how near each kernel is to the device's ceiling, and what to do.

        Inputs are made up as for `bench`. Without `seconds`, it takes about 80 runs.
        """
        from strop import _compiler

        if seconds is not None:
            seconds = real_number(seconds, "seconds")
        trial, build = self._trial(inputs, shapes, dims, "profiled")
        source = None
        # It only serves to tell whether the CPU would be faster.
        if self._recipe is not None and self.device != "cpu":
            with contextlib.suppress(Error):
                source = self._open_source(self._recipe)
        return to_profile_result(
            _compiler.profile(trial, seconds, build.placement.cache, source, build.shapes)
        )

    def verify(
        self,
        inputs: Mapping[str, Any] | None = None,
        *,
        shapes: Shapes | None = None,
        dims: Dims | None = None,
    ) -> VerifyResult:
        """Run the compiled code, and compare each kernel's result with the reference interpreter's.

        The result is true unless a kernel departs or gives a NaN. Inputs are made up as for `bench`.
        """
        from strop import _compiler

        if self._recipe is None:
            raise InputError(
                f"{self._builds.name} is compiled, and verify compares with the source model. "
                "Give that to strop.compile"
            )
        arrays, build = self._trial_build(inputs, shapes, dims, "verified")
        sizes = to_sizes(shapes, dims)
        return to_verify_result(
            _compiler.verify(self._open_source(self._recipe), build.shapes, build.runner(), arrays, sizes)
        )

    def __repr__(self) -> str:
        def show(ports: list[Port]) -> str:
            return ", ".join(f"{port.name}: {port.dtype} {port.shape}" for port in ports)

        return f"<strop.Model {self._builds.name}: ({show(self.inputs)}) -> ({show(self.outputs)})>"

    def __reduce__(self) -> tuple[Any, ...]:
        return Model, (self._builds, self._state.pairs, None, self._dropped_inputs, self._calling)

    def _open_source(self, recipe: Recipe) -> Source:
        return self._builds.source if isinstance(self._builds, BuildsBySize) else recipe.open()

    def _trial(
        self, inputs: Mapping[str, Any] | None, shapes: Shapes | None, dims: Dims | None, action: str
    ) -> tuple[Trial, Build]:
        arrays, build = self._trial_build(inputs, shapes, dims, action)
        runner = build.runner()
        start_up = (build.compile_ms, build.from_cache, build.load_ms)
        return (runner, arrays, to_sizes(shapes, dims), start_up), build

    def _trial_build(
        self, inputs: Mapping[str, Any] | None, shapes: Shapes | None, dims: Dims | None, action: str
    ) -> tuple[list[Any] | None, Build]:
        if inputs is None:
            return None, self._builds.only_build(f"{action} without inputs")
        if shapes or dims:
            raise InputError("the inputs decide the sizes, so shapes= and dims= cannot be given with them")
        arrays = [library_of(array).to_host(array) for array in self._with_state(inputs, {})]
        return arrays, self._builds.build_for(arrays)

    def _order_inputs(self, inputs: Mapping[str, Any]) -> list[Any]:
        names = self._input_names
        if type(inputs) is dict and len(inputs) == len(names):
            try:
                return [inputs[name] for name in names]
            except KeyError:
                pass
        self._check_names(inputs, "input", names)
        if missing := [name for name in names if name not in inputs]:
            advice = ". A model.context() keeps state" if missing[0] in self._state.pairs else ""
            raise InputError(
                f"{self._builds.name}: no array was given for the input {quoted(missing)}{advice}"
            )
        return [inputs[name] for name in names]

    def _with_state(self, inputs: Mapping[str, Any], state: Mapping[str, Any]) -> list[Any]:
        """The arrays in order. A state input that is neither given nor in `state` starts as zeros."""
        self._check_names(inputs, "input", self._input_names)
        arrays = {**state, **inputs}
        if absent := [name for name in self._state.pairs if name not in arrays]:
            self._order_inputs({**arrays, **dict.fromkeys(absent)})
            arrays |= self._state.zeros(absent, arrays)
        return self._order_inputs(arrays)

    def _order_outputs(self, out: Mapping[str, Any]) -> list[Any]:
        self._check_names(out, "output", self._output_names)
        return [out.get(name) for name in self._output_names]

    def _check_names(self, arrays: object, role: str, names: list[str]) -> None:
        model = self._builds.name
        if not isinstance(arrays, Mapping):
            raise InputError(
                f"{model}: expected a dict from {role} names ({quoted(names)}) to arrays, "
                f"but found a {type(arrays).__name__}"
            )
        for name in arrays:
            if name not in names and (role != "input" or name not in self._dropped_inputs):
                raise InputError(f"{model} has no {role} named {name!r}. Its {role}s are: {quoted(names)}")


class Context:
    """A stream of runs in which the model's state outputs are the next run's state inputs.

    It serves one thread at a time. A run that fails leaves the state as it was.
    """

    def __init__(self, model: Model) -> None:
        self._model = model
        self._state: dict[str, Any] = {}

    @property
    def state(self) -> dict[str, Any]:
        """Copies of the next run's state inputs. It is empty before the first run."""
        return {name: library_of(array).copy(array) for name, array in self._state.items()}

    def reset(self) -> None:
        self._state = {}

    def run(self, inputs: Mapping[str, Any], out: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """As `Model.run`, but a state input may be left out. One that is given replaces the state."""
        model = self._model
        arrays = model._with_state(inputs, self._state)
        given = [] if out is None else model._order_outputs(out)
        build = model._builds.build_for(arrays)
        model._state.check(build)
        results = build.runner().run(arrays, given, model._state.positions)
        self._state = dict(zip(model._state.pairs, results[len(build.outputs) :], strict=True))
        return dict(zip(model._output_names, results, strict=False))

    def __call__(self, *inputs: Any) -> Any:
        """As a call of the model, but with only the inputs that are not state."""
        model = self._model
        names = [name for name in model._input_names if name not in model._state.pairs]
        if len(inputs) != len(names):
            raise InputError(
                f"{model._builds.name} takes one array for each input that is not state ({quoted(names)}), "
                f"but was given {len(inputs)}"
            )
        results = tuple(self.run(dict(zip(names, inputs, strict=True))).values())
        return results[0] if len(results) == 1 else results

    def __enter__(self) -> Context:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.reset()


def compare(
    models: Sequence[Model],
    inputs: Mapping[str, Any] | None = None,
    *,
    seconds: float = 2.0,
    shapes: Shapes | None = None,
    dims: Dims | None = None,
    fps: float | None = None,
    concurrency: int = 1,
) -> Comparison:
    """Time models in short turns, and tell whether each differs from the first by more than the noise.

    The arguments are those of `Model.bench`, and apply to every model.
    """
    if not isinstance(models, Sequence) or not models or not all(isinstance(each, Model) for each in models):
        raise InputError(
            f"compare takes a list of models from strop.compile or strop.load, but was given {models!r}"
        )
    trials = [model._trial(inputs, shapes, dims, "timed")[0] for model in models]
    return run_bench(trials, seconds, False, fps, concurrency)


def load(
    path: FilePath, *, device: str = "cpu", threads: int | None = None, state: Mapping[str, str] | None = None
) -> Model:
    """Load a `.strop` file. A loaded model never compiles.

    `device` is as for `strop.compile`; `"auto"` chooses among the devices that the file has code for.
    `threads` is the number of CPU threads for one run. The default follows the cores that may be used.
    `state` is as for `strop.compile`. The default is that of the model that was saved.
    """
    placement = to_placement(device, threads)
    start = time.perf_counter()
    compiled = _runtime.read_compiled(to_path(path))
    read_ms = milliseconds_since(start)
    build = Build(compiled, placement)
    build.load_ms = read_ms
    build.runner()
    return Model(build, compiled.state if state is None else state)
