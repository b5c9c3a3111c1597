from contextlib import ExitStack

import pytest

from scripts.drill.job import Job


@pytest.fixture(scope="module")
def new_job(tmp_path_factory, spoken_corpus):
    """Makes jobs of the real command on that corpus, and ends whatever they leave running."""
    with ExitStack() as stack:

        def make(*overrides, **options):
            common = [f"data.path={spoken_corpus}", "data.validation_share=0.2", "batch.seconds=2.5", "data.workers=0"]
            return stack.enter_context(Job(tmp_path_factory.mktemp("job"), *common, *overrides, **options))

        yield make
