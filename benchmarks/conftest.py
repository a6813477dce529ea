"""Collect each suite's figures in a table, to print and to write into the docs."""

import re
from collections import defaultdict

import jax
import pytest

from benchmarks.timing import ROOT, best

TABLES = defaultdict(list)


def pytest_addoption(parser):
    parser.addoption("--write-docs", action="store_true", help="update the tables in docs/")


@pytest.fixture
def table(request):
    """The rows, each a dict, that this module's benchmarks have recorded so far."""
    return TABLES[request.module.__name__.rpartition("test_")[2]]


@pytest.fixture
def warm(benchmark):
    """Time our side of a comparison with pytest-benchmark, and return the shortest call."""

    def measure(function, *args):
        rounds = max(2, min(200, int(1 / best(function, *args, seconds=0))))
        benchmark.pedantic(lambda: jax.block_until_ready(function(*args)), rounds=rounds)
        return benchmark.stats.stats.min

    return measure


def _markdown(rows):
    def cell(value):
        return f"{float(f'{value:.3g}'):g}" if isinstance(value, float) else str(value)

    names = list(dict.fromkeys(name for row in rows for name in row))
    lines = [names, ["---"] * len(names), *([cell(row.get(n, "")) for n in names] for row in rows)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def pytest_terminal_summary(terminalreporter, config):
    for name, rows in filter(lambda table: table[1], TABLES.items()):
        terminalreporter.write_line(f"\n{name}\n{_markdown(rows)}")
        if config.getoption("--write-docs"):
            block = f"<!-- {name} -->\n{_markdown(rows)}\n<!-- end -->"
            pattern = re.compile(f"<!-- {name} -->.*?<!-- end -->", re.DOTALL)
            for page in (ROOT / "docs").glob("*.md"):
                page.write_text(pattern.sub(lambda _, block=block: block, page.read_text()))
