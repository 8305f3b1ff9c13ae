"""report.html: one file, with no script and nothing to fetch."""

from __future__ import annotations

from html import escape
from pathlib import Path

from graphpress.report.front_plot import front_plot
from graphpress.report.sections import Result, Section, sections, verdict

STYLE = """
:root { color-scheme: light dark; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 70rem; margin: 2rem auto; padding: 0 1rem; }
h1 { font-size: 1.5rem; overflow-wrap: anywhere; } h2 { font-size: 1.1rem; margin-top: 2rem; }
.verdict, .warning { border-left: 4px solid #2a8f5b; padding: .5rem 1rem; background: #8881; }
.verdict { font-size: 1.15rem; } .warning, .miss { border-color: #d9822b; }
.scroll { overflow-x: auto; } table { border-collapse: collapse; width: 100%; font-variant-numeric: tabular-nums; }
th, td { text-align: left; padding: .25rem .75rem .25rem 0; border-bottom: 1px solid #8884; white-space: nowrap; }
svg { max-width: 100%; } svg text { fill: currentColor; font-size: 12px; }
pre { white-space: pre-wrap; overflow-wrap: anywhere; background: #8881; padding: .75rem; }
"""


def report_page(result: Result) -> str:
    title = escape(f"graphpress: {Path(result['input']).name}")
    stages = Section("Time per stage", [["stage", "seconds"], *([k, f"{s:.1f}"] for k, s in result["seconds"].items())])
    summary, *others = reversed(sections(result))
    facts = {"commit": result["commit"], **result["versions"], **result["machine"]}
    body = [
        f"<h1>{title}</h1>",
        f'<p class="verdict{" miss" * bool(result["miss"])}">{escape(verdict(result))}</p>',
        *(f'<p class="warning">{escape(warning)}</p>' for warning in result["warnings"]),
        _table(summary),
        front_plot(result),
        *map(_table, [*others, stages]),
        _predictor(result["predictor"]),
        f"<h2>The run</h2><pre>{escape(result['command'])}</pre>",
        f"<p>{escape(', '.join(f'{name} {value}' for name, value in facts.items() if value))}</p>",
    ]
    head = f'<meta charset="utf-8"><meta name="viewport" content="width=device-width"><title>{title}</title>'
    return "\n".join([f'<!doctype html>\n<html lang="en">{head}<style>{STYLE}</style>', *body, "</html>\n"])


def _predictor(predictor: Result) -> str:
    errors = predictor["median_relative_error"].items()
    text = " and ".join(f"{100 * error:.0f}% for {key.removesuffix('_ms')}" for key, error in errors)
    return f"<p>Median error of predictor {predictor['name']} on {predictor['plans']} new plans: {text}.</p>" * bool(
        text
    )


def _table(section: Section) -> str:
    def line(tag: str, row: list[str]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>"

    lines = "\n".join([line("th", section.rows[0]), *(line("td", row) for row in section.rows[1:])])
    return f'<h2>{escape(section.title)}</h2><div class="scroll"><table>\n{lines}\n</table></div>'
