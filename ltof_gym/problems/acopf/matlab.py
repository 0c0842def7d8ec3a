"""Reading the assignments of a MATLAB case file as data.

Besides tables, it understands the arithmetic with which cases convert their units. Nothing is
run: a statement is parsed, and anything but numbers, names, columns and `FUNCTIONS` is refused.
"""

import ast
import re
from typing import Any

import numpy as np

MAX_EXPRESSION, MAX_VALUES = 1_000, 5_000_000
FUNCTIONS = {
    **{name: getattr(np, name) for name in ("sqrt", "sin", "cos", "tan", "exp", "log", "abs")},
    **{f"a{name}": getattr(np, f"arc{name}") for name in ("sin", "cos", "tan")},
}
OPERATORS = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
}
#: What MATPOWER's index functions return: each name with its column, in their order.
INDICES = {
    "idx_bus": "PQ 1 PV 2 REF 3 NONE 4 BUS_I 1 BUS_TYPE 2 PD 3 QD 4 GS 5 BS 6 BUS_AREA 7 VM 8 VA 9 "
    "BASE_KV 10 ZONE 11 VMAX 12 VMIN 13 LAM_P 14 LAM_Q 15 MU_VMAX 16 MU_VMIN 17",
    "idx_brch": "F_BUS 1 T_BUS 2 BR_R 3 BR_X 4 BR_B 5 RATE_A 6 RATE_B 7 RATE_C 8 TAP 9 SHIFT 10 "
    "BR_STATUS 11 PF 14 QF 15 PT 16 QT 17 MU_SF 18 MU_ST 19 ANGMIN 12 ANGMAX 13 MU_ANGMIN 20 "
    "MU_ANGMAX 21",
    "idx_gen": "GEN_BUS 1 PG 2 QG 3 QMAX 4 QMIN 5 VG 6 MBASE 7 GEN_STATUS 8 PMAX 9 PMIN 10 "
    "MU_PMAX 22 MU_PMIN 23 MU_QMAX 24 MU_QMIN 25 PC1 11 PC2 12 QC1MIN 13 QC1MAX 14 QC2MIN 15 "
    "QC2MAX 16 RAMP_AGC 17 RAMP_10 18 RAMP_30 19 RAMP_Q 20 APF 21",
    "idx_cost": "PW_LINEAR 1 POLYNOMIAL 2 MODEL 1 STARTUP 2 SHUTDOWN 3 NCOST 4 COST 5",
}
_BLOCK_COMMENT = re.compile(r"^[ \t]*[%#]\{[ \t]*$.*?(?:^[ \t]*[%#]\}[ \t]*$|\Z)", re.M | re.S)
_TEXT_OR_COMMENT = re.compile(r"""((?<![\])])'[^'\n]*'|"[^"\n]*")|[%#].*|\.\.\..*\n""")
_STATEMENT = re.compile(r"(?:\[[^\]]*+\]|\{[^}]*+\}|\([^)\n]*+\)|[^;,\n\[{(]++)++|[\[{(].*")
_ASSIGNMENT = re.compile(r"(?:(\w+)|\w+\.(\w+)[\w.]*)\s*(\([^=]*\))?\s*=(?!=)\s*(.+)", re.S)
_OPENS = re.compile(r"(if|for|while|switch|try)\b(.*)", re.S | re.I)
_CLOSES = re.compile(r"end(if|for|while|function)?", re.I)


def read_fields(text: str, numeric: set[str]) -> dict[str, Any]:
    """The fields of the case by lower-case name: `numeric` ones as arrays, the others as words."""
    text = _BLOCK_COMMENT.sub("", text)
    # Of a text only the digits matter, as in a version.
    text = _TEXT_OR_COMMENT.sub(lambda m: f"'{re.sub('[^0-9.]', '', m[1])}'" if m[1] else " ", text)
    workspace, skipped = _Workspace(numeric), 0
    for found in _STATEMENT.finditer(text):
        statement = found[0].strip()
        opens = _OPENS.fullmatch(statement)
        try:
            if _CLOSES.fullmatch(statement):
                skipped = max(skipped - 1, 0)
            elif statement.lower() == "else" and skipped <= 1:
                skipped = 1 - skipped
            elif skipped and not (skipped == 1 and statement.lower().startswith("elseif")):
                skipped += bool(opens)
            elif opens and opens[1].lower() == "if":
                skipped = int(not workspace.evaluate(opens[2]).all())
            elif statement.lower() == "return":
                break
            elif statement and not re.match(r"function\b", statement, re.I):
                workspace.assign(statement)
        except (SyntaxError, LookupError, TypeError, RecursionError) as error:
            raise ValueError(
                f"{statement[:60].splitlines()[0]!r} is neither a table nor plain arithmetic. Save "
                "a case as UTF-8 text, and one that holds MATLAB code with MATPOWER's savecase."
            ) from error
    return workspace.fields


