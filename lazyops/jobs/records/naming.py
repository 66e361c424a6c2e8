"""Names of blobs. Checkpoints hold them, so they follow Caffe2's rules exactly."""

from __future__ import annotations

from lazyops.graph import BlobReference, Net, scoped


def fresh_blob(net: Net, prefix: str) -> BlobReference:
    """`prefix` in the current name scope; asked again of one net, `prefix_auto_0` and so on."""
    taken = net.attachments.setdefault("fresh_blobs", [])
    name = base = str(scoped(prefix))
    repeats = 0
    while name in taken:
        name = f"{base}_auto_{repeats}"
        repeats += 1
    taken.append(name)
    return BlobReference(name, net)


def join_names(*names: str | None, separator: str = "/") -> str:
    return separator.join(name for name in names if name)
