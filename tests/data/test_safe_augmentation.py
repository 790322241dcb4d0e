import pytest

from nlnet.options.compose import compose_values


def augmentation(overrides, config_dir=None):
    recipe = compose_values(overrides.split(), config_dir)["recipe"]
    return recipe["flip"], recipe["colour_jitter"]


@pytest.mark.parametrize(
    ("overrides", "expected"),
    [
        ("data=folder", (False, 0)),
        ("data=list recipe=finetune", (False, 0)),
        ("data=folder recipe=builtin", (False, 0)),
        ("data=list recipe=kinetics_8x8", (False, 0)),
        ("data=folder recipe.flip=true recipe.colour_jitter=0.2", (True, 0.2)),
        ("data=builtin", (True, 0)),
        ("data=ucf101", (True, 0.4)),
        ("data=hmdb51 recipe=finetune", (True, 0)),
        ("data=ssv2 recipe=small", (False, 0.4)),
    ],
)
def test_own_data_is_neither_mirrored_nor_recoloured_unless_asked(overrides, expected):
    assert augmentation(overrides) == expected


def test_a_users_own_configs_count(tmp_path):
    files = {
        "data": "defaults: [folder, _self_]",
        "recipe": "defaults: [small, _self_]\nflip: true",
    }
    for group, text in files.items():
        (tmp_path / group).mkdir()
        (tmp_path / group / "lab.yaml").write_text(text)
    assert augmentation("data=lab", tmp_path) == (False, 0)
    assert augmentation("data=lab recipe=lab", tmp_path) == (True, 0)
