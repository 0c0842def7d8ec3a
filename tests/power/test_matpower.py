import re
import subprocess
import sys

import numpy as np
import pytest
from scipy.io import savemat

from estimators import LtOFRegressor
from ltof_gym.problems import ACOPF
from ltof_gym.problems.acopf import grid, matpower

SAVED_AS = {
    "windows": lambda text: ("\ufeff" + text.replace("\n", "\r\n")).encode(),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "latin-1 comment": lambda text: text.replace("made-up", "Zürich's").encode("latin-1"),
    "commas": lambda text: re.sub(r"(?<=\d) +(?=[-\d])", ", ", text).encode(),
    "tabs and empty rows": lambda text: text.replace(" ", "\t").replace("\n", "\n\n").encode(),
    "no semicolons": lambda text: text.replace(";", "").encode(),
    "rows on one line": lambda text: text.replace(";\n    ", "; ").encode(),
    "upper case": lambda text: text.upper().encode(),
    "continued rows": lambda text: text.replace(" 230 ", " ... kV\n 230 ").encode(),
    "comments": lambda text: text.replace(";\n", "; % it's ]; 1 2\n% 5 6 7;\n").encode(),
    "block comment": lambda text: (text + "%{\nmpc.baseMVA = 1;\n%}\nend\n").encode(),
    "names": lambda text: (text + "mpc.bus_name = {\n'A} 5%';\n'B''s';\n};").encode(),
    "short cost rows": lambda text: text.replace("1 40 0 0 0", "1 40").encode(),
    "infinite rating": lambda text: text.replace("0.04  0 0", "0.04 Inf 0").encode(),
    "unused field": lambda text: (text + "mpc.areas = [1 10];\nmpc.dcline = [];").encode(),
    "arithmetic": lambda text: (
        text.replace("MVA = 100", "MVA = 2 * (7^2 + 1)")
        .replace("90 30 2", "180/2 sqrt(900) 2")
        .encode()
    ),
    "a branch not taken": lambda text: (
        text + "fixed = 0;\nif fixed\n k = find(isinf(x) & ...\n y);\n if k, z = 1; end\nend\n"
    ).encode(),
}
FAULTS = [
    ("2 0 0 2 31 0 0 0", "1 0 0 3 0 0 10 400 50 900", "generator 3 .at bus 4.: the slopes"),
    ("2 0 0 2 31 0 0 0", "1 0 0 2 50 0 0 900", "generator 3.*rising powers"),
    ("2 0 0 2 31 0 0 0", "2 0 0 9 31 0 0 0", "generator 3.*fewer coefficients"),
    ("    2 0 0 2 31 0 0 0;\n", "", "5 rows for 6 generators"),
    ("mpc.gencost", "mpc.costs", "mpc.gencost is missing"),
    ("version = '2'", "version = '1'", "mpc.version is '1'"),
    ("mpc.version", "mpc.storage = [10 4 1];\nmpc.version", "no support for storage"),
    ("mpc.gen = ", "mpc = scale_load(2, mpc);\nmpc.gen = ", "scale_load.*MATLAB code"),
    ("mpc.gen = ", "x = __import__('os');\nmpc.gen = ", "MATLAB code"),
    ("mpc.gen = ", "mpc.bus(0, 3) = 1;\nmpc.gen = ", "MATLAB code"),
    ("mpc.gen = ", "for k = 1:7\nmpc.bus(k, 3) = 1;\nend\nmpc.gen = ", "MATLAB code"),
    ("0.02  0.08", "0,02  0,08", "decimal point"),
    ("0.02  0.08", "0.02  x12", "row 1 of mpc.branch.*x12"),
    ("0.02  0.08", "0 0", "branch 1 .10 to 4.: the impedance is zero"),
    ("21 8 ", "21 88 ", "bus 88: named in mpc.branch"),
    ("99 4 ", "21 4 ", "bus 21: the number appears twice"),
    ("90 30 2", "NaN 30 2", "bus 35: the load is not a finite"),
    ("70 10;", "7 10;", "generator 2.*lower active power limit"),
    ("70 10;", "Inf 10;", "pg of generator 2.*needs a lower and an upper limit"),
    ("mpc.gen = [", "mpc.gen = [];\nmpc.old = [", "mpc.gen is missing"),
    ("mpc.bus = [", "mpc.bus = [5 1 9 0 0 0 1 1 0 230 1 1.1 0.9;", "bus 5: there is a load but no"),
    ("baseMVA = 100", "baseMVA = 0", "baseMVA"),
]


