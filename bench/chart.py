"""Draws the manual's chart of what hardening costs."""

from __future__ import annotations

from collections.abc import Mapping
from html import escape

PUBLISHED = {"Silhouette, CoreMark-Pro": 1.3, "Silhouette, BEEBS": 3.4, "Kage, CoreMark in tasks": 5.2}
_LEFT, _ROW, _SCALE = 210, 22, 44  # pixels, and pixels for each per cent


def chart(ours: Mapping[str, float]) -> str:
    groups = (
        ("casehard: more instructions, under QEMU", ours, "#2563a8"),
        ("As published: more cycles, on boards", PUBLISHED, "#8a8f98"),
    )
    parts, y = [], 0
    for title, bars, colour in groups:
        y += _ROW + 6
        parts.append(f'<text x="10" y="{y}" font-weight="bold">{title}</text>')
        for name, percent in bars.items():
            y, width = y + _ROW, round(percent * _SCALE)
            parts.append(f'<text x="{_LEFT - 8}" y="{y}" text-anchor="end">{escape(name)}</text>')
            parts.append(f'<rect x="{_LEFT}" y="{y - 13}" width="{width}" height="16" fill="{colour}"/>')
            parts.append(f'<text x="{_LEFT + width + 6}" y="{y}">{percent:.1f}%</text>')
    size = f'width="{_LEFT + round(max(*ours.values(), *PUBLISHED.values()) * _SCALE) + 60}" height="{y + 16}"'
    head = f'<svg xmlns="http://www.w3.org/2000/svg" {size} font-family="sans-serif" font-size="13">'
    return "\n".join([head, '<rect width="100%" height="100%" fill="white"/>', *parts, "</svg>\n"])
