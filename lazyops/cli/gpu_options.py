"""The options by which a command asks about another machine's GPUs."""

from __future__ import annotations

import argparse

from lazyops.machine.gpu import Machine, find_machine


def add_gpu_options(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--gpu",
        metavar="TARGETS",
        help="in place of this machine's GPUs: sm_90, several with commas, or none",
    )
    parser.add_argument(
        "--driver",
        metavar="VERSION",
        help="in place of this machine's driver: its CUDA version, such as 12.8",
    )


def chosen_machine(options: argparse.Namespace) -> Machine | None:
    """None without the options, so that the machine is asked only if a file has GPU code."""
    if options.gpu is None and options.driver is None:
        return None
    return find_machine(options.gpu, options.driver)
