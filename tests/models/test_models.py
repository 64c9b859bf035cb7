import numpy as np
import pytest
import timm
import torch
from safetensors.torch import load, save_file

from raycxr import InputError
from raycxr.models.demographics import encode_demographics
from raycxr.models.head import Head
from raycxr.models.network import Network, feature_count
from raycxr.models.pretrained import first_weights
from raycxr.models.settings import ModelSettings
from raycxr.models.trunks import build_trunk

# timm's miniatures of each family. The transformer's patches of 16 do not divide 100.
FAMILIES = ["cnn", "test_resnet", "test_convnext", "test_efficientnet", "test_vit", "test_mambaout"]


def network(size=100, outputs=3, **settings):
    settings = ModelSettings(**settings)
    trunk = build_trunk(settings, size)
    return Network(settings, trunk, Head(settings, feature_count(trunk, settings, size), outputs))


@pytest.mark.parametrize("feature_stages", [1, 2])
@pytest.mark.parametrize("architecture", [*FAMILIES, "mobilenetv3_small_050"])
def test_every_family_gives_square_maps_and_learns_in_every_stage(architecture, feature_stages):
    model = network(architecture=architecture, feature_stages=feature_stages, dense_layers=2)
    pixels = torch.randint(0, 256, (2, 100, 100), dtype=torch.uint8)
    maps = model.trunk(pixels)
    assert maps.shape[1] == len(model.head.feature_mean)
    assert maps.shape[2] == maps.shape[3] > 1
    stages = model.unfreeze(head_only=False)
    assert sum(map(len, stages)) == len(list(model.trunk.parameters()))
    logits = model.train()(pixels, None)
    assert logits.shape == (2, 3)
    logits.sum().backward()
    assert all(any(it.grad is not None for it in stage) for stage in stages)


@pytest.mark.parametrize(
    "architecture", [*FAMILIES[1:], "efficientnet_b0", "mobilenetv3_small_050"]
)
def test_a_dropped_stage_has_no_say_and_the_one_before_learns(architecture):
    model = network(
        architecture=architecture, dropped_stages=1, finetune_stages=1, pooling="log-sum-exp"
    )
    pixels = torch.randint(0, 256, (2, 100, 100), dtype=torch.uint8)
    (stage,) = model.unfreeze(head_only=False)
    before = model.eval()(pixels, None)
    before.sum().backward()
    assert all(it.grad is not None for it in stage)
    used = {it for parameters in model.trunk.stages() for it in parameters}
    dropped = set(model.trunk.parameters()) - used
    for parameter in dropped:
        parameter.data.fill_(float("nan"))
    assert dropped
    assert model(pixels, None).equal(before)


def test_a_mirroring_model_gives_the_mean_of_both_views_but_trains_on_one():
    plain, mirroring = (network(architecture="cnn", mirror=it).eval() for it in (False, True))
    mirroring.load_state_dict(plain.state_dict())
    pixels = torch.rand(2, 100, 100) * 255
    views = plain(pixels, None), plain(pixels.flip(2), None)
    assert not torch.allclose(*views, atol=1e-5)
    torch.testing.assert_close(mirroring(pixels, None), sum(views) / 2, atol=1e-6, rtol=0)
    assert mirroring.train()(pixels, None).equal(views[0])


def test_the_plain_cnn_has_the_parameters_that_its_settings_imply():
    model = network(256, 1, architecture="cnn", pooling="flatten", dense_layers=1)
    convolutions = (9 + 1) * 32 + 2 * (9 * 32 + 1) * 32
    dense = (32 * 32 * 32 + 1) * 128 + 128 + 1
    assert sum(it.numel() for it in model.parameters()) == convolutions + dense


def test_only_the_last_stages_learn_and_update_their_statistics():
    model = network(architecture="test_resnet", finetune_stages=2)
    model.unfreeze(head_only=False)
    before = {name: it.clone() for name, it in model.trunk.model.state_dict().items()}
    model.train()(torch.rand(4, 100, 100) * 255, None).sum().backward()
    after = model.trunk.model.state_dict()
    moved = {name.split(".")[0] for name in before if not before[name].equal(after[name])}
    named = model.trunk.model.named_parameters()
    assert moved == {name.split(".")[0] for name, it in named if it.grad is not None}
    assert moved == {"layer3", "layer4"}


def test_weights_from_a_folder_give_the_features_of_the_colour_model(tmp_path):
    colour = timm.create_model("test_resnet").eval()
    save_file(colour.state_dict(), tmp_path / "test_resnet.safetensors")
    settings = ModelSettings(architecture="test_resnet", weights=str(tmp_path))
    trunk = build_trunk(settings, 64).eval()
    trunk.load_state_dict(load(first_weights(settings, 64).safetensors))
    pixels = torch.randint(0, 256, (1, 64, 64))
    expected = colour.forward_features(((pixels / 255 - 0.5) / 0.5).expand(1, 3, 64, 64))
    torch.testing.assert_close(trunk(pixels), expected, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"architecture": "resnet50.tv_in1"}, "did you mean 'resnet50.tv_in1k'"),
        ({"architecture": "resnet18", "weights": "absent.safetensors"}, "does not exist"),
        ({"architecture": "resnet18", "weights": "random", "dropped_stages": 6}, "so many stages"),
        ({"architecture": "resnet18", "weights": __file__}, "Cannot load the weights"),
    ],
)
def test_weights_that_cannot_be_had_are_explained(settings, message):
    with pytest.raises(InputError, match=message):
        first_weights(ModelSettings(**settings), 64)


def test_a_missing_field_lies_between_the_known_values():
    assert not encode_demographics(float("nan"), None, None).any()
    both = encode_demographics(30, "F", "PA") + encode_demographics(70, "M", "AP")
    assert not both.any()
    assert np.all(encode_demographics(70, "M", "AP") != 0)
