"""Models from MPS and LP files, against HiGHS on the edited file and against closed forms."""

import gzip

import highspy
import numpy as np
import pytest

from ltof_gym.problems import from_mps

PLANT = """Maximize
 profit: 5 chairs + 4 tables - 3 extra - 20 open + 7
Subject To
 wood: 2 chairs + 3 tables <= 30
 hours: 4 chairs + 2 tables - extra <= 24
 orders: chairs + tables >= 2
 gate: extra - 10 open <= 0
 sets: chairs - 2 tables + spare = 1
Bounds
 -3 <= spare <= 40
General
 tables
Binary
 open
End
"""


def written(tmp_path, text, name="model.lp"):
    (tmp_path / name).write_text(text)
    return tmp_path / name


def highs_of(path):
    highs = highspy.Highs()
    highs.silent()
    highs.readModel(str(path))
    return highs


@pytest.mark.parametrize("suffix", ["lp", "mps"])
def test_varying_rows_and_costs_give_the_optimum_of_the_edited_model(tmp_path, suffix):
    highs = highs_of(written(tmp_path, PLANT))
    highs.writeModel(str(path := tmp_path / f"copy.{suffix}"))
    problem = from_mps(path, rhs=["orders", "wood", "sets"], costs=["tables"], known=["wood"])
    assert problem.parameter_names == ["orders", "sets", "tables", "wood"] and problem.maximize
    assert problem.known_names == ["wood"] and problem.is_polyhedral
    rows = np.random.default_rng(0).uniform([1, 0, 1, 20], [6, 5, 12, 60], (5, 4))
    for (orders, sets, tables, wood), found in zip(
        rows, problem.solve(rows).objective, strict=True
    ):
        highs.changeRowBounds(0, -np.inf, wood)
        highs.changeRowBounds(2, orders, np.inf)
        highs.changeRowBounds(4, sets, sets)
        highs.changeColCost(1, tables)
        highs.run()
        assert found == pytest.approx(highs.getObjectiveValue(), rel=1e-6)


@pytest.mark.parametrize(
    "save",
    [
        lambda text: text.replace("\n", "\r\n").encode(),
        lambda text: ("\\ a comment\n\n" + text.lower()).encode(),
        lambda text: text.encode("utf-8-sig"),
        lambda text: text.encode("utf-16"),
        lambda text: gzip.compress(text.encode()),
        lambda text: text.encode()[:90],
    ],
)
def test_a_file_saved_otherwise_reads_the_same_or_is_refused(tmp_path, save):
    expected = from_mps(written(tmp_path, PLANT), ["wood"]).solve([30.0]).objective
    (tmp_path / "other.lp").write_bytes(save(PLANT))
    try:
        found = from_mps(tmp_path / "other.lp", ["wood"]).solve([30.0]).objective
    except ValueError as error:
        assert "other.lp" in str(error)
    else:
        np.testing.assert_allclose(found, expected)


@pytest.mark.parametrize("name", ["model.mps", "model.mps.gz"])
@pytest.mark.parametrize(
    ("head", "best"),
    [
        ("NAME m\n", 0.0),
        ("*SENSE:Minimize\nNAME m\n", 0.0),
        ("*SENSE:Maximize\nNAME m\n", 15.0),
        ("\ufeff*SENSE:Maximize\r\nNAME m\r\n", 15.0),
        ("* a comment\n\n*SENSE:Maximize\nNAME m\n", 15.0),
        ("NAME m\nOBJSENSE MAXIMIZE\n", 15.0),
        ("\ufeffOBJSENSE\n MAX\nNAME m\n", 15.0),
    ],
)
def test_the_sense_of_an_mps_file_is_kept_however_it_is_stated(tmp_path, name, head, best):
    body = "ROWS\n N gain\n L wood\nCOLUMNS\n a gain 3 wood 2\nRHS\n r wood 1\nENDATA\n"
    content = (head + body).encode()
    (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    assert from_mps(tmp_path / name, ["wood"]).solve([10.0]).objective == pytest.approx(best)


@pytest.mark.filterwarnings("error:HiGHS says")
def test_only_a_bound_that_is_really_fractional_is_warned_of(tmp_path):
    text = "NAME m\nROWS\n N cost\n G need\nCOLUMNS\n a cost 1 need 2\nRHS\n r need 1\n"
    text += "BOUNDS\n UI b a {}\nENDATA\n"
    problem = from_mps(written(tmp_path, text.format("10E20"), "pyomo.mps"), ["need"])
    assert problem.solve([7.0]).x.item() == 4
    with pytest.warns(UserWarning, match="2.5"):
        from_mps(written(tmp_path, text.format("2.5"), "odd.mps"), ["need"])


def test_a_quadratic_objective_keeps_its_cross_terms(tmp_path):
    text = "min\n obj: - a + [ 2 a^2 + 2 a * b + 4 b^2 ] / 2\nst\n sum: a + b = 1\nend"
    problem = from_mps(written(tmp_path, text), costs=["b"])
    np.testing.assert_allclose(problem.quadratic_cost.dense_hessian, [[2, 1], [1, 4]])
    np.testing.assert_allclose(problem.solve([-2.0]).x, [[0.5, 0.5]], atol=1e-7)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rhs": ["woods"]}, r"Near matches: \['wood'"),
        ({"costs": ["Chairs"]}, r"Near matches: \['chairs'\]"),
        ({"rhs": ["wood", "wood"]}, "twice"),
        ({"rhs": ["wood"], "known": ["hours"]}, "known lists 'hours'"),
        ({}, "scalar parameters"),
    ],
)
def test_faults_are_named(tmp_path, arguments, message):
    with pytest.raises(ValueError, match=message):
        from_mps(written(tmp_path, PLANT), **arguments)
