"""Writes docs/reference/ from the docstrings and the commands' help. Run `python -m tests.manual.reference`."""

import argparse
import re
from pathlib import Path

import griffe

from unlost.cli.main import build_parser

ROOT = Path(__file__).parents[2]
FOLDER = ROOT / "docs" / "reference"
PINNED = ROOT / "tests" / "public_api.txt"
PAGES = {
    "unlost": "unlost.md",
    "unlost.evaluation": "evaluation.md",
    "unlost.replay": "replay.md",
    "langchain_unlost": "langchain.md",
    "llama_index_unlost": "llamaindex.md",
}
NOTICE = "<!-- Written by `python -m tests.manual.reference`. To change this page, change the source. -->"
GIVEN_NAMES = {
    "langchain_unlost": "The examples take `model`, `retriever` and `embeddings` from your app.",
    "llama_index_unlost": "The examples take `llm`, `index` and `embed_model` from your app.",
}
SECTION_TITLES = {"parameters": "Arguments", "other parameters": "Keyword arguments", "attributes": "Fields"}
LONGEST_SIGNATURE = 100


def public_names():
    """For each package, its public names, each with its public members, and the names that can be called."""
    packages = {package: {} for package in PAGES}
    callables = set()
    for line in PINNED.read_text(encoding="utf-8").splitlines():
        if line.startswith("command "):
            continue
        path, parenthesis, _ = line.partition("(")
        package = max((name for name in PAGES if path.startswith(f"{name}.")), key=len)
        name, _, member = path.removeprefix(f"{package}.").partition(".")
        members = packages[package].setdefault(name, [])
        if member:
            members.append(member)
        if parenthesis:
            callables.add(path)
    return packages, callables


def signature(name, function):
    parameters = [parameter for parameter in function.parameters if parameter.name not in ("self", "cls")]
    spelled = []
    previous_kind = None
    for parameter in parameters:
        kind = parameter.kind.name
        if previous_kind == "positional_only" and kind != previous_kind:
            spelled.append("/")
        if kind == "keyword_only" and previous_kind not in ("keyword_only", "var_positional"):
            spelled.append("*")
        stars = {"var_positional": "*", "var_keyword": "**"}.get(kind, "")
        annotation = f": {parameter.annotation}" if parameter.annotation else ""
        default = f" = {parameter.default}" if parameter.default is not None and not stars else ""
        spelled.append(f"{stars}{parameter.name}{annotation}{default}")
        previous_kind = kind
    if previous_kind == "positional_only":
        spelled.append("/")

    prefix = "await " if "async" in function.labels else ""
    returns = f" -> {function.returns}" if function.returns and function.name != "__init__" else ""
    text = f"{prefix}{name}({', '.join(spelled)}){returns}"
    if len(text) > LONGEST_SIGNATURE:
        lines = "".join(f"    {parameter},\n" for parameter in spelled)
        text = f"{prefix}{name}(\n{lines}){returns}"
    return f"```text\n{text}\n```"


def bullet(label, description):
    text = description.replace("\n", "\n  ")
    return f"- `{label}`: {text}" if label else f"- {text}"


def described(thing):
    """The docstring as Markdown paragraphs, and the names of the arguments and fields that it explains."""
    if thing.docstring is None:
        return [], set()
    paragraphs = []
    explained = set()
    for section in thing.docstring.parse("google", warnings=False, returns_multiple_items=False):
        kind = section.kind.value
        if kind == "text":
            paragraphs.append(section.value)
        elif kind in SECTION_TITLES:
            explained |= {entry.name for entry in section.value}
            paragraphs.append(f"**{SECTION_TITLES[kind]}**")
            paragraphs.append("\n".join(bullet(entry.name, entry.description) for entry in section.value))
        elif kind == "raises":
            paragraphs.append("**Raises**")
            paragraphs.append("\n".join(bullet(entry.annotation, entry.description) for entry in section.value))
        elif kind in ("returns", "yields"):
            paragraphs.append(f"**{kind.capitalize()}:** {section.value[0].description}")
        else:
            raise ValueError(f"The docstring of {thing.path} has a section that the reference cannot show: {kind}.")
    return paragraphs, explained


def function_section(heading, name, function):
    paragraphs, _ = described(function)
    return [f"{heading} `{name}`", signature(name, function), *paragraphs]


def class_section(name, cls, member_names, is_callable):
    paragraphs, explained = described(cls)
    section = [f"## `{name}`"]
    constructor = cls.all_members.get("__init__")
    if is_callable and constructor is not None:
        section.append(signature(name, constructor))
    section += paragraphs

    members = [member for key, member in cls.all_members.items() if key in member_names]
    fields = [member for member in members if not member.is_function and member.name not in explained]
    if fields:
        section.append("**Attributes**")
        section.append("\n".join(bullet(field.name, field_description(field)) for field in fields))
    for method in members:
        if method.is_function:
            section += function_section("###", f"{name}.{method.name}", method)
    return section


def field_description(field):
    if field.docstring is None:
        raise ValueError(f"{field.path} is public. Give it a docstring, or explain it in that of its class.")
    return field.docstring.value


def package_page(package, names, callables, loader):
    module = loader.modules_collection[package]
    ordered = sorted(names, key=str.lower)
    contents = ", ".join(f"[`{name}`](#{name.lower()})" for name in ordered)
    page = [NOTICE, f"# The package `{package}`", contents]
    if package in GIVEN_NAMES:
        page.append(GIVEN_NAMES[package])
    for name in ordered:
        thing = module[name].final_target
        if thing.is_class:
            page += class_section(name, thing, names[name], f"{package}.{name}" in callables)
        else:
            page += function_section("##", name, thing)
    return page


def option_line(action):
    label = ", ".join(action.option_strings)
    if action.nargs != 0:
        choices = action.choices and "|".join(map(str, action.choices))
        label = f"{label} {action.metavar or choices or action.dest.upper()}".strip()
    explanation = (action.help or "") % vars(action)
    return bullet(label, explanation)


def commands_page():
    [commands] = [action for action in build_parser()._actions if isinstance(action, argparse._SubParsersAction)]
    summaries = {action.dest: action.help for action in commands._choices_actions}
    page = [NOTICE, "# The `unlost` command"]
    for name, parser in commands.choices.items():
        options = [option_line(action) for action in parser._actions if action.dest != "help"]
        page += [f"## `unlost {name}`", parser.description or summaries[name], "\n".join(options)]
    return page


def pages():
    """The text of each page, by the name of its file."""
    loader = griffe.GriffeLoader(search_paths=[ROOT / "integrations"], allow_inspection=False)
    for package in ("unlost", "langchain_unlost", "llama_index_unlost"):
        loader.load(package)
    packages, callables = public_names()
    sections = {PAGES[package]: package_page(package, names, callables, loader) for package, names in packages.items()}
    sections["commands.md"] = commands_page()
    return {name: re.sub(r"\n{3,}", "\n\n", "\n\n".join(page)) + "\n" for name, page in sections.items()}


if __name__ == "__main__":
    FOLDER.mkdir(exist_ok=True)
    for name, text in pages().items():
        (FOLDER / name).write_text(text, encoding="utf-8")
