import argparse
from decimal import Decimal

import numpy as np
import pytest

from braket_evqkan.cli.options import PAYING, add_flags, typed_options
from braket_evqkan.cost.terms import resolve_profile
from braket_evqkan.errors import InputError
from braket_evqkan.options import Payment


@pytest.mark.parametrize("name", ["max_cost", "budget"])
@pytest.mark.parametrize(
    "amount", [float("nan"), "sNaN", float("inf"), -1, "ten", "", "1,500", True, [5], "1e99"]
)
def test_a_nonsense_amount_is_refused(name, amount):
    with pytest.raises(InputError, match=f"{name} must be an amount of US dollars"):
        Payment(**{name: amount})


@pytest.mark.parametrize("amount", [42.8, "42.80", " $42.8", np.float64(42.8), Decimal("42.8")])
def test_an_amount_is_read_as_typed(amount):
    assert Payment(max_cost=amount).max_cost == Decimal("42.80")


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        ({"prices": {"per_shots": 1}}, "'per_shots' is not a price"),
        ({"prices": {"iong.per_shot": 1}}, "'iong.per_shot' is not a price"),
        ({"prices": {"per_shot": -1}}, "per_shot must be an amount"),
        ({"prices": 0.05}, "prices must be a dict"),
        ({"tags": {"aws:owner": "me"}}, "would refuse the tag"),
        ({"tags": {"grant": 7}}, "would refuse the tag"),
        ({"tags": {str(n): "" for n in range(51)}}, "at most 50"),
        ({"debias": "no"}, "True or False"),
        ({"resume": None}, "resume must be"),
        ({"poll_timeout": float("nan")}, "seconds above 0"),
        ({"reservation_arn": "yes"}, "must look like arn:"),
        ({"s3_folder": "bucket"}, "must look like s3:"),
    ],
)
def test_bad_terms_are_named(terms, message):
    with pytest.raises(InputError, match=message):
        resolve_profile("ionq", Payment(**terms))


def test_the_command_line_gives_only_what_was_typed():
    parser = argparse.ArgumentParser()
    add_flags(parser, PAYING)
    assert typed_options(parser.parse_args([]), PAYING) == {}
    typed = "--max-cost 5 --new-run --tag lab=a=b --price ionq.per_shot=0.05 --debias"
    assert Payment(**typed_options(parser.parse_args(typed.split()), PAYING)) == Payment(
        max_cost=5, resume=False, tags={"lab": "a=b"}, prices={"ionq.per_shot": 0.05}, debias=True
    )
