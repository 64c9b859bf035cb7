import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from raycxr import InputError, Recipe, load_recipe
from raycxr.recipes.files import named_recipes, to_yaml
from raycxr.recipes.hints import OTHER_NAMES
from raycxr.recipes.recipe import _KEYS, Range

PLAIN = """\
task: findings
sizes: [128, 64]
model:
  architecture: cnn
training:
  learning_rate: 1e-4
  augmentation:
    flip: true
search:
  space:
    model.dense_size: [16, 32]
    training.weight_decay: {low: 1e-5, high: 1e-2, log: true}
"""


def saved(tmp_path, content, name="mine.yaml"):
    (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return tmp_path / name


@pytest.mark.parametrize("name", named_recipes())
def test_a_named_recipe_survives_being_saved_in_full(name, tmp_path):
    recipe = load_recipe(name)
    assert recipe.name == name
    assert recipe.description
    assert load_recipe(saved(tmp_path, to_yaml(recipe))) == recipe


@pytest.mark.parametrize(
    "content",
    [
        PLAIN,
        PLAIN.replace("\n", "\r\n"),
        PLAIN.encode("utf-8-sig"),
        PLAIN.encode("utf-16"),
        PLAIN.replace("1e-4", "0.0001").replace("flip: true", "flip: Yes"),
        PLAIN.replace("1e-4", "'1E-4'").replace("[128, 64]", "128, 64"),
        PLAIN.replace("model:\n  architecture", "model.architecture"),
        f"# mine\n---\n\n{PLAIN}\nreport:\n",
    ],
)
def test_a_file_reads_the_same_however_it_was_saved(content, tmp_path):
    recipe = load_recipe(saved(tmp_path, content))
    assert (recipe.task, recipe.sizes, recipe.model.architecture) == ("findings", [64, 128], "cnn")
    assert (recipe.training.learning_rate, recipe.training.augmentation.flip) == (0.0001, True)
    assert recipe.search.space == {
        "model.dense_size": [16, 32],
        "training.weight_decay": Range(low=0.00001, high=0.01, log=True),
    }


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("training: {lerning_rate: 1}", "did you mean 'training.learning_rate'"),
        ("learning_rate: 1", "did you mean 'training.learning_rate'"),
        ("Sizes: [64]", "did you mean 'sizes'"),
        ("search: {space: {model.dense_sise: [1]}}", "did you mean 'model.dense_size'"),
        ("task: a\ntask: b", "line 2: 'task' is set twice"),
        ("model:\n\tdropout: 0.1", "line 2.*replace its tabs"),
        ("task:\xa0a\nsizes: [64]", "replace its no-break spaces"),
        ("training:\n  epochs:", "training.epochs is empty"),
        ("training: {learning_rate: '0,001'}", "training.learning_rate.*number.*0,001"),
        ("training: {learning_rate: nan}", "training.learning_rate"),
        ("training: {epochs: 2.5}", "training.epochs.*integer"),
        ("model: {finetune_stages: most}", "model.finetune_stages: "),
        ("model: resnet", "model is a section"),
        ("search: {space: {split.seed: [1, 2]}}", "cannot be searched"),
        ("search: {space: {model.dropout: {low: 0, high: 1}}}", "model.dropout.*less than 1"),
        ("search: {space: {model.dropout: {low: 0.5, high: 0.1}}}", "low must be below high"),
        ("search: {space: {model.dropout: []}}", "at least 1"),
        ("search: {space: {model.demographics: {low: 0, high: 1}}}", "list its choices"),
        ("search: {space: {model.feature_stages: {low: 1, high: 3}}}", "list its choices"),
        ("search: {space: {training.growing_epochs: [1, 2]}}", "smallest size only"),
        ("a: &a [1]\nb: *a", "aliases"),
        ("sizes: " + "[" * 500, "nesting"),
        ("- 1", "no recipe"),
        ("base: mine.yaml", "builds on itself"),
        ("base: quik", "did you mean 'quick'"),
        pytest.param("#" * 70_000, "64 KB", id="huge"),
        (b"name: caf\xe9", "UTF-8"),
    ],
)
def test_a_mistake_is_named(content, message, tmp_path):
    with pytest.raises(InputError, match=message):
        load_recipe(saved(tmp_path, content))


def suggested(key):
    with pytest.raises(InputError, match="has no key") as raised:
        load_recipe(Recipe(), {key: 1})
    return re.findall(r"'(\S+)'", str(raised.value).partition(";")[2])


@pytest.mark.parametrize(
    ("keys", "meant"),
    [
        ("lr LR training.lr optimizer.lr learningRate --learning-rate", "training.learning_rate"),
        ("bs batch batchsize train.batch_size training_batch_size", "training.batch_size"),
        ("epochs num_epochs trainer.max_epochs epocs", "training.epochs"),
        ("backbone model.arch model_name", "model.architecture"),
        ("img_size image-size data.resolution", "sizes"),
        ("optimiser optim", "training.optimizer"),
        ("standardize", "model.standardise"),
        ("ema", "training.average_weights"),
        ("hflip aug.flip training.flip", "training.augmentation.flip"),
        ("precision", "training.precision ensemble.precision"),
        ("train.precision amp", "training.precision"),
        ("gpus", "resources.workers resources.gpus_per_worker"),
        ("split.random_state", "split.seed"),
        ("train.seed", "training.seed"),
        ("seed Seed random_state model.seed", "training.seed search.seed report.seed split.seed"),
        ("momentum label_smoothing out banana x", ""),
    ],
)
def test_an_unknown_key_gets_what_was_meant_or_no_guess(keys, meant):
    for key in keys.split():
        assert (key, suggested(key)) == (key, meant.split())


