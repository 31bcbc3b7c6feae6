"""Every public callable is documented in full, and its examples run as they stand."""

import doctest
import inspect
import re

import pytest

import multilevelcoda_pymc as mc

# Methods that other layers call, and users do not.
INTERNAL = {
    "Composition.recipe",
    "Estimates.taken",
    "MarginalMeans.taken",
    "Fit.arrays",
    "Fit.heading",
    "Fit.refittable",
    "Fit.warned",
    "Pivots.readable",
    "SGB.logp",
    "SGB.support_point",
    "Substitution.amount",
    "Surface.values",
}
MADE_BY_USERS = [mc.Family, mc.Parameter, mc.Support, mc.SGB]


def is_ours(thing):
    return getattr(thing, "__module__", "").startswith(mc.__name__)


def public_functions():
    named = [getattr(mc, name) for name in mc.__all__]
    named += [getattr(mc.simplex, name) for name in mc.simplex.__all__]
    named += [mc.datasets.load, mc.datasets.example_fit, mc.datasets.example_composition]
    functions = list(filter(inspect.isfunction, named))
    returned = [function.__annotations__["return"] for function in functions]
    classes = {own for own in named + returned if inspect.isclass(own) and is_ours(own)}
    for kind in classes - {mc.Family, mc.Parameter}:
        members = [getattr(kind, name) for name in vars(kind) if not name.startswith("_")]
        functions += [own for own in members if inspect.isroutine(own) and is_ours(own)]
    return sorted((own for own in functions if own.__qualname__ not in INTERNAL), key=name_of)


def name_of(thing):
    return thing.__qualname__


FUNCTIONS = public_functions()


@pytest.mark.parametrize("function", FUNCTIONS, ids=name_of)
def test_the_docstring_has_every_parameter_and_the_result(function):
    text = inspect.getdoc(function)
    listed = re.findall(r"(?m)^\S.*(?=\n {4})", text.partition("\nReturns\n-------\n")[0])
    named = {name.strip(" *") for line in listed for name in line.split(",")}
    assert named == set(inspect.signature(function).parameters) - {"self"}
    assert "\nReturns\n" in text


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")
@pytest.mark.parametrize("thing", FUNCTIONS + MADE_BY_USERS, ids=name_of)
def test_the_examples_run(thing, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = inspect.getdoc(thing).partition("\nExamples\n--------\n")[2]
    test = doctest.DocTestParser().get_doctest(examples, {}, name_of(thing), None, 0)
    result = doctest.DocTestRunner(optionflags=doctest.NORMALIZE_WHITESPACE).run(test)
    assert result.attempted > 1
    assert result.failed == 0
