"""The journal as a flat table."""

from pathlib import Path
from typing import Any

from avidity.errors import AvidityError
from avidity.runs.folder import RunFolder


def journal_table(path: Path) -> list[dict[str, Any]]:
    """Each candidate's plain fields, and its architecture in one line of text."""
    return [
        {
            name: round(value, 6) if isinstance(value, float) else value
            for name, value in line.items()
            if not isinstance(value, dict | list)
        }
        | {
            "resolution": resolution_of(line["architecture"]["input"]),
            "layers": " | ".join(layers_of(line["architecture"])),
        }
        for line in RunFolder.open(path).journal()
    ]


def genome_of(path: Path, candidate: int) -> dict[str, Any]:
    journal = RunFolder.open(path).journal()
    if not 0 <= candidate < len(journal):
        raise AvidityError(f"{path} has no candidate {candidate}. Its ids run from 0 to {len(journal) - 1}.")
    return journal[candidate]["genome"]


def resolution_of(shape: dict[str, int]) -> str:
    return f"{shape['height']}x{shape['width']}" + " tiles" * bool(shape.get("tiles"))


def layers_of(architecture: dict[str, Any]) -> list[str]:
    if architecture["kind"] == "trunk":
        taps = " ".join(f"{tap['kind']}({tap['stage']})" for tap in architecture["taps"])
        tuned = f" tuned({architecture['tuned']:.0%})" * bool(architecture["tuned"])
        return [f"{architecture['backbone']}({architecture['side']}){tuned}", taps]
    if architecture["kind"] == "cells":
        return list(map(_cell, architecture["cells"]))
    if architecture["kind"] == "graph":
        return list(map(_node, architecture["nodes"]))
    return list(map(_block, architecture["blocks"]))


def _cell(cell: dict[str, Any]) -> str:
    edges = [f"{operation}({node})" for operation, node in zip(cell["operations"], cell["inputs"], strict=True)]
    return " ".join(map("+".join, zip(edges[::2], edges[1::2], strict=True)))


def _node(node: dict[str, Any]) -> str:
    merge = f"{node['merge']}({node['skip_from']}) " if node["merge"] else ""
    values = (
        f"{name}={round(value, 2) if isinstance(value, float) else value}" for name, value in node["hyper_parameters"]
    )
    return f"{merge}{node['operation']}({' '.join(values)})"


def _block(block: dict[str, Any]) -> str:
    convs = [
        f"{conv['name']}{conv['kernel']}x{conv['kernel']}({conv['outputs']})" + "/2" * (conv["stride"] == 2)
        for conv in block["convs"]
    ]
    attention = [block["attention"]] if block.get("attention", "none") != "none" else []
    return " ".join(convs + ["pool"] * block["pool"] + attention + [f"skip({block['skip']})"] * (block["skip"] > 0))
