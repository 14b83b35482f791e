"""Lint, types, tests, the version matrix and the benchmarks. `nox -l` lists the sessions."""

import os

import nox

nox.options.default_venv_backend = "uv|virtualenv"
nox.options.sessions = ["lint", "types", "tests"]
nox.options.error_on_missing_interpreters = True

EVERYTHING = [
    ".[all,rerank,examples,test]",
    "griffe>=1.0",
    "langchain",
    "langchain-anthropic",
    "langchain-aws",
    "langchain-classic",
    "langchain-community",
    "langchain-google-genai",
    "langchain-mistralai",
    "langchain-ollama",
    "langchain-tests",
    "langgraph-checkpoint-postgres",
    "llama-index-llms-anthropic",
    "llama-index-llms-bedrock-converse",
    "llama-index-llms-google-genai",
    "llama-index-llms-mistralai",
    "llama-index-llms-ollama",
]

# Each set of framework versions, with its Python.
SETS = {
    "oldest": (
        "3.10",
        [
            ".[all,test]",
            "langchain-core==0.3.86",
            "langchain==0.3.30",
            "llama-index-core==0.12.52",
            "qdrant-client==1.12.1",
        ],
    ),
    "middle": (
        "3.11",
        [
            ".[all,test]",
            "langchain-core==1.0.7",
            "langchain==1.0.8",
            "langgraph==1.0.5",
            "langgraph-prebuilt==1.0.5",
            "langgraph-checkpoint==3.0.1",
            "llama-index-core==0.13.6",
        ],
    ),
    "newest": ("3.13", EVERYTHING),
    "langchain": ("3.12", [".[langchain,test]"]),
    "llama-index": ("3.12", [".[llama-index,test]"]),
    "neither": ("3.10", [".[test]"]),
}


def install(session: nox.Session, *packages: str) -> None:
    # nltk, which LlamaIndex uses, refuses data files that are hard links. uv would reuse a wheel built earlier.
    fresh = ["--reinstall-package", "unlost"] if session.venv_backend == "uv" else []
    session.install(*fresh, *packages, env={"UV_LINK_MODE": "copy"})


def run_tests(session: nox.Session, packages: list[str]) -> None:
    """The tests run against the installed wheel, not the source folder."""
    install(session, *packages)
    every_page = {"UNLOST_REQUIRE_DOCS": "1"} if packages is EVERYTHING else {}
    session.run("pytest", "-q", *(session.posargs or ["--numprocesses", "auto", "--maxprocesses", "4"]), env=every_page)


@nox.session
def lint(session: nox.Session) -> None:
    """Check style, formatting, and the direction of imports."""
    session.install("ruff", "import-linter")
    session.run("ruff", "check", ".")
    session.run("ruff", "format", "--check", ".")
    session.run("lint-imports", "--no-cache", env={"PYTHONPATH": "integrations"})


@nox.session
def types(session: nox.Session) -> None:
    """Check the source's types, strictly, against the newest frameworks."""
    stubs = ["types-python-dateutil", "types-tabulate", "types-tqdm"]
    install(session, ".[all,rerank]", "langchain", "langchain-classic", "langgraph-checkpoint-postgres", "mypy", *stubs)
    session.run("mypy")


@nox.session
def tests(session: nox.Session) -> None:
    """Run the tests on this Python, with the newest frameworks that it supports."""
    run_tests(session, EVERYTHING)


@nox.session
@nox.parametrize("python,packages", list(SETS.values()), ids=list(SETS))
def matrix(session: nox.Session, packages: list[str]) -> None:
    """Run the tests on one set of versions."""
    run_tests(session, packages)


@nox.session(python="3.10", venv_backend="uv", reuse_venv=False)
def lowest(session: nox.Session) -> None:
    """Import every module, and run the README, on the lowest versions that pyproject.toml allows."""
    imports = "tests/lowest.py::test_every_module_imports_unless_its_extra_is_missing"
    readme = "tests/manual/test_pages.py::test_python_blocks_run[README.md]"
    packages = "tests/lowest.py::test_the_packages_of_the_extras_import"
    templates = "tests/llama_index_unlost/test_memory.py::test_history_is_not_read_as_a_template"
    # Extras lift the versions of the core's packages and of each other's, so they are added in steps.
    steps = {
        ".": [imports, "tests/lowest.py::test_the_core_remembers_and_stems"],
        ".[langchain]": [imports],
        ".[langchain,llama-index,qdrant,postgres,evaluation,rerank]": [imports, packages, readme, templates],
        ".[langgraph]": ["tests/lowest.py::test_langgraphs_checkpoints_are_imported"],
    }
    session.install("hypothesis", "pytest", "pytest-asyncio")
    for project, checks in steps.items():
        install(session, "--resolution", "lowest-direct", project)
        session.run("pytest", "-q", "--disable-warnings", *checks, env={"UNLOST_REQUIRE_DOCS": "1"})


@nox.session
def live(session: nox.Session) -> None:
    """Hold a short conversation with each hosted model that UNLOST_LIVE names. It is billed to your keys."""
    if not os.environ.get("UNLOST_LIVE"):
        session.error(
            'Name the models, as in UNLOST_LIVE="anthropic:claude-opus-5-5,openai:gpt-5", and set their keys.'
        )
    install(session, *EVERYTHING)
    session.run("pytest", "tests/providers/live.py", *session.posargs)


@nox.session
def bench(session: nox.Session) -> None:
    """Measure unlost beside its peers, and rewrite docs/measurements/speed.md."""
    install(session, ".[all,bench,test]")
    session.run("python", "-m", "tests.benchmarks.speed", *session.posargs)
