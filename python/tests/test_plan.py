"""`plan` and `linear`, on the CPU and on the emulated GPU."""

import ctypes
import gc
import sys
import types

import numpy as np
import pytest
import torch
from torch.nn import functional

import finddb

GEMM = "gemm-TN-24x8x32-FP32"


def arrays(*shapes):
    return [torch.rand(shape) - 0.5 for shape in shapes]


@pytest.fixture
def db():
    return finddb.FindDb(device="cpu", evals=2)


def test_a_plan_is_tuned_once_and_writes_the_product(db):
    plan = finddb.plan(GEMM, db=db)
    assert (plan.answer.source, plan.answer.checked, plan.device) == ("measured", True, "cpu")
    assert [(it.name, it.shape, it.is_written) for it in plan.operands] == [
        ("A", (24, 32), False),
        ("B", (8, 32), False),
        ("C", (8, 24), True),
    ]
    w, x, y = arrays((24, 32), (8, 32), (8, 24))
    plan(w, x, y)
    torch.testing.assert_close(y, x @ w.T)

    again, out = finddb.plan(GEMM, db=db), np.empty((8, 24), "float32")
    again(w.numpy(), x.numpy(), out)
    assert (again.answer.source, again.answer.measured) == ("user", 0)
    torch.testing.assert_close(torch.from_numpy(out), y)


def test_batches_gaps_and_scalars_follow_the_key(db):
    key = "gemm-NN-5x3x4-FP32_batch2_ldc7_alphaX_beta1"
    with pytest.raises(ValueError, match="pass `alpha` or `beta`"):
        finddb.plan(key, db=db)
    a, b, wide = arrays((2, 4, 5), (2, 3, 4), (2, 3, 7))
    wanted = wide.clone()
    wanted[..., :5] += 3 * b @ a
    finddb.plan(key, alpha=3, db=db)(a, b, wide[..., :5])
    torch.testing.assert_close(wide, wanted)


@pytest.mark.parametrize("layout", ["NCHW", "NHWC"])
def test_a_convolution_takes_tensors_in_the_layout_of_its_key(db, layout):
    plan = finddb.plan(f"4-6-7-3x3-8-6-7-2-1x1-1x1-1x1-0-{layout}-FP32-F", db=db)
    plain = arrays((2, 4, 6, 7), (8, 4, 3, 3), (2, 8, 6, 7))
    last = [it.contiguous(memory_format=torch.channels_last) for it in plain]
    (x, w, y), others = (plain, last) if layout == "NCHW" else (last, plain)
    plan(x, w, y)
    torch.testing.assert_close(y, functional.conv2d(x, w, padding=1))
    with pytest.raises(ValueError, match="`x` of .* must have the strides"):
        plan(*others)


def test_a_wrong_array_is_named_and_nothing_is_written(db):
    plan = finddb.plan(GEMM, db=db)
    w, x, y = arrays((24, 32), (8, 32), (8, 24))
    plan(w, x, y)
    y.zero_()
    frozen = y.numpy().view()
    frozen.flags.writeable = False
    for given, error, message in [
        ((w, x), TypeError, "takes A, B, C, and got 2 arrays"),
        ((), TypeError, "got 0 arrays"),
        ((w, x[:4], y), ValueError, r"`B` of .* must have the shape \(8, 32\), not \(4, 32\)"),
        ((w.T.contiguous().T, x, y), ValueError, r"`A` .* the strides \(32, 1\), not \(1, 24\)"),
        ((w, x[:1].expand(8, 32), y), ValueError, r"`B` .* the strides \(32, 1\), not \(0, 1\)"),
        ((w, x.half(), y), TypeError, "`B` .* must be of float32, not float16"),
        ((w.to("meta"), x, y), ValueError, "`A` .* must be on cpu, not on meta"),
        ((w, x.numpy(), y), TypeError, "one library, not of torch and numpy"),
        ((w, x.tolist(), y), TypeError, "expected an array .* not list"),
        ((w.clone().requires_grad_(), x, y), ValueError, "`A` .* requires a gradient"),
        ((torch._neg_view(w), x, y), ValueError, "`A` .* is a negated view"),
        ((w.numpy(), x.numpy(), frozen), ValueError, "`C` .* is read-only"),
        ((w, x, x.view(-1)[:192].view(8, 24)), ValueError, "buffer 2 overlaps buffer 1"),
    ]:
        with pytest.raises(error, match=message):
            plan(*given)
    assert not y.any()


