import subprocess
import sys

SCRIPT = """
import sys

def fails(statement):
    try:
        exec(statement)
    except ImportError as error:
        print(type(error).__name__, error)

sys.modules.update(langchain_core=None, langchain=None, langchain_classic=None, langgraph=None)
fails("import langchain_unlost")
del sys.modules["langchain_core"]
from langchain_unlost import *
print(with_callbacks.__name__)
fails("from langchain_unlost import ConsolidationMiddleware")
fails("from langchain_unlost import Nothing")
sys.modules["langchain_core.memory"] = None
sys.modules.pop("langchain_unlost.classic_memory", None)
fails("from langchain_unlost import TieredMemory")
"""


def test_what_is_missing_gives_the_command_that_installs_it():
    output = subprocess.run([sys.executable, "-c", SCRIPT], capture_output=True, text=True, check=True).stdout
    package, star, middleware, unknown, classic = output.splitlines()
    assert package.startswith("MissingExtraError") and package.endswith('pip install "unlost[langchain]"')
    assert star == "with_callbacks"
    assert middleware.startswith("MissingExtraError") and middleware.endswith('pip install "langchain>=1.0"')
    assert classic.startswith("MissingExtraError") and classic.endswith('pip install "langchain-classic"')
    assert unknown.startswith("ImportError")