class _Workspace:
    """The fields and the variables so far. Every number is a 2-D array, as in MATLAB."""

    def __init__(self, numeric: set[str]) -> None:
        self.numeric = numeric
        self.fields: dict[str, Any] = {}
        self.variables: dict[str, Any] = {"pi": np.pi, "true": 1.0, "false": 0.0}
        self.variables |= {name: float(name) for name in ("inf", "Inf", "nan", "NaN")}

    def assign(self, statement: str) -> None:
        if statement == "define_constants":
            words = " ".join(INDICES.values()).split()
            self.variables |= zip(words[::2], map(float, words[1::2]), strict=True)
        elif names := re.fullmatch(r"\[([\w\s,~]*)\]\s*=\s*(\w+)(\(\))?", statement):
            columns = map(float, INDICES[names[2]].split()[1::2])
            self.variables |= zip(names[1].replace(",", " ").split(), columns, strict=False)
        elif not (found := _ASSIGNMENT.fullmatch(statement)):
            raise SyntaxError
        elif found[2] and found[2].lower() not in self.numeric:
            self.fields[found[2].lower()] = found[4].strip("[]{}'").split()
        else:
            table, name = (
                (self.fields, found[2].lower()) if found[2] else (self.variables, found[1])
            )
            is_table = re.fullmatch(r"\[[^\]]*\]", found[4])
            value = self._table(name, found[4][1:-1]) if is_table else self.evaluate(found[4])
            if found[3]:
                target, value = value, np.array(table[name], float, ndmin=2)
                value[self._cells(value, _parse(f"f{found[3]}").args)] = target  # type: ignore[attr-defined]
            table[name] = value

    def evaluate(self, text: str) -> np.ndarray:
        with np.errstate(all="ignore"):
            return self._value(_parse(text))

    def _table(self, name: str, text: str) -> np.ndarray:
        rows = [row for line in re.split("[;\n]", text) if (row := line.replace(",", " ").split())]
        values = np.full((len(rows), max(map(len, rows), default=0)), np.nan)
        for index, row in enumerate(rows):
            # Costs of different degrees are often typed without padding.
            if len(row) != len(rows[0]) and not name.endswith("cost"):
                raise ValueError(
                    f"row {index + 1} of mpc.{name} has {len(row)} entries, but row 1 has "
                    f"{len(rows[0])}. Is an entry missing, or a comma used as a decimal point?"
                )
            try:
                values[index, : len(row)] = row
            except ValueError:
                values[index, : len(row)] = [self._cell(name, index, cell) for cell in row]
        return values

    def _cell(self, name: str, index: int, text: str) -> float:
        try:
            return self.evaluate(text).item()
        except (SyntaxError, LookupError, TypeError, ValueError) as error:
            raise ValueError(
                f"row {index + 1} of mpc.{name}: {text!r:.40} is no number."
            ) from error

    def _cells(self, table: np.ndarray, indices: list[ast.expr]) -> tuple[np.ndarray, ...]:
        chosen = []
        for index, size in zip(indices, table.shape, strict=False):
            is_all = isinstance(index, ast.Constant) and index.value is Ellipsis
            numbers = np.arange(1, size + 1) if is_all else self._value(index).ravel()
            if not np.isin(numbers, np.arange(1, size + 1)).all():
                raise IndexError
            chosen.append(numbers.astype(int) - 1)
        is_sound = len(indices) == 2 and len(chosen[0]) * len(chosen[1]) <= MAX_VALUES
        return np.ix_(*chosen) if is_sound else _refuse()

    def _value(self, node: ast.expr) -> np.ndarray:
        match node:
            case ast.Constant(int() | float() as number):
                return np.array([[number]], float)
            case ast.Name(name):
                return np.atleast_2d(self.variables[name])
            case ast.Attribute(ast.Name(), name) if name.lower() in self.numeric:
                return self.fields[name.lower()]
            case ast.List(items):
                return np.array([[self._value(item).item() for item in items]])
            case ast.UnaryOp(operator, operand):
                return OPERATORS[type(operator)](self._value(operand))
            case ast.Call(ast.Name(name), [argument]) if name in FUNCTIONS:
                return FUNCTIONS[name](self._value(argument))
            case ast.Call(ast.Name("span"), [low, high]):
                first, last = self._value(low).item(), self._value(high).item()
                return np.arange(first, min(last, first + MAX_VALUES) + 1)[None]
            case ast.Call(table, indices):
                return (values := self._value(table))[self._cells(values, indices)]
            case ast.BinOp(left, operator, right):
                a, b = self._value(left), self._value(right)
                # Between two tables, MATLAB's plain operators are those of matrices.
                is_sum = isinstance(operator, ast.Add | ast.Sub) and a.shape == b.shape
                if 1 in (a.size, b.size) or is_sum:
                    return OPERATORS[type(operator)](a, b)
        return _refuse()


def _refuse() -> Any:
    raise SyntaxError


def _parse(text: str) -> ast.expr:
    """The syntax tree of a MATLAB expression, by way of Python's parser."""
    if len(text) > MAX_EXPRESSION or re.search(r"\^[^-+*/,)]*\^", text):
        _refuse()
    text = re.sub(r"\.([*/^])", r"\1", text).replace("^", "**")
    text = re.sub(r"\[[^\]]*\]", lambda m: re.sub(r"(?<=[\w.]) +(?=-?[\w.])", ",", m[0]), text)
    text = re.sub(r"(?<=[(,])\s*(\w+)\s*:\s*(\w+)\s*(?=[,)])", r"span(\1,\2)", text)
    return ast.parse(text.replace(":", "...").strip(), mode="eval").body