def test_autograd_notices_that_a_plan_has_overwritten_a_saved_tensor(db):
    w, x, y, factor = arrays((24, 32), (8, 32), (8, 24), (8, 24))
    loss = (factor.requires_grad_() * y).sum()
    finddb.plan(GEMM, db=db)(w, x, y)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()
    with torch.inference_mode():
        finddb.plan(GEMM, db=db)(w, x, again := torch.empty(8, 24))
    assert again.equal(y)


def test_linear_agrees_with_pytorch_in_every_layout_that_it_takes():
    w, wide, x = arrays((6, 8), (2, 3, 12), (2, 3, 8))
    with finddb.settings(evals=1):
        for given in [
            (x, w),
            (x[0, 0], w),
            (wide[..., :8], w),
            (x, w.T.contiguous().T),
            (x, w[:1]),
            (x[..., :1], w[:, :1]),
            (x[:0], w),
        ]:
            torch.testing.assert_close(finddb.linear(*given), functional.linear(*given))
        np.testing.assert_allclose(finddb.linear(x.numpy(), w.numpy()), x @ w.T, atol=1e-6)


def test_a_compiled_function_may_call_linear():
    w, x = arrays((6, 8), (3, 8))
    compiled = torch.compile(lambda x, w: finddb.linear(x + 1, w) * 2, backend="eager")
    with finddb.settings(evals=1):
        for _ in range(2):
            torch.testing.assert_close(compiled(x, w), (x + 1) @ w.T * 2)


def test_linear_says_what_is_wrong_with_its_arguments():
    w, x = arrays((6, 8), (2, 3, 8))
    parameter = torch.nn.Parameter(w)
    with torch.no_grad(), finddb.settings(evals=1):
        finddb.linear(x, parameter)
    for given, error, message in [
        ((x, w.T), ValueError, r"shapes \(..., K\) and \(M, K\), not \(2, 3, 8\) and \(8, 6\)"),
        ((x, w, w[0]), ValueError, r"`bias` must have the shape \(6,\), not \(8,\)"),
        ((x, w, w[:, 0]), ValueError, "`bias` must have contiguous"),
        ((x[:, :2], w), ValueError, "`x` must have contiguous, evenly spaced rows"),
        ((x[..., ::2], w[:, :4]), ValueError, "`x` must have contiguous"),
        ((x[..., :4], w[:, ::2]), ValueError, r"`weight` must .* not strides \(8, 2\)"),
        ((x, w.double()), TypeError, "`weight` must be of float32, not float64"),
        ((x.int(), w.int()), TypeError, "`x` must be of .* not int32"),
        ((x, w.to("meta")), ValueError, "`weight` must be on cpu, not on meta"),
        ((x.to("meta"), w.to("meta")), ValueError, "on the CPU or a GPU, not on meta"),
        ((x, parameter), ValueError, "`weight` requires a gradient"),
    ]:
        with pytest.raises(error, match=message), finddb.settings(evals=1):
            finddb.linear(*given)


class OnGpu:
    """An array as CuPy describes one. The emulator's kernels run on the host's memory."""

    def __init__(self, host):
        self.host, self.data = host, types.SimpleNamespace(ptr=host.ctypes.data)

    def __getattr__(self, name):
        return getattr(self.host, name)

    class Device:
        id = 0

        def __init__(self, ordinal=0):
            pass

        def __enter__(self):
            pass

        def __exit__(self, *error):
            pass

    device = Device()


