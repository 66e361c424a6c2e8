"""The interface of Caffe2's optimizer objects, over that of `lazyops.train`."""

from __future__ import annotations

from collections import defaultdict
from typing import Any, ClassVar, NamedTuple

from lazyops import train
from lazyops.caffe2.python.modeling.parameter_info import ParameterInfo
from lazyops.graph import BlobReference, Net, scoped
from lazyops.train.rates import add_iteration, add_rate
from lazyops.train.update import Gradient, add_update, check_update

instance_counts: defaultdict[str, int] = defaultdict(int)


class AuxOptimizerParams(NamedTuple):
    local: list[BlobReference]
    shared: list[BlobReference]


class Optimizer:
    """A subclass implements `_run(net, param_init_net, param_info)`."""

    def __init__(self) -> None:
        self._aux_params = AuxOptimizerParams([], [])
        self._instance_num = instance_counts[type(self).__name__]
        instance_counts[type(self).__name__] += 1
        self._lr_multiplier: BlobReference | None = None

    def __call__(
        self, net: Net, param_init_net: Net, param: Any, grad: Gradient | str | None = None
    ) -> None:
        if grad is not None:
            gradient = scoped(grad) if isinstance(grad, str) else grad
            param = ParameterInfo(None, scoped(param), grad=gradient)
        elif getattr(param, "grad", None) is None:
            raise TypeError(f"the gradient of '{param}' is missing")
        self._run(net, param_init_net, param)

    def _run(self, net: Net, param_init_net: Net, param_info: ParameterInfo) -> None:
        raise NotImplementedError(f"{type(self).__name__} does not implement _run")

    @property
    def attributes(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def make_unique_blob_name(self, base_str: str) -> str:
        return f"{type(self).__name__}_{self._instance_num}_{base_str}_cpu"

    get_cpu_blob_name = make_unique_blob_name

    def build_lr(
        self,
        net: Net,
        param_init_net: Net,
        base_learning_rate: float,
        learning_rate_blob: str | None = None,
        policy: str = "fixed",
        iter_val: int = 0,
        **kwargs: Any,
    ) -> tuple[BlobReference, BlobReference]:
        """The rate blob and the iteration blob."""
        iteration = add_iteration(net, param_init_net, start=iter_val, mutex="iteration_mutex")
        name = learning_rate_blob or self.make_unique_blob_name("lr")
        schedule = train.Schedule(policy, **kwargs)
        rate = add_rate(
            net, param_init_net, name, base_learning_rate, schedule, self._lr_multiplier
        )
        return rate, iteration

    def add_lr_multiplier(self, lr_multiplier: BlobReference | None) -> None:
        self._lr_multiplier = lr_multiplier

    def get_auxiliary_parameters(self) -> AuxOptimizerParams:
        return self._aux_params


class Spelling(Optimizer):
    """A built-in optimizer: Caffe2's settings, and the `lazyops.train` optimizer that they mean.

    The settings become attributes. Further keywords belong to the rate's policy.
    """

    _meaning: ClassVar[type[train.Optimizer]]
    # In the order of Caffe2's parameters, the rate first: our name (or None) and the default.
    _settings: ClassVar[dict[str, tuple[str | None, Any]]]
    _refused: ClassVar[tuple[str, ...]] = ()

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__()
        positional = dict(zip(self._settings, args, strict=False))
        if len(args) > len(self._settings) or positional.keys() & kwargs.keys():
            raise TypeError(f"{type(self).__name__} takes each of {list(self._settings)} once")
        kwargs |= positional
        for name in self._refused:
            if kwargs.get(name):
                raise NotImplementedError(f"{type(self).__name__} does not support {name}")
        for name, (_, default) in self._settings.items():
            setattr(self, name, kwargs.pop(name, default))
        if kwargs and "policy" not in self._settings:
            raise TypeError(f"{type(self).__name__} has no setting {', '.join(kwargs)}")
        self.init_kwargs = kwargs
        self._translate()  # Bad settings are reported where they are given.

    def _translate(self, **more: Any) -> train.Optimizer:
        given = vars(self)
        settings = {ours: given[name] for name, (ours, _) in self._settings.items() if ours}
        if self._meaning.scales_rate:
            settings["schedule"] = train.Schedule(given["policy"], **self.init_kwargs)
        return self._meaning(**settings | more)

    def _translate_for(self, param: ParameterInfo, init_net: Net) -> train.Optimizer:
        return self._translate()

    def _run(self, net: Net, param_init_net: Net, param_info: Any) -> None:
        meaning, gradient = self._translate_for(param_info, param_init_net), param_info.grad
        if isinstance(gradient, str) and getattr(self, "rowWise", False):
            raise ValueError(f"rowWise needs a sparse gradient, and '{gradient}' is dense")
        parameter = train.Parameter(param_info.blob, master=getattr(param_info, "master", None))
        multiplier = self._lr_multiplier
        check_update(meaning, parameter, gradient, multiplier is not None)
        if not isinstance(meaning, train.FTRL):
            start = self.init_kwargs.get("iter_val", 0)
            add_iteration(net, param_init_net, start=start, mutex="iteration_mutex")
        name = self.init_kwargs.get("learning_rate_blob") or self.make_unique_blob_name("lr")
        step = add_update(meaning, (net, param_init_net), parameter, gradient, name, multiplier)
        self._finish(step)
        self._aux_params.local.extend(step._own_state)
        self._aux_params.shared.extend(set(step._shared_state) - set(self._aux_params.shared))

    def _finish(self, step: train.Update) -> None:
        """Adds the blobs that programs expect of Caffe2's version and that ours has no use for."""

    def scale_learning_rate(self, scale: float) -> None:
        """Changes the updates that are added from now on."""
        vars(self)[next(iter(self._settings))] *= scale
