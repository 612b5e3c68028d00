"""Run a test in a second process, in which Triton is imported to compile and not to interpret."""

import functools
import importlib
import multiprocessing
import os
import tempfile
import traceback
from concurrent.futures import ProcessPoolExecutor

import pytest


def _start(cache):
    os.environ.update(TRITON_INTERPRET="0", XDG_CACHE_HOME=cache)


def _call(module, name, arguments):
    try:
        getattr(importlib.import_module(module), name).__wrapped__(**arguments)
    except BaseException:
        return traceback.format_exc()
    return None


@functools.cache
def _process():
    cache = tempfile.TemporaryDirectory()
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, _start, (cache.name,)), cache


def compiling(test):
    """Decorate a test whose parameters can be pickled."""

    @functools.wraps(test)
    def send(**arguments):
        call = _process()[0].submit(_call, test.__module__, test.__name__, arguments)
        if failure := call.result():
            pytest.fail(failure, pytrace=False)

    return send
