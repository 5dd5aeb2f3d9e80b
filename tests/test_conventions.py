"""Each stated difference between the frameworks, checked on their untouched built-ins."""

from dataclasses import replace

import keras
import pytest
from running import SIDES, in_process

from gradparity.conventions import CONVENTIONS
from gradparity.explain.differences import OTHER, Difference, trial_of
from gradparity.explain.examples import example
from gradparity.explain.snippets import Snippets
from gradparity.names import PORTS
from gradparity.pieces import KINDS, changed, option_fields

pytestmark = pytest.mark.filterwarnings(
    "ignore:Implicit dimension choice for softmax", "ignore:reduction. 'mean' divides"
)
OPTIONS = [convention for convention in CONVENTIONS if not convention.is_snippet]
SNIPPETS = [convention for convention in CONVENTIONS if convention.is_snippet]


@pytest.fixture(scope="module", params=OPTIONS, ids=lambda convention: convention.code)
def found(request):
    return Difference.measure(in_process, request.param)


@pytest.mark.parametrize("side", PORTS)
def test_the_builtin_is_the_reference_with_its_options(found, side):
    verdict = trial_of(found.convention, side).judge(side, found.attempts[side].results)
    assert verdict.usage and not verdict.unjudged
    assert not verdict.findings, str(verdict.findings[0])


@pytest.mark.parametrize("side", PORTS)
def test_the_two_differ_by_more_than_rounding(found, side):
    assert not trial_of(found.convention, OTHER[side]).gives(found.attempts[side].results)


@pytest.mark.parametrize("side", PORTS)
def test_the_printed_change_agrees_with_the_other_builtin(found, side):
    assert found.mended(side), found.attempts[side].change.text


@pytest.mark.parametrize("way", PORTS)
@pytest.mark.parametrize("side", SIDES)
def test_each_side_reaches_both_conventions(found, side, way):
    trial = trial_of(found.convention, way)
    results = trial.run(side, trial.code(side).text)
    assert trial.gives(results)
    assert not trial_of(found.convention, OTHER[way]).gives(results)


@pytest.mark.parametrize("convention", SNIPPETS, ids=lambda convention: convention.code)
def test_snippets_give_what_is_stated_and_their_edits_agree(convention):
    found = Snippets.measure(in_process, convention)
    assert all(map(found.as_stated, PORTS)), found.results
    assert found.edited_sides() and all(map(found.mended, found.edited_sides())), found.results


def test_attention_too_reads_the_steps_first_in_pytorch():
    usual = example("self_attention")
    steps_first = replace(usual, piece=changed(usual.piece, batch_first=False))
    results = usual.run("torch", "nn.MultiheadAttention(2, 1, bias=False)")
    assert steps_first.gives(results) and not usual.gives(results)


def test_a_keras_recurrent_layer_does_not_hand_its_mask_on():
    layer = keras.layers.LSTM(1, return_sequences=True)
    with pytest.warns(UserWarning, match="destroy the mask"):
        y = layer(keras.layers.Masking()(keras.ops.array([[[1.0], [0.0]]])))
    assert getattr(y, "_keras_mask", None) is None


def test_keras_resnet_strides_in_its_first_convolution():
    block = keras.src.applications.resnet.residual_block_v1
    x = keras.Input((4, 4, 1))
    model = keras.Model(x, block(x, 1, stride=2, name="b"))
    assert [model.get_layer(f"b_{n}_conv").strides for n in (1, 2)] == [(2, 2), (1, 1)]


def test_a_convention_names_options_that_all_its_kinds_have():
    assert len({convention.code for convention in CONVENTIONS}) == len(CONVENTIONS)
    for convention in CONVENTIONS:
        assert convention.torch.options.keys() == convention.keras.options.keys()
        for kind in convention.kinds:
            assert convention.torch.options.keys() <= option_fields(KINDS[kind]).keys()
