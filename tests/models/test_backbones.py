"""Each kind of trunk against its own library."""

import subprocess
import sys

import pytest
import torch
from huggingface_hub import hf_hub_download
from safetensors.torch import load

from raycxr import InputError, load_recipe
from raycxr.models.cost import forward_flops
from raycxr.models.pretrained import first_weights, resized_weights, with_definition
from raycxr.models.settings import ModelSettings
from raycxr.models.trunks import build_trunk
from raycxr.models.xray_backbones import layouts_seen_by
from raycxr.training.loss import own_loss, summed_loss
from tests.models.backbones import TRANSFORMERS, saved_backbone, timm_maps, transformers_maps


@pytest.fixture
def saved(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield lambda kind: saved_backbone(kind, tmp_path)
    sys.modules.pop("my_networks", None)


def trunk_of(size, **keys):
    """Build it as a worker does, from the definition and the weights alone."""
    settings = ModelSettings(**keys)
    trunk = build_trunk(with_definition(settings), size).eval()
    trunk.load_state_dict(load(first_weights(settings, size).safetensors))
    return trunk


def images(size, count=2):
    return torch.randint(0, 256, (count, size, size), generator=torch.manual_seed(0)).byte()


@pytest.mark.parametrize("kind", [*TRANSFORMERS, "hf-hub", "python", "xrv", "xrv-resnet"])
def test_a_trunk_gives_the_features_of_its_own_library(saved, kind):
    keys, theirs = saved(kind)
    size = {"dinov2": 63, "xrv": 224, "xrv-resnet": 512}.get(kind, 64)
    trunk, pixels = trunk_of(size, **keys), images(size, 1 if kind == "xrv-resnet" else 2)
    with torch.no_grad():
        maps, expected = trunk(pixels), theirs(pixels)
    if kind.startswith("xrv"):  # it pools, and with random weights its features reach thousands
        scale = expected.abs().max()
        maps, expected = maps.mean(dim=(2, 3)) / scale, expected / scale
    torch.testing.assert_close(maps, expected, atol=1e-4, rtol=0)
    assert sum(map(len, trunk.stages())) == len(list(trunk.parameters()))
    assert len(trunk.stages()) > 1
    assert forward_flops(with_definition(ModelSettings(**keys)), size) > 0


@pytest.mark.slow
@pytest.mark.parametrize(
    ("architecture", "size"),
    [
        ("hf:facebook/dinov2-small", 252),
        ("hf:microsoft/resnet-50", 256),
        ("hf:google/vit-base-patch16-224", 256),
        ("hf-hub:timm/resnet18.a1_in1k", 256),
    ],
)
def test_a_model_of_the_hub_gives_the_features_of_its_own_library(architecture, size):
    try:
        hf_hub_download(architecture.partition(":")[2], "model.safetensors")
    except OSError:
        pytest.skip("this model cannot be fetched")
    trunk, pixels = trunk_of(size, architecture=architecture), images(size)
    with torch.no_grad():
        if architecture.startswith("hf:"):
            expected = transformers_maps(architecture.removeprefix("hf:"), pixels)
        else:
            expected = timm_maps(architecture, pixels)
        torch.testing.assert_close(trunk(pixels), expected, atol=1e-4, rtol=0)


@pytest.mark.parametrize("kind", ["dinov2", "resnet"])
def test_stages_can_be_dropped_and_joined(saved, kind):
    keys, _ = saved(kind)
    whole, cut = trunk_of(64, **keys), trunk_of(64, **keys, dropped_stages=1, feature_stages=2)
    assert len(cut.stages()) == len(whole.stages()) - 1
    assert cut(images(64)).shape[1] == {"dinov2": 64, "resnet": 8 + 16}[kind]
    with pytest.raises(InputError, match="so many stages"):
        trunk_of(64, **keys, dropped_stages=5)
    assert first_weights(ModelSettings(**keys), 64).licence == "mit"


@pytest.mark.parametrize("kind", ["test_vit", "hf-hub"])
def test_a_transformers_positions_are_resampled_for_another_size(saved, kind):
    keys = saved(kind)[0] if kind == "hf-hub" else {"architecture": kind, "weights": "random"}
    settings = with_definition(ModelSettings(**keys))
    small = first_weights(settings, 32)
    before, after = (load(it.safetensors) for it in (small, resized_weights(settings, 64, small)))
    assert [it["model.pos_embed"].shape[1] for it in (before, after)] == [1 + 4, 1 + 16]
    assert all(before[name].equal(after[name]) for name in before if "pos_embed" not in name)
    build_trunk(settings, 64).load_state_dict(after)


def test_a_definition_cannot_make_the_library_fetch_or_run_code(saved):
    settings = with_definition(ModelSettings(**saved("dinov2")[0]))
    planted = {"auto_map": {"AutoModel": "x--y.Z"}, "_attn_implementation_internal": "x/kernel"}
    definition = {**settings.definition, "config": settings.definition["config"] | planted}
    config = build_trunk(settings.model_copy(update={"definition": definition}), 28).model.config
    assert (config._attn_implementation, getattr(config, "auto_map", None)) == ("sdpa", None)
    with pytest.raises(InputError, match="no key"):
        load_recipe("demo", {"model.definition": definition})


@pytest.mark.parametrize(
    ("architecture", "message"),
    [
        ("microsoft/rad-dino", "write 'hf:microsoft/rad-dino'"),
        ("densenet121-res224-all", "did you mean 'xrv:densenet121-res224-all'"),
        ("xrv:densenet", "use one of densenet121-res224-all"),
        ("hub:a/b", "begin it with one of hf:"),
        ("hf:./absent", "no such folder"),
        ("hf-hub:.", "no model of timm; try 'hf:"),
        ("python:absent:trunk", "No module named 'absent'"),
        ("python:os:getcwd", "must return a torch.nn.Module"),
    ],
)
def test_a_wrong_name_is_explained(saved, architecture, message):
    saved("resnet")
    with pytest.raises(InputError, match=message):
        first_weights(ModelSettings(architecture=architecture), 64)


def test_a_missing_extra_gets_one_sentence(saved, monkeypatch):
    keys, _ = saved("resnet")
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(InputError, match=r"needs the package transformers.*\[transformers\]"):
        first_weights(ModelSettings(**keys), 64)


def test_an_own_loss_is_weighted_and_masked_as_the_usual_one(saved):
    saved("python")
    logits, weights = torch.randn(3, 2), torch.tensor([2.0, 5.0])
    labels = torch.tensor([[1, 0], [torch.nan, 1], [0, torch.nan]])
    tripled = own_loss("python:my_networks:tripled")
    own = summed_loss(logits, labels, weights, tripled.loaded())
    torch.testing.assert_close(own, 3 * summed_loss(logits, labels, weights))
    with pytest.raises(InputError, match="one value for each label"):
        own_loss("python:my_networks:averaged")
    elsewhere = [sys.executable, "-c", "import pickle, sys; pickle.load(sys.stdin.buffer)"]
    subprocess.run(elsewhere, input=tripled.pickled, cwd="/", check=True)


@pytest.mark.parametrize(
    ("keys", "has_seen_nih"),
    [
        ({"architecture": "hf:microsoft/rad-dino"}, True),
        ({"architecture": "hf:/cache/models--microsoft--rad-dino/snapshots/1"}, True),
        ({"architecture": "hf:facebook/dinov2-base", "weights": "RadDINO/"}, True),
        ({"architecture": "hf:microsoft/rad-dino", "weights": "random"}, False),
        ({"architecture": "xrv:densenet121-res224-rsna"}, True),
        ({"architecture": "xrv:densenet121-res224-chex"}, False),
    ],
)
def test_it_is_known_what_an_x_ray_backbone_has_seen(keys, has_seen_nih):
    assert ("nih" in layouts_seen_by(ModelSettings(**keys))) == has_seen_nih
