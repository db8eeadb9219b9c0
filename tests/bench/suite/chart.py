"""Results as an SVG bar chart. It has no background, and colours that show on white and black."""

from html import escape

from report import OURS, median, number

TEXT, OUR_BAR, OTHER_BAR = "#777d85", "#1f8fe5", "#8b949e"
COLUMNS, PANEL_WIDTH, PANEL_HEIGHT = 2, 420, 98
NAME_WIDTH, BAR_WIDTH, LINE = 70, 270, 20


def panel(row, left, top):
    values = {peer: max(median(row, peer), 0) for peer in row["values"]}
    yield (f'<text x="{left}" y="{top + 16}"><tspan font-weight="bold">{escape(row["label"])}'
           f'</tspan>, {escape(row["unit"])}</text>')
    for line, (peer, value) in enumerate(values.items()):
        x, y = left + NAME_WIDTH, top + 25 + line * LINE
        width = BAR_WIDTH * value / (max(values.values()) or 1)
        paint = f'fill="{OUR_BAR}"' if peer == OURS else f'fill="{OTHER_BAR}" fill-opacity="0.6"'
        yield f'<text x="{left}" y="{y + 12}">{escape(peer)}</text>'
        yield f'<rect x="{x}" y="{y}" width="{width:.1f}" height="14" rx="2" {paint}/>'
        yield f'<text x="{x + width + 6:.1f}" y="{y + 12}">{number(median(row, peer))}</text>'


def svg(results):
    rows = [row for row in results["rows"] if row["charted"]]
    width, height = COLUMNS * PANEL_WIDTH, -(-len(rows) // COLUMNS) * PANEL_HEIGHT
    return "\n".join([
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {width} {height}" width="{width}" '
        f'height="{height}" role="img" font-family="sans-serif" font-size="14" fill="{TEXT}">',
        "<title>What egressd and other proxies cost. Shorter bars are better.</title>",
        *(element for place, row in enumerate(rows) for element in panel(
            row, place % COLUMNS * PANEL_WIDTH, place // COLUMNS * PANEL_HEIGHT)),
        "</svg>\n"])
