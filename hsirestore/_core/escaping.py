"""Users' text in a table, so that it stays text."""

import re

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}", "|": r"\textbar{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {character: f"\\{character}" for character in "&%$#_{}"}
_LATEX |= {"×": r"$\times$", "±": r"$\pm$", "σ": r"$\sigma$"}  # of which pdfLaTeX knows only some


def on_one_line(text: str) -> str:
    return " ".join(re.sub(r"[\x00-\x1f\x7f]", " ", text).split())


def for_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|~&$]", r"\\\g<0>", on_one_line(text))


def for_latex(text: str) -> str:
    return on_one_line(text).translate(str.maketrans(_LATEX))


def for_spreadsheets(text: str) -> str:
    """A leading quote makes a spreadsheet show what would be a formula as text."""
    is_formula = text.lstrip().startswith(("=", "+", "-", "@")) or text.startswith(("\t", "\r", "\n"))
    return f"'{text}" if is_formula else text