# Two buses and a lossless line, so that each optimum is known by hand.
PAIR = """mpc.baseMVA = 100;
mpc.bus = [1 3 0 0 0 0 1 1 0 110 1 1.05 0.95; 2 2 100 0 0 0 1 1 0 110 1 1.05 0.95];
mpc.gen = [1 0 0 99 -99 1 100 1 200 0; 2 0 0 99 -99 1 100 1 200 0];
mpc.branch = [1 2 0 0.001 0 0 0 0 0 0 1 -360 360];
mpc.gencost = [2 0 0 2 10 0; 2 0 0 2 20 0];
"""
LINE = "mpc.branch(1, 6) = 50; mpc.dcline = [1 2 1 0 0 0 0 1 1 0 30 0 0 0 0 {} {}];"
BY_HAND = {
    "piecewise cost": ("mpc.gencost = [1 0 0 3 0 0 60 600 200 4800; 2 0 0 2 20 0];", 600 + 40 * 20),
    "DC line": (LINE.format(0, 0), 80 * 10 + 20 * 20),
    "lossy DC line": (LINE.format(1, 0.1), 80 * 10 + 24 * 20),
    "dear DC line": (LINE.format(0, 0) + "mpc.dclinecost = [2 0 0 3 0.5 0 0];", 600 + 800 + 50),
    # 20 MVAr are shared 3 to 1, at 0.1 * 15^2 + 0.3 * 5^2.
    "reactive cost": (
        "mpc.bus(2, 4) = 20; mpc.branch(1, 4) = 1e-5;"
        "mpc.gencost = [2 0 0 2 10 0; 2 0 0 2 20 0; 2 0 0 3 0.1 0 0; 2 0 0 3 0.3 0 0];",
        1000 + 30,
    ),
    # The load is worth 20 a MW, but generator 1 has reactive power for only 40 MW of it.
    "dispatchable load": (
        "mpc.branch(1, 4) = 1e-5; mpc.gen(1, 4) = 20; mpc.gen(2, [4 5 9 10]) = [0 -50 0 -100];",
        140 * 10 - 40 * 20,
    ),
    "kW and ohms": (
        "define_constants; mpc.bus(2, PD) = 5e4; mpc.branch(1, BR_X) = 0.121; pf = 0.8;\n"
        "Vbase = mpc.bus(1, BASE_KV) * 1e3; mpc.bus(:, [PD, QD]) = mpc.bus(:, PD:QD) ./ 1e3;\n"
        "mpc.branch(:, [BR_R BR_X]) = mpc.branch(:, [BR_R BR_X]) / (Vbase^2 / 1e8);\n"
        "mpc.bus(:, PD) = mpc.bus(:, PD) * sin(acos(pf));",
        30 * 10,
    ),
}
#: From PYPOWER 5.1: its power flow on the feeders, and its OPF with a generator for each segment
#: and each end of a DC line. case9Q's is from SciPy's SLSQP on PYPOWER's admittance matrix.
ORDINARY = {
    "case33bw": 78.3535,
    "case69": 80.5418,
    "case30pwl": 5835.07,
    "case9Q": 5301.10,
    "case_RTS_GMLC": 231530.86,
}


def arrays(problem):
    case = problem.case
    tables = case.branches.admittance, case.branches.rating, case.costs.polynomial, case.nodes.shunt
    return [*tables, case.generators.limits, problem.lower, problem.upper, problem.nominal_loads]


@pytest.mark.parametrize("feature", BY_HAND)
def test_a_feature_gives_the_optimum_known_by_hand(feature, tmp_path):
    statements, cost = BY_HAND[feature]
    (tmp_path / "pair.m").write_text(PAIR + statements)
    problem = ACOPF(tmp_path / "pair.m")
    loads = problem.nominal_loads[None]
    assert problem.solve(loads).objective[0] == pytest.approx(cost, abs=0.1)
    x = LtOFRegressor(problem, epochs=1, random_state=0).fit(loads).predict(loads)
    assert problem.objective(x, loads)[0] == pytest.approx(cost, abs=0.2)


