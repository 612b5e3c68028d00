"""The collapse comes from stale bytes in whole-page loads, and from nothing else."""

from dataclasses import replace

import pytest

from sim.search.model.caches import FP8, UNZEROED, ZEROED
from tests.search.model.dense import logits_of
from tests.search.model.traffic import CHURN, harmed, serve


@pytest.fixture(scope="module")
def unzeroed(model):
    return serve(model, UNZEROED, CHURN)


def test_every_nan_is_foreseen_or_left_by_a_harmed_request(unzeroed):
    completions, result = unzeroed
    assert (result.outcome, result.stats.pages_zeroed) == ("stale-page", 0)
    met = {completion.request: completion.nan for completion in completions if completion.nan}
    assert met.keys() == harmed(completions)
    foreseen = {request for request, nan in met.items() if nan.foreseen}
    assert len(foreseen) >= 2
    assert foreseen <= {finding.request for finding in result.findings}
    assert met.keys() > foreseen
    for request in met.keys() - foreseen:
        assert met[met[request].left_by].step < met[request].step


def test_the_first_nan_is_in_the_row_and_page_that_the_sanitizer_names(unzeroed):
    completions, result = unzeroed
    finding = result.findings[0]
    (victim,) = (completion for completion in completions if completion.request == finding.request)
    nan = victim.nan
    assert (nan.step, nan.group, nan.block) == (finding.step, finding.group, finding.block)
    assert nan.step == min(completion.nan.step for completion in completions if completion.nan)
    finite = logits_of(victim).isfinite().all(dim=1).tolist()
    assert not any(finite[finding.position - 1 :])


def test_if_no_nan_is_ever_stored_only_flagged_requests_meet_one(model, unzeroed, monkeypatch):
    from sim.search.model.serving import ModelRunner

    attend = ModelRunner.attend
    monkeypatch.setattr(
        ModelRunner,
        "attend",
        lambda self, layer, *tensors: attend(self, layer, *(t.nan_to_num() for t in tensors)),
    )
    completions, result = serve(model, UNZEROED, CHURN)
    assert set() < harmed(completions) < harmed(unzeroed[0])
    assert harmed(completions) <= {finding.request for finding in result.findings}


def test_zeroing_repairs_the_mixed_cache(model):
    completions, result = serve(model, ZEROED, CHURN)
    assert (result.status, result.stats.pages_zeroed > 0) == ("clean", True)
    assert not any(completion.nan for completion in completions)
    assert not harmed(completions)


@pytest.mark.parametrize(
    "setup", [replace(UNZEROED, loads="exact"), FP8], ids=["exact loads", "one format"]
)
def test_unzeroed_pages_do_no_harm_without_both_causes(model, setup):
    completions, result = serve(model, setup, CHURN)
    assert (result.status, result.stats.pages_zeroed, harmed(completions)) == ("clean", 0, set())