def test_seed_says_which_one_changes_the_test_set():
    with pytest.raises(InputError, match=r"'split\.seed' which patients are in the test set"):
        load_recipe(Recipe(), ["seed=1"])


def test_every_key_is_found_by_its_other_names_and_without_its_section():
    assert OTHER_NAMES.keys() <= set(_KEYS)
    for key in _KEYS:
        for name in {key.rpartition(".")[2], *OTHER_NAMES.get(key, "").split()} - set(_KEYS):
            assert key in suggested(name)


def test_setting_a_key_takes_it_out_of_the_search(tmp_path):
    file = saved(tmp_path, "base: demo\nmodel: {dense_size: 7}")
    recipe = load_recipe(file, ["training.learning_rate=3e-3"])
    assert (recipe.model.dense_size, recipe.training.learning_rate) == (7, 0.003)
    assert list(recipe.search.space) == ["model.conv_layers", "training.class_weight_scale"]


def test_set_can_change_the_space():
    sets = ["search.space.model.architecture=[cnn, resnet18]", "search.space.model.dense_size="]
    space = load_recipe("demo", sets).search.space
    assert space["model.architecture"] == ["cnn", "resnet18"]
    assert "model.dense_size" not in space


def test_set_adds_to_the_mappings_whose_keys_are_the_users_own():
    sets = ["source.rename={A: Mass}", "source.rename.P.T.X=Pneumothorax"]
    source = load_recipe(Recipe(), [*sets, "source.per_source.v1.2.patient_column=Nr"]).source
    assert source.rename == {"A": "Mass", "P.T.X": "Pneumothorax"}
    assert source.per_source == {"v1.2": {"patient_column": "Nr"}}
    with pytest.raises(InputError, match="rename must map names"):
        load_recipe(Recipe(), ["source.rename=PTX", sets[1]])


def test_a_column_name_stays_text():
    assert load_recipe(Recipe(), ["source.patient_column=007"]).source.patient_column == "007"


@given(st.integers(0, len(PLAIN)), st.text(max_size=4), st.integers(0, 6))
def test_a_damaged_file_gives_a_recipe_or_a_message(tmp_path_factory, at, inserted, removed):
    file = saved(tmp_path_factory.mktemp("recipe"), PLAIN[:at] + inserted + PLAIN[at + removed :])
    try:
        recipe = load_recipe(file)
    except InputError as error:
        assert "\n" not in str(error).strip() or "\n" in inserted
    else:
        assert load_recipe(saved(file.parent, to_yaml(recipe))) == recipe


def test_further_members_take_their_sizes_from_the_recipe():
    members = "{a: {training.seed: 1}, b: {size: each, model: {filters: 8}}, c: {size: largest}}"
    further = load_recipe("demo", [f"ensemble.members={members}", "sizes=32,48"]).further_members()
    assert [sizes for _, sizes in further.values()] == [[32], [32, 48], [48]]
    assert (further["a"][0].training.seed, further["b"][0].model.filters) == (1, 8)


@pytest.mark.parametrize(
    ("members", "words"),
    [
        ("{a: {size: 512}}", "one of smallest, middle, largest, each"),
        ("{a: {task: findings}}", "cannot have its own task"),
        ("{a: {training.lr: 1}}", "training.learning_rate"),
        ("{a: {training.epochs: many}}", "training.epochs"),
        ("{fold1: {}}", "another name"),
        ("{a-b: {}}", "ensemble.members"),
        ("[a]", "ensemble.members"),
    ],
)
def test_a_wrong_further_member_is_named(members, words):
    with pytest.raises(InputError, match=words):
        load_recipe("demo", [f"ensemble.members={members}"])


def test_a_share_for_validation_takes_the_place_of_inherited_folds():
    for sets, folds in (
        (["split.test=0.3"], 4),
        (["split.validation=0.1"], None),
        (["split.folds=3", "split={validation: 0.1}"], 3),
    ):
        assert load_recipe("quick", sets).split.folds == folds


def test_another_backbone_stands_alone_unless_members_are_named_with_it():
    recipe = load_recipe("demo", {"ensemble.members": {"a": {"training.seed": 1}}})
    for sets, names in (
        ({"model.architecture": "cnn", "model.filters": 8}, ["a"]),
        ({"model.architecture": "resnet18"}, []),
        ({"model": {"weights": "random"}}, []),
        ({"ensemble.members": {"b": {}}, "model.architecture": "resnet18"}, ["b"]),
    ):
        assert list(load_recipe(recipe, sets).ensemble.members) == names
