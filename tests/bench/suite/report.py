"""Results as Markdown. A row has a list of values for each peer: one a run, None if that failed."""

import statistics
import textwrap

VERSION = 1
OURS = "egressd"


def number(value):
    """Three significant digits, or the whole number."""
    decimals = sum(0 < abs(value) < bound for bound in (9.995, 99.95))
    return f"{value:,.{decimals}f}"


def median(row, peer):
    values = row["values"].get(peer, [None])
    return None if None in values else statistics.median(values)


def ratio(row, peer):
    """Ours over the peer's: the median of the runs, paired."""
    pairs = list(zip(row["values"].get(OURS, ()), row["values"][peer]))
    if pairs and all(None not in pair and min(pair) > 0 for pair in pairs):
        return statistics.median(ours / theirs for ours, theirs in pairs)
    return None


def cell(row, peer):
    if peer not in row["values"]:
        return ""
    if (value := median(row, peer)) is None:
        return "failed"
    share = peer != OURS and ratio(row, peer)
    decimals = 3 if peer == "baseline" else 2
    return f"{number(value)} (**{share:.{decimals}f}**)" if share else number(value)


def table(rows):
    peers = list(dict.fromkeys(peer for row in rows for peer in row["values"]))
    lines = [["Workload", "Figure", "Unit", *peers], ["---"] * 3 + ["---:"] * len(peers)]
    for before, row in zip([{}, *rows], rows):
        name = "" if before.get("workload") == row["workload"] else f"`{row['workload']}`"
        lines.append([name, row["label"], row["unit"], *(cell(row, peer) for peer in peers)])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def describe(setting):
    versions = ", ".join(f"{name} {version}" for name, version in setting["versions"].items())
    return textwrap.fill(
        f"Measured with `--runs {setting['runs']} --seconds {setting['seconds']:g}` on "
        f"{setting['cores']} cores of {setting['cpu']}, under {setting['system']} and Linux "
        f"{setting['kernel']}, with {versions}. egressd was built with `{setting['cflags']}`."
        + (f" The baseline is commit {setting['baseline']}." if setting.get("baseline") else ""),
        100, break_on_hyphens=False)


def markdown(results):
    alone = [row for row in results["rows"] if list(row["values"]) == [OURS]]
    compared = [row for row in results["rows"] if row not in alone]
    parts = [describe(results["setting"])]
    if compared:
        parts += ["Less is better. In brackets is egressd's figure divided by that peer's.",
                  table(compared)]
    if alone:
        parts += ["egressd by itself:", table(alone)]
    return "\n\n".join(parts)
