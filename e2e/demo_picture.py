#!/usr/bin/env python3
"""Draw the README's picture from the burst in the demo's output: make demo | e2e/demo_picture.py >docs/demo.svg"""

import re
import sys
from dataclasses import dataclass

LEFT = 150
PLOT_WIDTH = 630
PANEL_HEIGHT = 80
REQUESTS_COLOUR = "#3b6ea5"
READY_COLOUR = "#0b6e4f"
STARTING_COLOUR = "#b5d6c9"

# As in "  3s   8 ████████  4 ███ ░░░ ░░░ ░░░  [8]".
LINE = re.compile(r"^ *\d+s +(?P<requests>\d+) [█ ]*(?P<wanted>\d+) (?P<replicas>[█░ ]*)\[", re.MULTILINE)
REACTION = re.compile(r"The Deployment was set to \d+ replicas \d+ ms after the burst began\.")


@dataclass
class Second:
    requests: int
    wanted: int
    ready: int


def text(x: float, y: float, words: str, anchor: str = "start", colour: str = "#24292f") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}" fill="{colour}">{words}</text>'


def bars(counts: list[int], most: int, bottom: int, colour: str) -> list[str]:
    width = PLOT_WIDTH / len(counts)
    shapes = []
    for second, count in enumerate(counts):
        height = PANEL_HEIGHT * count / most
        place = f'x="{LEFT + second * width:.1f}" y="{bottom - height:.1f}"'
        shapes.append(f'<rect {place} width="{width - 1:.1f}" height="{height:.1f}" fill="{colour}"/>')
    return shapes


def axis(most: int, bottom: int) -> list[str]:
    return [
        text(LEFT - 8, bottom, "0", "end"),
        text(LEFT - 8, bottom - PANEL_HEIGHT + 9, str(most), "end"),
        f'<path d="M{LEFT} {bottom}h{PLOT_WIDTH}" stroke="#8c959f"/>',
    ]


def picture(seconds: list[Second], caption: str) -> str:
    most_requests = max(second.requests for second in seconds)
    most_replicas = max(second.wanted for second in seconds)
    shapes = [
        '<rect width="800" height="270" rx="6" fill="white"/>',
        text(12, 60, "Requests in flight", colour=REQUESTS_COLOUR),
        *bars([second.requests for second in seconds], most_requests, 96, REQUESTS_COLOUR),
        *axis(most_requests, 96),
        text(12, 152, "Replicas ready", colour=READY_COLOUR),
        text(12, 170, "and starting", colour="#6a9c88"),
        *bars([second.wanted for second in seconds], most_replicas, 200, STARTING_COLOUR),
        *bars([second.ready for second in seconds], most_replicas, 200, READY_COLOUR),
        *axis(most_replicas, 200),
    ]
    for second in range(0, len(seconds), 5):
        shapes.append(text(LEFT + (second + 0.5) * PLOT_WIDTH / len(seconds), 218, f"{second} s", "middle"))
    shapes.append(text(LEFT, 250, caption))
    opening = '<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 800 270" font-family="sans-serif" font-size="13">'
    return "\n".join([opening, *shapes, "</svg>"])


def main() -> None:
    output = sys.stdin.read()
    reaction = REACTION.search(output)
    if not reaction:
        sys.exit("error: the input has no finished burst of `make demo`")
    seconds = [
        Second(int(line["requests"]), int(line["wanted"]), line["replicas"].count("███"))
        for line in LINE.finditer(output[: reaction.start()])
    ]
    print(picture(seconds, reaction[0]))


if __name__ == "__main__":
    main()
