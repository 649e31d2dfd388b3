import pytest

from tests import tiny


@pytest.fixture(scope="session")
def llama(tmp_path_factory):
    """With many end ids, so that episodes differ in length and every denominator gives another gradient."""
    return tiny.save(tmp_path_factory.mktemp("terse"), eos_token_id=[tiny.tokenizer().eos_token_id, *range(100, 124)])
