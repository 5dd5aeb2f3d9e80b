"""Each stated difference between the frameworks, checked on their untouched built-ins."""

import pytest
from running import SIDES, in_process

from gradparity.conventions import CONVENTIONS
from gradparity.explain.differences import OTHER, Difference, trial_of
from gradparity.names import PORTS
from gradparity.pieces import KINDS, option_fields

pytestmark = pytest.mark.filterwarnings("ignore:Implicit dimension choice for softmax")


@pytest.fixture(scope="module", params=CONVENTIONS, ids=lambda convention: convention.code)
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


def test_a_convention_names_options_that_all_its_kinds_have():
    assert len({convention.code for convention in CONVENTIONS}) == len(CONVENTIONS)
    for convention in CONVENTIONS:
        assert convention.torch.options.keys() == convention.keras.options.keys()
        for kind in convention.kinds:
            assert convention.torch.options.keys() <= option_fields(KINDS[kind]).keys()
