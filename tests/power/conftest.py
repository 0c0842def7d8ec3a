import pytest

# Buses out of order, a dead bus, a tap, a phase shifter, a shunt, parallel and unrated branches,
# two generators on a bus, one on a load bus, elements out of service, and costs of four degrees.
CASE = """function mpc = seven
% A made-up grid.
mpc.version = '2';
mpc.baseMVA = 100;
mpc.bus = [
    10 3   0  0 0  0 1 1 0 230 1 1.08 0.92;
    4  2  30 10 0  0 1 1 0 230 1 1.08 0.92;
    35 1  90 30 2 15 1 1 0 230 1 1.06 0.94;
    7  1  60 20 0  0 1 1 0 230 1 1.06 0.94;
    99 4  15  5 0  0 1 1 0 230 1 1.06 0.94;
    21 1  45 12 0  0 1 1 0 230 1 1.06 0.94;
    8  2   0  0 0  0 1 1 0 230 1 1.08 0.92;
];
mpc.gen = [
    10 0 0 120 -60 1 100 1 250  0;
    4  0 0  30 -20 1 100 1  70 10;
    4  0 0  15   0 1 100 1  50  0;
    8  0 0  40 -40 1 100 0  90  0;
    21 0 0  10 -10 1 100 1  35  0;
    8  0 0  25 -25 1 100 1   5  5;
];
mpc.gencost = [
    2 0 0 3 0.01 12 100 0;
    2 0 0 4 0.0002 0.02 25 0;
    2 0 0 2 31 0 0 0;
    2 0 0 2 1 0 0 0;
    2 0 0 3 0.3 22 0 0;
    2 0 0 1 40 0 0 0;
];
mpc.branch = [
    10 4  0.02  0.08 0.04  0 0 0 0    0 1 -360 360;
    10 35 0.03  0.16 0.03 55 0 0 0    0 1  -30  30;
    10 35 0.03  0.16 0.03 55 0 0 0    0 1  -30  30;
    4  7  0.004 0.10 0    90 0 0 0.97 0 1    0   0;
    35 7  0.003 0.12 0     0 0 0 1    2 1  -30  30;
    7  21 0.02  0.09 0.02 80 0 0 0    0 1  -30   1;
    21 8  0.01  0.07 0.01 80 0 0 0    0 1  -30  30;
    10 21 0.01  0.05 0    80 0 0 0    0 0  -30  30;
    7  99 0.01  0.05 0    80 0 0 0    0 1  -30  30;
];
"""


@pytest.fixture(scope="session")
def case_text():
    return CASE


@pytest.fixture(scope="session")
def case_file(tmp_path_factory):
    path = tmp_path_factory.mktemp("grids") / "seven.m"
    path.write_text(CASE)
    return path


@pytest.fixture(scope="session")
def seven(case_file):
    from ltof_gym.problems import ACOPF

    return ACOPF(case_file)