@pytest.mark.parametrize("name", ORDINARY)
def test_matpowers_own_files_give_their_optima(name, shared_data):
    problem = ACOPF(shared_data / "matpower" / f"{name}.m")
    cost = problem.solve(problem.nominal_loads).objective[0]
    assert cost == pytest.approx(ORDINARY[name], rel=1e-5)


@pytest.mark.parametrize("form", SAVED_AS)
def test_a_file_reads_the_same_however_it_was_saved(form, case_text, seven, tmp_path):
    path = tmp_path / "case.m"
    path.write_bytes(SAVED_AS[form](case_text))
    assert all(map(np.array_equal, arrays(ACOPF(str(path))), arrays(seven), strict=True))


def test_a_binary_case_reads_the_same(case_file, seven, tmp_path):
    case = matpower._load_text(case_file)
    savemat(tmp_path / "case.mat", {"mpc": case})
    assert all(
        map(np.array_equal, arrays(ACOPF(tmp_path / "case.mat")), arrays(seven), strict=True)
    )
    (tmp_path / "text.mat").write_text("no case")
    with pytest.raises(ValueError, match="text.mat"):
        ACOPF(tmp_path / "text.mat")


@pytest.mark.parametrize(("old", "new", "message"), FAULTS)
def test_a_fault_is_named(old, new, message, case_text, tmp_path):
    assert old in case_text
    (tmp_path / "case.m").write_text(case_text.replace(old, new, 1))
    with pytest.raises(ValueError, match=message):
        ACOPF(tmp_path / "case.m")


def test_other_files_are_refused(case_text, tmp_path):
    for content in (b"", case_text[:700].encode(), case_text.encode("utf-16"), b"bus,pd\n1,2\n"):
        (tmp_path / "case.m").write_bytes(content)
        with pytest.raises(ValueError, match="case.m"):
            ACOPF(tmp_path / "case.m")
    with pytest.raises(FileNotFoundError):
        ACOPF(tmp_path / "absent.m")
    with pytest.raises(TypeError, match="pandapower net"):
        ACOPF(57)


def test_sizes_are_limited(case_file, monkeypatch):
    monkeypatch.setattr(grid, "MAX_BUSES", 6)
    with pytest.raises(ValueError, match="7 buses, and the limit is 6"):
        ACOPF(case_file)
    monkeypatch.setattr(matpower, "MAX_BYTES", 100)
    with pytest.raises(ValueError, match="larger than the limit"):
        ACOPF(case_file)


def test_each_island_balances_itself(case_text, tmp_path):
    text = case_text.replace("0.02 80 0 0 0    0 1", "0.02 80 0 0 0    0 0")
    (tmp_path / "split.m").write_text(text.replace("100 0  90", "100 1  90"))
    problem = ACOPF(tmp_path / "split.m")
    loads = problem.nominal_loads
    pg = problem.operating_point(problem.solve(loads).x, loads).pg[0]
    assert 45 < pg[3:].sum() < 46 and 180 < pg[:3].sum() < 186


def test_a_load_on_a_cut_off_bus_is_refused(case_text, tmp_path):
    spare = "mpc.bus = [5 1 0 0 0 0 1 1 0 230 1 1.1 0.9;"
    (tmp_path / "spare.m").write_text(case_text.replace("mpc.bus = [", spare))
    problem = ACOPF(tmp_path / "spare.m")
    with pytest.raises(ValueError, match="bus 5: there is a load but no path"):
        problem.solve(problem.nominal_loads + 1)


def test_files_need_no_extra_and_a_bundled_case_names_it(case_file):
    script = (
        "import sys; sys.modules['pandapower'] = None\n"
        f"from ltof_gym.problems import ACOPF; print(ACOPF({str(case_file)!r})); ACOPF()"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert "14 parameters" in run.stdout and 'pip install ".[power]"' in run.stderr
