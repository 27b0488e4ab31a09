import pytest
from llama_adapter import preloadable


@pytest.fixture(scope="session")
def faults(tmp_path_factory, llama_prefix):
    """Gives the axes that plant a fault of llama_faults.c in llama.cpp."""
    library = preloadable("llama_faults", tmp_path_factory.mktemp("faults"), llama_prefix)
    return lambda fault: {"env.LD_PRELOAD": library, "env.FAULT": fault}