@pytest.fixture
def gpu(on_the_emulator, emulator, monkeypatch):
    """The emulated driver, a stream of it, and a module in CuPy's place whose stream that is."""
    driver, stream = ctypes.CDLL(str(emulator)), ctypes.c_void_p()
    driver.hipInit(0)
    driver.hipStreamCreateWithFlags(ctypes.byref(stream), 1)

    def is_capturing():
        status = ctypes.c_uint()
        return driver.hipStreamIsCapturing(stream, ctypes.byref(status)) or status.value

    cupy = types.ModuleType("cupy")
    cupy.ndarray, cupy.is_available = OnGpu, lambda: True
    cupy.empty = lambda *arguments: OnGpu(np.zeros(*arguments))
    current = types.SimpleNamespace(
        ptr=stream.value,
        is_capturing=is_capturing,
        synchronize=lambda: driver.hipStreamSynchronize(stream),
    )
    cupy.cuda = types.SimpleNamespace(
        runtime=types.SimpleNamespace(is_hip=False),
        Device=OnGpu.Device,
        get_current_stream=lambda ordinal: current,
    )
    monkeypatch.setitem(sys.modules, "cupy", cupy)
    monkeypatch.setenv("FINDDB_VENDOR_LIBRARY", "none")
    monkeypatch.setenv("FINDDB_FIND_ONLY_SOLVER", "GemmPipelined")
    monkeypatch.setenv("FINDDB_EVALS", "1")
    # The emulator complains of any call that is not relaxed during a capture.
    driver.hipThreadExchangeStreamCaptureMode(ctypes.byref(ctypes.c_uint(2)))
    yield driver, stream
    driver.hipStreamDestroy(stream)
    finddb._arrays._library_of_type.cache_clear()
    finddb._plan.memory._BY_TYPE.clear()


def test_a_capture_measures_nothing_and_its_graph_outlives_the_plan(gpu, caplog):
    (driver, stream), db = gpu, finddb.FindDb()
    w, x, bias = (OnGpu(it.numpy()) for it in arrays((24, 32), (8, 32), 24))
    wanted = x.host @ w.host.T + bias.host
    graph, ready = ctypes.c_void_p(), ctypes.c_void_p()
    driver.hipStreamBeginCapture(stream, 0)
    y = finddb.linear(x, w, bias, db=db)
    driver.hipStreamEndCapture(stream, ctypes.byref(graph))
    assert db.rows() == [] and "the graph keeps a guess" in caplog.text

    np.testing.assert_allclose(finddb.linear(x, w, bias, db=db).host, wanted, atol=1e-5)
    assert {row["problem"] for row in db.rows()} == {f"{GEMM}_biasFP32"}
    plan = finddb.plan(f"{GEMM}_biasFP32", db=db)
    assert (plan.device, plan.solver, plan.answer.source) == ("cuda:0", "GemmPipelined", "user")
    with pytest.raises(ValueError, match="`A` .* must be on cuda:0, not on cpu"):
        plan(w.host, x.host, y.host, bias.host)
    with pytest.raises(ValueError, match="not aligned to 16 bytes"):
        plan(w, x, OnGpu(np.empty(193, "float32")[1:].reshape(8, 24)), bias)

    del plan, db
    finddb._plan.layers._sites.clear()
    gc.collect()
    assert not y.host.any()
    driver.hipGraphInstantiateWithFlags(ctypes.byref(ready), graph, ctypes.c_uint64())
    assert driver.hipGraphLaunch(ready, stream) == 0
    np.testing.assert_allclose(y.host, wanted, atol=1e-5)


def test_a_device_may_be_named_in_capitals(gpu, emulator):
    settings = emulator.parent / "settings"
    settings.write_text("devices=2\nexpected_device=any\n")
    try:
        assert finddb.plan(GEMM, device=" CUDA:1", find_mode="fast").device == "cuda:1"
    finally:
        settings.unlink()


def test_a_host_without_a_worker_takes_what_a_worker_has_timed(gpu, monkeypatch):
    assert finddb.plan(GEMM, db=finddb.FindDb()).answer.source == "measured"
    monkeypatch.setattr(finddb._plan.plans, "installed_script", lambda: None)
    answer = finddb.plan(GEMM, db=finddb.FindDb()).answer
    assert (answer.source, answer.measured) == ("user", 0)
    finddb.plan("gemm-TN-24x4x32-FP32", db=finddb.FindDb())
    store = finddb.admin.Store()
    timings = [store.show([key])[0]["timing"] for key in (GEMM, "gemm-TN-24x4x32-FP32")]
    assert timings == ["in-model", "in-model; queued"]
