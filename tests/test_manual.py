"""The code in the README, the manual and the examples runs."""

import importlib
import re
import runpy
import sys
from pathlib import Path

import matplotlib.pyplot as plt
import pytest

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
EXAMPLES = [path for path in sorted((ROOT / "examples").glob("*.py")) if path.stem[0] != "_"]


def blocks(page):
    return re.findall(r"^```python\n(.*?)^```", page.read_text("utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    plt.close("all")


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda p: p.name)
def test_the_code_on_a_page_runs(page, tmp_path):
    script = tmp_path / "page.py"
    script.write_text("\n".join(blocks(page)), "utf-8")
    assert runpy.run_path(str(script), run_name="__main__")


@pytest.mark.parametrize("page", PAGES, ids=lambda path: path.name)
def test_links_lead_to_files(page):
    for target in re.findall(r"\]\((?!https?:|#)([^)#\s]+)", page.read_text("utf-8")):
        assert (page.parent / target).exists(), target


def test_the_index_lists_each_public_name_where_it_is():
    listed = {}
    for names, module in re.findall(
        r"^\| (`.*?`) \| `(\S+)` \|", (ROOT / "docs/api.md").read_text(), re.M
    ):
        listed.setdefault(module, set()).update(re.findall(r"\w+", names))
    for name, names in listed.items():
        module = importlib.import_module(name)
        assert all(hasattr(module, entry) for entry in names), name
        public = {
            entry for entry in getattr(module, "__all__", ()) if callable(getattr(module, entry))
        }
        assert public <= names, name


def test_the_quickstart_is_near_its_baselines_even_when_it_barely_trains(monkeypatch):
    portfolio, building = run_example("quickstart", monkeypatch)
    assert portfolio["feasible"].min() == 1
    assert portfolio["regret"].iloc[0] < 1.5 * portfolio["regret"].min()
    assert building["cost"].iloc[0] < 1.5 * building["cost"].min()


def run_example(name, monkeypatch):
    monkeypatch.setattr(sys, "argv", [name, "--short"])
    return runpy.run_path(str(ROOT / "examples" / f"{name}.py"))["main"]()


def test_the_c_loop_from_a_log_holds_the_set_point_with_a_weak_heater(monkeypatch):
    figures = run_example("log_to_c", monkeypatch)
    assert figures["free-run R²"] > 0.99
    assert figures.get("air temperature that the C loop ends at", 21) == pytest.approx(21, abs=0.3)


def test_every_example_has_a_test_of_its_result():
    tests = "".join(path.read_text("utf-8") for path in (ROOT / "tests").rglob("test_*.py"))
    assert not [path.name for path in EXAMPLES if not re.search(rf"\b{path.stem}\b", tests)]
