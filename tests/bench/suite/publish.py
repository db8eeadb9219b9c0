"""Draws performance.svg from the results that `scripts/bench --json FILE` saved, writes their
tables between the markers in performance.md, and prints those."""

import argparse
import json
import sys
from pathlib import Path

import chart
import report

BEGIN, END = "<!-- results: begin -->", "<!-- results: end -->"
IMAGE = "![Bars for the first table's main rows; shorter is better](performance.svg)"


def read_results(path):
    results = json.loads(path.read_bytes())
    if not isinstance(results, dict) or results.get("version") != report.VERSION:
        raise ValueError(f"it does not hold results of version {report.VERSION}")
    if results["failures"]:
        raise ValueError(f"a workload failed, so measure again: {results['failures'][0]}")
    if not any(row["charted"] for row in results["rows"]):
        raise ValueError("it has none of the chart's workloads")
    return results


def main():
    parser = argparse.ArgumentParser(prog="scripts/bench-report", description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--docs", type=Path, default=Path(__file__).resolve().parents[3] / "docs",
                        metavar="FOLDER", help="where those two files are (docs/)")
    options = parser.parse_args()
    page = options.docs / "performance.md"
    try:
        results, text = read_results(options.file), page.read_text()
        tables, picture = report.markdown(results), chart.svg(results)
    except OSError as error:
        sys.exit(f"bench-report: {error}")
    except KeyError as error:
        sys.exit(f"bench-report: {options.file} lacks the key {error}")
    except ValueError as error:
        sys.exit(f"bench-report: {options.file}: {error}")
    before, _, rest = text.partition(BEGIN)
    _, found, after = rest.partition(END)
    if not found:
        sys.exit(f"bench-report: {page} lacks the lines {BEGIN} and {END}")
    page.with_suffix(".svg").write_text(picture)
    page.write_text(f"{before}{BEGIN}\n\n{IMAGE}\n\n{tables}\n\n{END}{after}")
    print(tables)


if __name__ == "__main__":
    main()
