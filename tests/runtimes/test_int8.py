from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch
from safetensors.numpy import load, save

from raycxr import InputError
from raycxr.data.phantoms import phantom
from raycxr.models import cost
from raycxr.models.pretrained import to_safetensors
from raycxr.models.settings import ModelSettings
from raycxr.models.trunks import build_trunk
from raycxr.runtimes.int8 import load_int8, quantise
from raycxr.runtimes.interface import StoredTrunk
from raycxr.runtimes.openvino_graph import OpenVinoTrunk, to_graph
from raycxr.runtimes.pytorch import PyTorchTrunk
from raycxr.runtimes.registry import half_precision, load_trunk

IMAGES = np.stack([phantom(seed, 64, ["Mass"] * (seed % 2)).pixels for seed in range(40)])
needs_vnni = pytest.mark.skipif(
    not torch.cpu._is_vnni_supported(), reason="other CPUs may saturate in int8"
)


def trunk_of(architecture):
    torch.manual_seed(0)
    return build_trunk(ModelSettings(architecture=architecture), 64).eval()


@pytest.fixture(scope="module")
def quantised():
    return quantise(trunk_of("cnn"), IMAGES[:32])


@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_openvino_gives_the_numbers_of_pytorch(architecture):
    trunk = trunk_of(architecture)
    maps = OpenVinoTrunk(to_graph(trunk, 64))(IMAGES[:3])
    torch.testing.assert_close(maps, PyTorchTrunk(trunk)(IMAGES[:3]).cpu(), atol=1e-4, rtol=1e-4)


def test_a_trunk_with_an_autocast_block_gives_the_numbers_of_pytorch():
    trunk = trunk_of("test_vit")
    trunk.maps = torch.autocast("cpu", enabled=False)(trunk.maps)
    maps = OpenVinoTrunk(to_graph(trunk, 64))(IMAGES[:3])
    torch.testing.assert_close(maps, trunk(torch.from_numpy(IMAGES[:3])), atol=1e-4, rtol=1e-4)


def test_other_threads_keep_answering_while_a_trunk_is_traced():
    """The service loads a new bundle beside the old one, and tracing patches every nn.Module."""
    running, pixels, answers = trunk_of("cnn"), torch.from_numpy(IMAGES[:1]), 0
    expected = running(pixels)
    with ThreadPoolExecutor(1) as loader:
        tracing = loader.submit(to_graph, trunk_of("test_resnet"), 64)
        while not tracing.done():
            torch.testing.assert_close(running(pixels), expected)
            answers += 1
    assert answers > 1
    assert OpenVinoTrunk(tracing.result())(IMAGES[:1]).isfinite().all()


@needs_vnni
def test_int8_stays_near_full_precision_on_other_images(quantised):
    exact = PyTorchTrunk(trunk_of("cnn"))(IMAGES[32:]).cpu()
    error = load_int8(quantised)(IMAGES[32:]) - exact
    assert 0 < error.norm() < 0.02 * exact.norm()


@needs_vnni
def test_an_image_gives_the_same_maps_alone_and_in_a_batch(quantised):
    runtime = load_int8(quantised)
    alone = torch.cat([runtime(image[np.newaxis]) for image in IMAGES[:9]])
    torch.testing.assert_close(runtime(IMAGES[:9]), alone, atol=1e-5, rtol=0)


@needs_vnni
def test_a_machine_that_gives_other_numbers_is_refused(quantised):
    parts = load(quantised)
    elsewhere = save({**parts, "exact": parts["exact"] * 1.1})
    assert load_int8(elsewhere) is None
    with pytest.raises(InputError, match="float32"):
        load_trunk(StoredTrunk(ModelSettings(architecture="cnn"), 64, elsewhere, "int8"))


@needs_vnni
def test_a_network_with_shortcuts_stays_near_full_precision():
    trunk = trunk_of("resnet18")
    for name, gain in trunk.named_parameters():
        if name.endswith("bn2.weight"):  # it starts at zero, which would leave only the shortcuts
            gain.data.fill_(0.5)
    exact = PyTorchTrunk(trunk)(IMAGES[32:]).cpu()
    error = load_int8(quantise(trunk, IMAGES[:32]))(IMAGES[32:]) - exact
    assert 0 < error.norm() < 0.05 * exact.norm()


@pytest.mark.skipif(half_precision() != "bfloat16", reason="this machine lacks bfloat16")
@pytest.mark.parametrize("architecture", ["test_resnet", "test_vit"])
def test_both_runtimes_stay_near_full_precision_in_bfloat16(architecture):
    trunk = trunk_of(architecture)
    runtimes = OpenVinoTrunk(to_graph(trunk, 64), "bf16"), PyTorchTrunk(trunk, torch.bfloat16)
    exact = PyTorchTrunk(trunk)(IMAGES[:3]).cpu()
    for runtime in runtimes:
        assert 1e-4 < (runtime(IMAGES[:3]).cpu() - exact).norm() / exact.norm() < 0.03


@pytest.mark.skipif(torch.cuda.is_available(), reason="with a GPU, OpenVINO is not asked")
def test_a_trunk_that_openvino_cannot_convert_runs_in_pytorch_and_says_so(monkeypatch, capsys):
    monkeypatch.setattr(cost, "HEAVY_FLOPS", 0)
    trunk = trunk_of("cnn")
    maps = type(trunk).maps
    monkeypatch.setattr(type(trunk), "maps", lambda *it: torch.special.bessel_j0(maps(*it)))
    weights = to_safetensors(trunk.state_dict())
    loaded = load_trunk(StoredTrunk(ModelSettings(architecture="cnn"), 64, weights))
    torch.testing.assert_close(loaded(IMAGES[:2]), trunk(torch.from_numpy(IMAGES[:2])))
    assert "so it runs in PyTorch" in capsys.readouterr().err


def test_a_cached_graph_is_used_for_its_own_weights_alone(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(cost, "HEAVY_FLOPS", 0)
    settings = ModelSettings(architecture="cnn")
    trunks = [build_trunk(settings, 64).eval() for _ in range(2)]

    def check(trunk):
        loaded = load_trunk(StoredTrunk(settings, 64, to_safetensors(trunk.state_dict())))
        assert isinstance(loaded, OpenVinoTrunk)
        torch.testing.assert_close(loaded(IMAGES[:2]), trunk(torch.from_numpy(IMAGES[:2])))

    check(trunks[0])
    (cached,) = tmp_path.glob("raycxr/*")
    cached.write_bytes(b"")
    for trunk in trunks:
        check(trunk)
    monkeypatch.delattr(StoredTrunk, "module")  # so that nothing can be traced
    check(trunks[0])


@needs_vnni
@pytest.mark.parametrize("architecture", ["test_vit", "test_convnext"])
def test_linear_layers_of_signed_inputs_stay_near_full_precision(architecture):
    trunk = trunk_of(architecture)
    for name, gain in trunk.named_parameters():
        if name.endswith("gamma"):  # it starts near zero, which would leave only the shortcuts
            gain.data.fill_(1)
    exact = PyTorchTrunk(trunk)(IMAGES[32:]).cpu()
    error = load_int8(quantise(trunk, IMAGES[:32]))(IMAGES[32:]) - exact
    assert 1e-3 < error.norm() / exact.norm() < 0.05


def test_a_trunk_that_int8_would_spoil_has_no_int8_form(monkeypatch):
    monkeypatch.setattr("raycxr.runtimes.int8_layers.HEADROOM", 1000)
    assert quantise(trunk_of("cnn"), IMAGES[:8]) is None
