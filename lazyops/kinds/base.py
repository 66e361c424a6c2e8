"""What the registry asks of each kind of library."""

from __future__ import annotations

from lazyops.binary.elf import identity_at

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Mapping
    from typing import Any, ClassVar, Protocol

    from lazyops.binary.elf import Identity
    from lazyops.errors import LoadError

    # An operator's name, and its engine or "".
    Key = tuple[str, str]
    Operator = Callable[..., Any]
    Reduce = Callable[[], tuple[Any, ...]]

    class Declaration(Protocol):
        """What a library says of one operator."""

        @property
        def signature(self) -> str: ...
        @property
        def doc(self) -> str: ...


class Loadable:
    """One file or module of some kind. Making it may read, but runs none of its code.

    The registry calls `prepare`, `check` and `load` in that order, and each of them fails by
    raising LoadError. Between the last two comes the trial load, if one was asked for.
    """

    kind: ClassVar[str]
    # Whether all the libraries of this kind that promise one namespace must be loaded together.
    shares_namespaces: ClassVar[bool] = False
    # What `check` fears but cannot prove. A trial load settles it, asked for or not.
    suspicion: LoadError | None = None

    def __init__(self, path: str, identity: Identity | None = None) -> None:
        self.path = path
        # Taken before the file is read, so that no change can fall between the two unseen.
        self.identity = identity or (None if self.kind == "python" else identity_at(path))
        # None until `load`, for a library whose operators cannot be known before.
        self.declarations: Mapping[Key, Declaration] | None = None

    def prepare(self) -> None:
        """Import whatever must be there first, such as a framework. Other loads go on meanwhile."""

    def check(self) -> None:
        """Refuse what is sure to go wrong."""

    def load(self) -> None:
        """Run the library's code and complete `declarations`. After Ctrl-C it is called again."""
        raise NotImplementedError

    def operator(self, key: Key, reduce: Reduce) -> Operator:
        """A declared operator of the loaded library, whose `__reduce__` should call `reduce`."""
        raise NotImplementedError
