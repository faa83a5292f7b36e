"""Tunes a C function with Kernel Tuner: resume.py CACHE SIZE,SIZE,...

Prints how many configs it compiled, and the time of each.
"""

import contextlib
import json
import sys
from unittest import mock

import kernel_tuner
import numpy as np
from kernel_tuner.backends.compiler import CompilerFunctions

SOURCE = 'extern "C" float cost(int n) { return 0.1f * size + step; }'

with (
    mock.patch.object(
        CompilerFunctions, "compile", autospec=True, side_effect=CompilerFunctions.compile
    ) as compile_calls,
    contextlib.redirect_stdout(sys.stderr),
):
    parameters = {"step": [0.5, 2.0], "size": [int(size) for size in sys.argv[2].split(",")]}
    results, _ = kernel_tuner.tune_kernel(
        "cost", SOURCE, 16, [np.int32(16)], parameters, lang="C", cache=sys.argv[1]
    )

times = {f"{result['step']},{result['size']}": float(result["time"]) for result in results}
# The warm-up compiles one config twice.
sources = {call.args[1].kernel_string for call in compile_calls.call_args_list}
print(json.dumps({"compiled": len(sources), "times": times}))
