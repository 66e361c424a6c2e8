"""A tour of lazyops: what loads when, and what happens when a library is broken."""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

import lazyops

DIGITS = Path(__file__).resolve().parent / "digits"


def show(step: str) -> None:
    """Print a step, and the libraries that the kernel now has mapped into this process."""
    maps = Path("/proc/self/maps").read_text()
    paths = [Path(library.path) for library in lazyops.libraries()]
    mapped = [path.name for path in paths if str(path.resolve()) in maps]
    print(f"   {step:<42} mapped: {', '.join(mapped) or 'nothing'}")


def classify_digits() -> None:
    print("1. A classifier that Caffe2 trained and exported")
    init = lazyops.Net.load(DIGITS / "init_net.pb")
    predict = lazyops.Net.load(DIGITS / "predict_net.pb")
    show("read both nets")
    workspace = lazyops.Workspace()
    workspace.run(init)
    show("ran the net that holds the weights")
    test = np.load(DIGITS / "test.npz")
    workspace["data"] = test["data"]
    workspace.run(predict)
    show("ran the net that predicts")

    probabilities = workspace["prob"]
    guesses = probabilities.argmax(axis=1)
    images = test["data"][:6].reshape(-1, 8, 8)
    print()
    for rows in images.transpose(1, 0, 2):
        print("   " + "   ".join("".join(" .:+#"[round(4 * v)] for v in row) for row in rows))
    print("   " + "   ".join(f"{f'-> {guess}':^8}" for guess in guesses[:6]))
    difference = np.abs(probabilities - np.load(DIGITS / "expected.npz")["prob"]).max()
    print(f"\n   {(guesses == test['label']).sum()} of {len(guesses)} digits are right,", end=" ")
    print(f"and the probabilities are within {difference:.0e} of Caffe2's.\n")


def command(folder: Path, *arguments: str) -> None:
    print(f"   $ lazyops {' '.join(arguments)}", flush=True)
    program = [sys.executable, "-m", "lazyops", *arguments]
    subprocess.run(program, cwd=folder, check=True, stdout=subprocess.DEVNULL)


def report(error: lazyops.LoadError) -> None:
    print(f"   the handler got a LoadError, with reason {error.reason!r}:")
    print(f"      {Path(error.library).name}: {error.detail}\n      hint: {error.hint}")


def load_a_plugin_beside_a_broken_one(folder: Path) -> None:
    print("2. A plugin of your own, beside a download that broke off")
    command(folder, "new", "acme")
    command(folder, "build", "acme/acme.c", "-o", "libacme.so")
    whole = (folder / "libacme.so").read_bytes()
    # A plain dlopen of this file ends the process with SIGBUS.
    (folder / "libbroken.so").write_bytes(whole[: len(whole) // 2])

    lazyops.set_error_handler(report)
    lazyops.register(folder / "libacme.so")
    lazyops.register(folder / "libbroken.so", provides=["broken::*"])
    show("registered both")
    result = lazyops.ops.acme.Scale([1.0, 2.0, 3.0], factor=2.0)
    show(f"acme.Scale([1, 2, 3], factor=2) = {result}")

    print("\n3. Asking for an operator of the broken one")
    try:
        lazyops.lookup("broken::Shift")
    except lazyops.UnknownOpError as error:
        print(f"   then the lookup raised UnknownOpError:\n      {str(error).splitlines()[0]}")
    print(f"   and the process goes on: {lazyops.ops.acme.Scale(result, factor=0.5)}")


if __name__ == "__main__":
    classify_digits()
    with tempfile.TemporaryDirectory() as scratch:
        load_a_plugin_beside_a_broken_one(Path(scratch))
