"""Random sequences of calls on really compiled libraries, against a simple model."""

import tempfile
import warnings
from functools import partial
from pathlib import Path

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

import lazyops
from support.libraries import write_plugin, write_truncated, write_unloadable

NAMES = st.sampled_from("ABCD")
REASONS = {"truncated": "truncated", "unloadable": "undefined_symbol"}


class Stop(Exception):
    pass


class Request:
    def __init__(self, number, name, fault, is_promised):
        self.number, self.name, self.fault, self.is_promised = number, name, fault, is_promised
        self.state, self.is_read = "pending", False


class Model:
    """The loading rules, for libraries of one operator, with no index and no cache."""

    def __init__(self):
        self.requests, self.failures, self.handler = [], [], None

    def fail(self, request, reason):
        request.state = "failed"
        self.failures.append((request.number, reason))
        if self.handler == "raises":
            raise Stop

    def before(self, request):
        return self.requests[: request.number]

    def is_duplicate(self, request):
        rivals = (each for each in self.before(request) if each.name == request.name)
        return any(each.is_read and each.state != "failed" for each in rivals)

    def read(self, request):
        if request.state != "pending" or request.is_read:
            return
        if request.fault == "truncated":
            return self.fail(request, "truncated")
        for each in self.before(request):
            if each.is_promised and each.name == request.name:
                self.read(each)
        request.is_read = True
        if self.is_duplicate(request):
            self.fail(request, "duplicate_op")

    def load(self, request):
        self.read(request)
        if request.state != "pending":
            return
        if self.is_duplicate(request):
            self.fail(request, "duplicate_op")
        elif request.fault:
            self.fail(request, REASONS[request.fault])
        else:
            request.state = "loaded"

    def lookup(self, name):
        for request in self.requests:
            if not request.is_promised:
                self.read(request)
        providers = [request for request in self.requests if request.name == name]
        for request in providers:
            self.read(request)
        for request in providers:
            self.load(request)
            if request.state == "loaded":
                return request.number
        return None

    def create_net(self, names):
        self.lookup(None)
        numbers = {name: self.lookup(name) for name in names}
        return None if None in numbers.values() else numbers

    def refresh(self):
        for request in self.requests:
            self.load(request)

    def retry(self, request):
        if request.state == "failed":
            request.state, request.is_read = "pending", False
        if request.state == "pending":
            for each in self.before(request):
                if not each.is_promised and each.fault != "truncated":
                    self.read(each)
            self.load(request)


class Machine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.folder = tempfile.TemporaryDirectory()
        self.registry, self.model = lazyops.Registry(), Model()
        self.libraries, self.handled = [], []

    def teardown(self):
        self.folder.cleanup()

    def write(self, request):
        path = Path(self.folder.name) / f"lib{request.number}.so"
        if request.fault == "truncated":
            return write_truncated(path)
        if request.fault:
            return write_unloadable(path, request.name)
        return write_plugin(path, request.name, value=request.number)

    def compare(self, modelled, real):
        """The same result, and each of the model's failures reported once and in the right way."""
        self.model.failures.clear()
        self.handled.clear()
        try:
            expected = modelled()
        except Stop:
            expected = Stop
        result, raised = None, ""
        with warnings.catch_warnings(record=True, action="always") as warned:
            try:
                result = real()
            except Stop:
                result = Stop
            except (lazyops.LoadError, lazyops.UnknownOpError) as error:
                raised = str(error)
        assert result == expected
        failures = self.model.failures
        errors = [self.libraries[number].error for number, _ in failures]
        assert [error.reason for error in errors] == [reason for _, reason in failures]
        assert self.handled == (errors if self.model.handler else [])
        unhandled = [] if self.model.handler else errors
        unraised = [e for e in unhandled if f"{e.library}: {e.detail}" not in raised]
        assert [str(each.message) for each in warned] == list(map(str, unraised))

    @initialize(handler=st.sampled_from([None, "returns", "raises"]))
    def choose_handler(self, handler):
        self.swap_handler(handler)

    @rule(handler=st.sampled_from([None, "returns", "raises"]))
    def swap_handler(self, handler):
        def handle(error):
            self.handled.append(error)
            if handler == "raises":
                raise Stop

        self.registry.set_error_handler(handler and handle)
        self.model.handler = handler

    @rule(
        requests=st.lists(
            st.tuples(NAMES, st.sampled_from([None, None, *REASONS]), st.booleans()),
            min_size=1,
            max_size=3,
        )
    )
    def register(self, requests):
        for fields in requests:
            request = Request(len(self.libraries), *fields)
            provides = [request.name] if request.is_promised else None
            self.libraries.append(self.registry.register(self.write(request), provides=provides))
            self.model.requests.append(request)

    @rule(name=NAMES, as_attribute=st.booleans())
    def lookup(self, name, as_attribute):
        find = partial(getattr, self.registry.ops) if as_attribute else self.registry.lookup
        self.compare(lambda: self.model.lookup(name), lambda: find(name)())

    @rule(name=NAMES)
    def has_op(self, name):
        self.compare(
            lambda: self.model.lookup(name) is not None, lambda: self.registry.has_op(name)
        )

    @rule(names=st.lists(NAMES, unique=True, max_size=2))
    def create_net(self, names):
        def run():
            net, workspace = lazyops.Net(), lazyops.Workspace(registry=self.registry)
            for name in names:
                net.add_op(name, [], name)
            workspace.create_net(net).run()
            return dict(workspace)

        self.compare(lambda: self.model.create_net(names), run)

    @rule()
    def refresh(self):
        self.compare(self.model.refresh, self.registry.refresh)

    @precondition(lambda self: self.libraries)
    @rule(number=st.integers(0, 100), mend=st.booleans())
    def retry(self, number, mend):
        request = self.model.requests[number % len(self.libraries)]
        if mend and request.state == "failed":
            request.fault = None
            self.write(request)
        library = self.libraries[request.number]
        self.compare(lambda: self.model.retry(request), lambda: library.retry() and None)

    @invariant()
    def states_agree_with_the_model_and_the_process(self):
        mapped = Path("/proc/self/maps").read_text()
        for library, request in zip(self.libraries, self.model.requests, strict=True):
            assert library.state == request.state
            assert (library.error is not None) == (request.state == "failed")
            assert (library.path in mapped) == (request.state == "loaded")


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=50, stateful_step_count=25)
